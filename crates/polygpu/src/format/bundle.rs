//! Images of one program for several targets.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::container::{Entry, check_size};
use super::notes::{self, Note};
use super::{Image, Target, fatbin, offload};
use crate::{Error, ErrorKind, Result};

/// [`Image`]s for several targets, stored as one file in clang's offload bundle format.
///
/// Building one needs the compilers but no GPU, and [loading](crate::Context::load) it the reverse.
///
/// ```no_run
/// // In build.rs:
/// # use polygpu::{Bundle, CompileOptions};
/// let targets = ["sm_90".parse()?, "compute_80".parse()?, "gfx942".parse()?];
/// let source = std::fs::read_to_string("kernels.cu")?;
/// let bundle = Bundle::compile(&source, &targets, &CompileOptions::new())?;
/// bundle.save(format!("{}/kernels.bundle", std::env::var("OUT_DIR")?))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    images: Vec<Image>,
    skipped: Vec<(String, String)>,
}

impl Bundle {
    /// The largest file that is read or written, and the most that its entries may unpack to.
    pub const MAX_BYTES: usize = 1 << 30;
    /// The most entries in a file.
    pub const MAX_ENTRIES: usize = 256;

    /// One without images.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads and checks an offload bundle, a fatbin, or a single image. It runs none of the code.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        check_size(bytes.len() as u64)?;
        if bytes.starts_with(offload::MAGIC) {
            Self::from_entries(offload::entries(bytes)?)
        } else if bytes.starts_with(offload::COMPRESSED_MAGIC) {
            Self::from_entries(offload::entries(&offload::decompress(bytes)?)?)
        } else if bytes.starts_with(fatbin::MAGIC) {
            Self::from_entries(fatbin::entries(bytes)?)
        } else {
            Image::from_bytes(bytes).map(Self::from)
        }
    }

    /// [`from_bytes`](Self::from_bytes), from a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |error| Error::io(format_args!("read {}", path.display()), error);
        let named = |error: Error| error.context(path.display());
        let (file, mut bytes) = (File::open(path).map_err(failed)?, Vec::new());
        check_size(file.metadata().map_err(failed)?.len()).map_err(named)?;
        // A pipe states no size.
        file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(failed)?;
        Self::from_bytes(&bytes).map_err(named)
    }

    fn from_entries(entries: Vec<Entry<'_>>) -> Result<Self> {
        check_size(entries.iter().map(Entry::len).fold(0, u64::saturating_add))?;
        let (hosts, entries): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.id.starts_with("host-"));
        let mut notes = hosts.first().map(notes::read).unwrap_or_default();
        let mut bundle = Self::new();
        for entry in entries {
            match read_entry(&entry, notes.remove(&*entry.id).unwrap_or_default()) {
                Ok(image) if bundle.get(image.target()).is_none() => bundle.images.push(image),
                Ok(_) => bundle.skipped.push((entry.id, "an earlier entry has its target".into())),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    bundle.skipped.push((entry.id, error.summary()));
                }
                Err(error) => return Err(error.context(format_args!("entry {}", entry.id))),
            }
        }
        Ok(bundle)
    }

    /// Adds `image`, and returns the one that it replaces for the same target.
    pub fn insert(&mut self, image: Image) -> Option<Image> {
        match self.images.iter_mut().find(|known| known.target() == image.target()) {
            Some(known) => return Some(std::mem::replace(known, image)),
            None => self.images.push(image),
        }
        None
    }

    /// Its images, in the file's order.
    pub fn images(&self) -> &[Image] {
        &self.images
    }

    /// The image for exactly `target`.
    pub fn get(&self, target: &Target) -> Option<&Image> {
        self.images.iter().find(|image| image.target() == target)
    }

    /// The name of each entry of the file that this build cannot load, such as bitcode, and why.
    /// These are not written back.
    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.skipped.iter().map(|(name, reason)| (&**name, &**reason))
    }

    /// The file. The same images always give the same bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let notes = notes::write(&self.images);
        let images =
            self.images.iter().map(|image| (offload::id(image.target()), image.as_bytes()));
        let host = (offload::HOST_ID.to_owned(), notes.as_bytes());
        offload::write(&[host].into_iter().chain(images).collect::<Vec<_>>())
    }

    /// Writes the file. A failure leaves an earlier file at `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        replace(path, &self.to_bytes()?)
            .map_err(|error| Error::io(format_args!("write {}", path.display()), error))
    }
}

impl From<Image> for Bundle {
    fn from(image: Image) -> Self {
        Self { images: vec![image], skipped: Vec::new() }
    }
}

fn read_entry(entry: &Entry<'_>, note: Note<'_>) -> Result<Image> {
    let bytes = entry.unpack()?;
    note.verify(&bytes)?;
    // Under a name of a kind that a later release may add, or of another tool's.
    let is_known = ["sm_", "compute_", "gfx"].iter().any(|word| entry.id.contains(word));
    let mut image = Image::read(bytes.into_owned())?.ok_or_else(|| match is_known {
        true => super::unknown_format(),
        false => Error::unsupported("its format is unknown"),
    })?;
    image.symbols = note.symbols;
    // Only the entry's name tells a cubin for `sm_100f` from one for `sm_100`.
    let family = format!("{}f", image.target);
    if entry.id.trim_end_matches('-').ends_with(&family) {
        image.target = family.parse().unwrap_or(image.target);
    }
    Ok(image)
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    static DRAFTS: AtomicU32 = AtomicU32::new(0);
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    // A rename would put a file in place of a device or a pipe.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes);
    }
    let name = format!(".polygpu-{}-{}.tmp", std::process::id(), DRAFTS.fetch_add(1, Relaxed));
    let draft = path.with_file_name(name);
    let mut file = File::create_new(&draft)?;
    let written = io::Write::write_all(&mut file, bytes).and_then(|()| file.sync_all());
    drop(file);
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}
