//! From the bytes of a file to a bundle of checked images.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::container::{Budget, Entry, Packing, check_file_size, check_image_size};
use super::file::{self, Container, Contents};
use super::fit::fit;
use super::notes::{self, Note};
use super::{Bundle, Image, Target, offload, part};
use crate::{Error, ErrorKind, Result};

impl Bundle {
    /// [`from_bytes`](Self::from_bytes), but in a file of several containers it leaves out the
    /// entries that are named for a target which `device` does not run. That is most of a library.
    pub fn from_bytes_for(bytes: &[u8], device: &Target) -> Result<Self> {
        Self::read(bytes, Some(device))
    }

    /// [`from_bytes_for`](Self::from_bytes_for), from a file.
    pub fn open_for(path: impl AsRef<Path>, device: &Target) -> Result<Self> {
        Self::read_file(path.as_ref(), Some(device))
    }

    pub(super) fn read(bytes: &[u8], device: Option<&Target>) -> Result<Self> {
        check_file_size(bytes.len() as u64)?;
        let mut budget = Budget::default();
        let Some(containers) = file::containers(bytes, &mut budget)? else {
            return Image::from_bytes(bytes).map(Self::from);
        };
        let mut reader = Reader { bundle: Self::new(), device, is_alone: containers.len() == 1 };
        for Container { member, contents } in containers {
            match contents {
                Contents::Entries(entries) => reader.container(member, entries)?,
                Contents::Compressed(whole) => {
                    let place = reader.place(&member, true);
                    let plain = whole.unpack().map_err(|error| within(&place, error))?;
                    let (entries, _) =
                        offload::entries(&plain).map_err(|error| within(&place, error))?;
                    budget.exchange(&whole, &entries)?;
                    reader.container(member, entries)?;
                }
            }
        }
        Ok(reader.bundle)
    }

    pub(super) fn read_file(path: &Path, device: Option<&Target>) -> Result<Self> {
        let failed = |error| Error::io(format_args!("read {}", path.display()), error);
        let named = |error: Error| error.context(path.display());
        let (file, mut bytes) = (File::open(path).map_err(failed)?, Vec::new());
        let len = file.metadata().map_err(failed)?.len();
        check_file_size(len).map_err(named)?;
        (&file).take(offload::MAGIC.len() as u64).read_to_end(&mut bytes).map_err(failed)?;
        // A pipe states no size, so the limit bounds the reading too.
        let limit = match file::may_hold_several(&bytes) {
            true => Self::MAX_BYTES,
            false => check_image_size(len).map(|_| Image::MAX_BYTES).map_err(named)?,
        };
        bytes.try_reserve_exact(len as usize).map_err(|error| failed(error.into()))?;
        file.take(limit as u64).read_to_end(&mut bytes).map_err(failed)?;
        Self::read(&bytes, device).map_err(named)
    }
}

struct Reader<'a> {
    bundle: Bundle,
    /// The only one that the images are wanted for.
    device: Option<&'a Target>,
    /// The file has one container, which is read whole, and which no message needs to name.
    is_alone: bool,
}

impl Reader<'_> {
    fn wants(&self, code: &Target) -> bool {
        self.device.is_none_or(|device| fit(code, device).is_some())
    }

    /// Where the next container is, for a message.
    fn place(&self, member: &str, is_part: bool) -> Option<String> {
        match member {
            "" if self.is_alone || !is_part => None,
            "" => Some(format!("part {}", self.bundle.parts().len())),
            member => Some(member.escape_debug().to_string()),
        }
    }

    fn container(&mut self, member: String, entries: Vec<Entry<'_>>) -> Result<()> {
        let (hosts, entries): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.id.starts_with("host-"));
        let mut notes = hosts.first().map(notes::read).unwrap_or_default();
        // This must not depend on what is wanted, or the parts' numbers would.
        let is_part = entries.iter().any(|it| !matches!(it.packing, Packing::Unreadable(_)));
        let place = self.place(&member, is_part);
        let (mut images, mut targets) = (Vec::new(), HashSet::new());
        for entry in entries {
            let stated = entry.id.rsplit("--").next().and_then(|name| name.parse().ok());
            if let Some(target) = stated.filter(|it| !self.is_alone && !self.wants(it)) {
                self.bundle.unread.push(target);
                continue;
            }
            let reason = match read_entry(&entry, notes.take(&entry.id)) {
                Ok(image) if targets.insert(image.target().clone()) => {
                    images.push(image);
                    continue;
                }
                Ok(_) => "an earlier entry has its target".into(),
                Err(error) if error.kind() == ErrorKind::Unsupported => error.summary(),
                Err(error) => {
                    return Err(within(&place, error.context(format_args!("entry {}", entry.id))));
                }
            };
            let name = place.iter().fold(entry.id, |id, place| format!("{id} in {place}"));
            self.bundle.skipped.push((name, reason));
        }
        if is_part {
            let name = notes.name.map_or(member, String::from);
            self.bundle.parts.push(part::Contents { name, images });
        }
        Ok(())
    }
}

fn within(place: &Option<String>, error: Error) -> Error {
    place.iter().fold(error, Error::context)
}

fn read_entry(entry: &Entry<'_>, note: Note<'_>) -> Result<Image> {
    check_image_size(entry.len())?;
    let bytes = entry.unpack()?;
    note.verify(&bytes)?;
    // No driver looks at an entry for another device, so an odd one does not spoil the file.
    let image = if bytes.is_empty() { None } else { Image::read(bytes.into_owned())? };
    let mut image =
        image.ok_or_else(|| Error::unsupported("it is empty, or of no known format"))?;
    image.symbols = note.symbols;
    // Only the entry's name tells a cubin for `sm_100f` from one for `sm_100`.
    let family = format!("{}f", image.target);
    if entry.id.trim_end_matches('-').ends_with(&family) {
        image.target = family.parse().unwrap_or(image.target);
    }
    Ok(image)
}
