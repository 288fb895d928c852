//! The files of one compilation.

use std::fs;
use std::path::{Path, PathBuf};

use crate::toolchain::{Outcome, Toolchain};
use crate::{Error, Result};

pub(crate) struct Scratch<'a> {
    pub toolchain: &'a Toolchain,
    /// Where the compiler runs. It holds only the user's source, and the rest is in its parent.
    directory: PathBuf,
    _parent: tempfile::TempDir,
}

impl<'a> Scratch<'a> {
    pub fn new(toolchain: &'a Toolchain) -> Result<Self> {
        let failed = |error| Error::io("make a temporary directory for the compiler", error);
        let parent = tempfile::Builder::new().prefix("polygpu-").tempdir().map_err(failed)?;
        let directory = parent.path().join("source");
        fs::create_dir(&directory).map_err(failed)?;
        Ok(Self { toolchain, directory, _parent: parent })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.directory.join(name);
        (path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents)))
            .map_err(|error| Error::io(format_args!("write {name} for the compiler"), error))
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        fs::read(self.directory.join(name))
            .map_err(|error| Error::io("read the compiler's output", error))
    }

    pub fn run(&self, arguments: &[&[&str]]) -> Result<Outcome> {
        self.toolchain.run(&self.directory, arguments)
    }
}
