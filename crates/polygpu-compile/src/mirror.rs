//! Clean copies of included files. NVRTC refuses a byte order mark and misses a line end of CR
//! alone, and no compiler reads UTF-16. A file whose inline PTX is translated needs a copy too.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::includes::Includes;
use crate::job::CompileJob;
use crate::{Error, Result};

pub(super) type Texts = BTreeMap<PathBuf, String>;

/// A temporary folder that has each included file at its own absolute path, so that they still
/// find each other.
pub(super) struct Mirror(TempDir);

impl Mirror {
    /// If a file needs cleaning or is `edited`, points `job` at a mirror, which has to outlive the
    /// compilation.
    pub fn apply(
        job: &mut CompileJob,
        includes: &Includes,
        edited: &Texts,
    ) -> Result<Option<Self>> {
        let is_needed = includes.needs_cleaning || !edited.is_empty();
        let mirror = is_needed.then(|| Self::new(job, includes, edited));
        mirror.transpose().map_err(|error| Error::io("make copies of the included files", error))
    }

    fn new(job: &mut CompileJob, includes: &Includes, edited: &Texts) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let mirror = Self(builder.prefix("polygpu-").tempdir()?);
        // No include folder leads to a file that is named by its absolute path.
        let files = || includes.files.iter().chain(edited);
        let mut moved = Vec::new();
        for path in files().map(|it| it.0) {
            let name = path.to_string_lossy();
            if let Some((folder, file)) = path.parent().zip(path.file_name())
                && (includes.names.contains(&*name) || !includes.files.contains_key(path))
            {
                let copy = mirror.folder_for(folder)?.join(file);
                moved.push((
                    format!("include \"{name}\""),
                    format!("include \"{}\"", copy.display()),
                ));
            }
        }
        let redirect = |text: &mut String| {
            moved.iter().for_each(|(from, to)| *text = text.replace(from, to));
        };
        job.headers.iter_mut().map(|it| &mut it.1).chain([&mut job.source]).for_each(redirect);
        for (path, text) in files() {
            let (Some(folder), Some(file)) = (path.parent(), path.file_name()) else { continue };
            let name = path.to_string_lossy().replace('\\', "/").replace(['"', '\n'], "_");
            let mut text = format!("#line 1 \"{name}\"\n{text}");
            redirect(&mut text);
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
