//! Clean copies of included files. NVRTC refuses a byte order mark and misses a line end of CR
//! alone, and no compiler reads UTF-16.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::includes::Includes;
use crate::job::CompileJob;
use crate::{Error, Result};

/// A temporary folder that has each included file at its own absolute path, so that they still
/// find each other.
pub(super) struct Mirror(TempDir);

impl Mirror {
    /// If a file needs cleaning, points `job` at a mirror, which has to outlive the compilation.
    pub fn apply(job: &mut CompileJob, includes: &Includes) -> Result<Option<Self>> {
        let mirror = includes.needs_cleaning.then(|| Self::new(job, includes));
        mirror
            .transpose()
            .map_err(|error| Error::io("make UTF-8 copies of the included files", error))
    }

    fn new(job: &mut CompileJob, includes: &Includes) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let mirror = Self(builder.prefix("polygpu-").tempdir()?);
        for (path, text) in &includes.files {
            let (Some(folder), Some(file)) = (path.parent(), path.file_name()) else { continue };
            let name = path.to_string_lossy().replace('\\', "/").replace(['"', '\n'], "_");
            let text = format!("#line 1 \"{name}\"\n{text}");
            fs::write(mirror.folder_for(folder)?.join(file), text)?;
        }
        let folders = job.include_dirs.iter().map(Path::new).filter(|folder| folder.is_dir());
        let copies = folders.map(|folder| Ok(mirror.folder_for(folder)?.to_string_lossy().into()));
        let copies: Vec<String> = copies.collect::<io::Result<_>>()?;
        job.include_dirs.splice(..0, copies);
        for flag in &job.flags {
            let folder = flag.strip_prefix("-I").map(Path::new);
            if let Some(folder) = folder.filter(|it| it.is_absolute() && it.is_dir()) {
                job.include_dirs.push(mirror.folder_for(folder)?.to_string_lossy().into());
            }
        }
        Ok(mirror)
    }

    fn folder_for(&self, original: &Path) -> io::Result<PathBuf> {
        let mut copy = self.0.path().to_owned();
        copy.extend(
            original.canonicalize()?.components().filter(|it| matches!(it, Component::Normal(_))),
        );
        fs::create_dir_all(&copy).map(|()| copy)
    }
}
