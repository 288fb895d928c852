//! What clang's format has no field for, as lines of text in the bundle's host entry.
//!
//! A reader skips the lines that it does not know, and needs none of them.

use std::collections::HashMap;
use std::fmt::Write;

use super::container::Entry;
use super::{Image, damaged, offload};
use crate::Result;

const HEADING: &str = "polygpu notes\n";

#[derive(Default)]
pub(super) struct Notes<'a> {
    /// What the bundle is called as a part of a larger one.
    pub name: Option<&'a str>,
    by_entry: HashMap<&'a str, Note<'a>>,
}

impl<'a> Notes<'a> {
    /// What they say of the entry `id`.
    pub fn take(&mut self, id: &str) -> Note<'a> {
        self.by_entry.remove(id).unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Note<'a> {
    checksum: Option<&'a str>,
    pub symbols: Vec<(String, String)>,
}

impl Note<'_> {
    pub fn verify(&self, bytes: &[u8]) -> Result<()> {
        match self.checksum {
            Some(stated) if stated != checksum(bytes) => Err(damaged("its checksum is wrong")),
            _ => Ok(()),
        }
    }
}

/// 64-bit FNV-1a. It finds accidents, not forgeries.
fn checksum(bytes: &[u8]) -> String {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

pub(super) fn write(name: Option<&str>, images: &[Image]) -> String {
    let mut text = String::from(HEADING);
    if let Some(name) = name {
        let _ = writeln!(text, "name {}", name.replace(['\n', '\r'], " "));
    }
    for image in images {
        let id = offload::id(image.target());
        let _ = writeln!(text, "fnv1a64 {id} {}", checksum(image.as_bytes()));
        for (expression, symbol) in image.symbols() {
            let _ = writeln!(text, "symbol {id} {symbol} {}", expression.replace('\n', " "));
        }
    }
    text
}

pub(super) fn read<'a>(host: &Entry<'a>) -> Notes<'a> {
    let text = str::from_utf8(host.stored).ok().and_then(|text| text.strip_prefix(HEADING));
    let mut notes = Notes::default();
    for line in text.unwrap_or_default().lines() {
        match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["fnv1a64", id, checksum] => {
                notes.by_entry.entry(id).or_default().checksum = Some(checksum)
            }
            ["symbol", id, symbol, expression] => {
                notes
                    .by_entry
                    .entry(id)
                    .or_default()
                    .symbols
                    .push((expression.into(), symbol.into()));
            }
            ["name", ..] => notes.name = line.strip_prefix("name "),
            _ => {}
        }
    }
    notes
}
