//! Files of source.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::CompileOptions;
use crate::{Error, Result, text};

/// The most that a source file may hold.
const MAX_BYTES: u64 = 64 << 20;

/// A file of kernel source.
///
/// It may be UTF-8, Latin-1, or UTF-16 with a byte order mark, with any line ends, and of up to
/// 64 MiB. The letters that Latin-1 has beyond ASCII are read as U+FFFD.
///
/// PTX, and the headers in include folders, may have the same encodings.
///
/// ```no_run
/// use polygpu_compile::{CompileOptions, Image, SourceFile};
///
/// let file = SourceFile::read("kernels/saxpy.cu")?;
/// let options = file.options(&CompileOptions::new().fast_math(true));
/// let image = Image::compile(file.text(), &"sm_90".parse()?, &options)?;
/// # Ok::<(), polygpu_compile::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SourceFile {
    path: PathBuf,
    text: String,
}

impl SourceFile {
    /// Reads and decodes the file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = read_at_most(path, MAX_BYTES)
            .map_err(|error| Error::io(format_args!("read {}", path.display()), error))?;
        Ok(Self { text: text::of_file(path, &bytes)?.into(), path: path.into() })
    }

    /// Its text, with `\n` for each line end.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// `base`, with this file's name for messages, and its folder first on the include path.
    pub fn options(&self, base: &CompileOptions) -> CompileOptions {
        let mut options = base.clone().name(&self.path.to_string_lossy());
        options.include_dirs.splice(..0, self.path.parent().map(PathBuf::from));
        options
    }
}

/// The whole of a file or a pipe, or an error as soon as it is known to pass `limit` bytes.
pub(super) fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
    if size <= limit {
        bytes.try_reserve_exact(size as usize)?;
        if file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit {
            return Ok(bytes);
        }
    }
    let problem = format!("it is larger than the limit of {} MiB", limit >> 20);
    Err(io::Error::new(io::ErrorKind::FileTooLarge, problem))
}
