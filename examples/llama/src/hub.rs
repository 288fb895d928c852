//! Files from the Hugging Face hub, through its usual cache.

use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, StorageFull};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use hf_hub::progress::{DownloadEvent, FileStatus, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};

/// The path of the model's file `name`, if it has one.
pub fn download(owner: &str, repository: &str, name: &str) -> Result<Option<PathBuf>> {
    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    let is_offline = ["1", "on", "yes", "true"].contains(&offline.as_str());
    let repository = HFClientSync::new()?.model(owner, repository);
    let request = || repository.download_file().filename(name);
    let progress = Progress { name: name.into(), told: AtomicU64::new(0) };
    match request().local_files_only(is_offline).progress(progress).send() {
        Err(HFError::EntryNotFound { .. }) => Ok(None),
        // A cache does not always note which files a model lacks, but every model has this one.
        Err(HFError::LocalEntryNotFound { .. }) if name != "config.json" => Ok(None),
        // The client writes to its cache even when that has the file.
        Err(HFError::Io(error))
            if [PermissionDenied, ReadOnlyFilesystem, StorageFull].contains(&error.kind()) =>
        {
            Ok(Some(request().local_files_only(true).send().or(Err(error))?))
        }
        found => Ok(Some(found?)),
    }
}

/// Tells of a download's start, and of each twentieth of it, but at most of every 10 MB.
struct Progress {
    name: String,
    /// How many such steps it has told of.
    told: AtomicU64,
}

impl Progress {
    fn tell(&self, bytes: u64, total: u64) {
        // A small file is there at once.
        if total < 1_000_000 {
            return;
        }
        let steps = 1 + bytes.min(total) / total.div_ceil(20).max(10_000_000);
        if self.told.fetch_max(steps, Relaxed) < steps {
            let [done, all] = [bytes, total].map(|it| it / 1_000_000);
            crate::tell(&format!("downloading {}: {done} of {all} MB", self.name));
        }
    }
}

impl ProgressHandler for Progress {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            // A file that the cache has is complete from the start.
            ProgressEvent::Download(DownloadEvent::Progress { files }) => (files.iter())
                .filter(|file| file.status != FileStatus::Complete)
                .for_each(|file| self.tell(file.bytes_completed, file.total_bytes)),
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => self.tell(*bytes_completed, *total_bytes),
            _ => {}
        }
    }
}
