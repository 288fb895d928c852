//! One file of the cache: a checksum, and then fields that each start with their length.
//!
//! The release is part of the key, so no other release ever reads this format.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::job::Compiled;

/// A SHA-256. An entry is code that gets run, so nobody must be able to write a source whose key is
/// another's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key(pub [u8; 32]);

impl Key {
    /// `Hash` ends each text and counts each list, so values that differ give different bytes.
    pub fn of(value: &impl Hash) -> Self {
        let mut hasher = Digesting(Sha256::new());
        value.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    pub fn hex(&self) -> String {
        self.0.map(|byte| format!("{byte:02x}")).concat()
    }
}

struct Digesting(Sha256);

impl Hasher for Digesting {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0.clone().finalize()[..size_of::<u64>()])
    }
}

/// The compiler's files, each with its stamp.
type Files = Vec<(PathBuf, String)>;

/// `None` if a path is not text.
pub(crate) fn encode(key: &Key, compiled: &Compiled, files: &Files) -> Option<Vec<u8>> {
    let count = (compiled.symbols.len() as u64).to_le_bytes();
    let is_stateless = [u8::from(compiled.is_stateless)];
    let mut fields = vec![&compiled.image[..], compiled.log.as_bytes(), &is_stateless, &count];
    fields.extend(compiled.symbols.iter().flat_map(|(a, b)| [a.as_bytes(), b.as_bytes()]));
    for (file, stamp) in files {
        fields.extend([file.to_str()?.as_bytes(), stamp.as_bytes()]);
    }
    let mut body = Vec::new();
    for field in fields {
        body.extend((field.len() as u64).to_le_bytes());
        body.extend(field);
    }
    Some(seal(key, &body))
}

/// The checksum covers the key, so a file under another's name is damaged too.
pub(crate) fn seal(key: &Key, body: &[u8]) -> Vec<u8> {
    [&Key::of(&(key.0, body)).0, body].concat()
}

/// `None` if it is damaged.
pub(crate) fn decode(key: &Key, file: &[u8]) -> Option<(Compiled, Files)> {
    let (checksum, mut body) = file.split_first_chunk()?;
    if Key::of(&(key.0, body)).0 != *checksum {
        return None;
    }
    let number = |bytes: &[u8]| usize::try_from(u64::from_le_bytes(bytes.try_into().ok()?)).ok();
    let mut fields = Vec::new();
    while !body.is_empty() {
        let len = number(body.split_off(..8)?)?;
        fields.push(body.split_off(..len)?);
    }
    let text = |bytes: &[u8]| str::from_utf8(bytes).ok().map(String::from);
    let [image, log, [is_stateless], count, pairs @ ..] = &fields[..] else { return None };
    let pairs = pairs.as_chunks().0.iter().map(|[a, b]| text(a).zip(text(b)));
    let pairs: Vec<_> = pairs.collect::<Option<_>>()?;
    let (symbols, files) = pairs.split_at_checked(number(count)?)?;
    let compiled = Compiled {
        image: image.to_vec(),
        log: text(log)?,
        symbols: symbols.into(),
        is_stateless: *is_stateless == 1,
    };
    Some((compiled, files.iter().map(|(file, stamp)| (file.into(), stamp.clone())).collect()))
}
