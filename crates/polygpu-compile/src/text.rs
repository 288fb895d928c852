//! Text, as editors save it. Sources, headers and PTX all become text here.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::UTF_8;

use crate::{Error, ErrorKind, Result};

const SAVE_AS_UTF_8: &str = "save the file as UTF-8";

/// The [clean] text of a file: UTF-16 if it has that byte order mark, and otherwise UTF-8. A byte
/// that is not UTF-8, such as an accent in a Latin-1 comment, becomes U+FFFD.
pub(crate) fn decode<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    match UTF_8.decode(bytes) {
        (_, encoding, true) if encoding != UTF_8 => {
            let message = format!("{name}: its UTF-16 is damaged or cut short");
            Err(Error::new(ErrorKind::Compile, message).with_advice(SAVE_AS_UTF_8))
        }
        (text, ..) => Ok(clean(text)),
    }
}

/// `text` without a byte order mark, and with `\n` for each line end.
pub(crate) fn clean(text: Cow<'_, str>) -> Cow<'_, str> {
    if !text.starts_with('\u{feff}') && !text.contains('\r') {
        return text;
    }
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").into()
}

/// `text`, unless it has a NUL, at which a compiler would stop reading.
pub(crate) fn whole<T: AsRef<str>>(name: &str, text: T) -> Result<T> {
    let Some((before, _)) = text.as_ref().split_once('\0') else { return Ok(text) };
    let line = before.matches('\n').count() + 1;
    Err(Error::new(ErrorKind::Compile, format!("{name}:{line}: the text has a NUL byte"))
        .with_advice(format!(
            "if it is UTF-32, or UTF-16 with no byte order mark, {SAVE_AS_UTF_8}"
        )))
}

/// The [whole] text of a source or a header.
pub(crate) fn of_file<'a>(path: &Path, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let name = path.to_string_lossy();
    whole(&name, decode(&name, bytes)?)
}
