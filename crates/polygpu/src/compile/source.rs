//! Source text, as editors save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::CompileOptions;
use crate::{Error, ErrorKind, Result};

/// The most that a source file may hold.
const MAX_BYTES: u64 = 64 << 20;

/// A file of kernel source.
///
/// It may be UTF-8, Latin-1 or UTF-16, with or without a byte order mark, with any line ends, and
/// of up to 64 MiB.
///
/// ```no_run
/// use polygpu::{CompileOptions, Image, SourceFile};
///
/// let file = SourceFile::read("kernels/saxpy.cu")?;
/// let options = file.options(&CompileOptions::new().fast_math(true));
/// let image = Image::compile(file.text(), &"sm_90".parse()?, &options)?;
/// # Ok::<(), polygpu::Error>(())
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
        let name = path.to_string_lossy();
        let text = decode(&bytes).map_err(|problem| {
            Error::new(ErrorKind::Compile, format!("{name}: {problem}")).with_advice(SAVE_AS_UTF_8)
        })?;
        Ok(Self { text: clean(&name, &text)?, path: path.into() })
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

const SAVE_AS_UTF_8: &str = "save the file as UTF-8";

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

/// How to read a code unit, if `bytes` are UTF-16. Source without a mark starts in ASCII.
pub(super) fn utf_16(bytes: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match bytes {
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..=0xff, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..=0xff, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

pub(crate) fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    if let [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] = bytes {
        return Err("the file is UTF-32");
    }
    if let Some(unit) = utf_16(bytes) {
        let (pairs, rest) = bytes.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
        return text.ok().filter(|_| rest.is_empty()).ok_or("its UTF-16 is damaged or cut short");
    }
    // What is not UTF-8 counts as Latin-1, byte by byte, so a file may mix the two.
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().copied().map(char::from));
    }
    Ok(text)
}

/// `text` without a byte order mark, and with `\n` for each line end.
pub(super) fn clean(name: &str, text: &str) -> Result<String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let Some(at) = text.find('\0') else { return Ok(text) };
    let line = text[..at].matches('\n').count() + 1;
    let error = Error::new(ErrorKind::Compile, format!("{name}:{line}: the source has a NUL byte"));
    Err(match utf_16(text.as_bytes()) {
        Some(_) => error.with_advice("it looks like UTF-16, which `SourceFile::read` decodes"),
        None => error,
    })
}
