//! The folder of compiled code.

pub(crate) mod entry;

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use polygpu_base::env::{self, Variable};

use self::entry::Key;
use crate::{Bundle, Error, ErrorKind, Result};

const DEFAULT_LIMIT_BYTES: u64 = 1 << 30;
/// Each write lists the folder, which this keeps quick.
const MAX_ENTRIES: usize = 10_000;
/// A use is noted at most this often, and a draft of this age has lost its writer.
const HOUR: Duration = Duration::from_secs(3600);
const ENTRY: &str = ".kernel";
const DRAFT: &str = ".draft";

/// Where compiled code is kept between processes. Compiling uses it by itself; this type is for
/// looking at it.
///
/// It is `POLYGPU_CACHE_DIR`, or else `polygpu` in the user's cache folder. It holds up to
/// `POLYGPU_CACHE_BYTES`, 1 GiB by default, and what has gone unused longest goes first.
///
/// | Matter | Rule |
/// |---|---|
/// | Key | A SHA-256 of the source, options, target and polygpu's version; the contents of every file that an `#include` could reach; the variables that steer the search for the compiler |
/// | The compiler | An entry records the size and time of the compiler's files, and is rebuilt when they change |
/// | Never cached | Source with `#include MACRO`, `__DATE__`, `__TIME__` or `.incbin`, or a raw flag that may name a file, other than `-I/absolute/folder` |
/// | Size | At most 10,000 entries. `POLYGPU_CACHE_BYTES=0` turns it off |
/// | Races and kills | An entry appears by a rename, and has a checksum. A damaged one is rebuilt |
/// | A read-only folder | Its entries are used, and the rest is compiled each time |
/// | Trust | Entries are code. The folder and the file must be yours or root's, and writable by nobody else, or they are passed over |
///
/// ```
/// if let Some(cache) = polygpu_compile::DiskCache::from_env()? {
///     println!("{} entries in {}", cache.usage()?.entries, cache.path().display());
/// }
/// # Ok::<(), polygpu_compile::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DiskCache {
    path: PathBuf,
    limit_bytes: u64,
}

/// What a [`DiskCache`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskCacheUsage {
    /// Results of compiling.
    pub entries: usize,
    /// Their size, with what interrupted writers have left.
    pub bytes: u64,
}

/// One of the cache's own files. Nothing else in the folder is ever touched.
struct Item {
    used: SystemTime,
    path: PathBuf,
    bytes: u64,
    is_draft: bool,
}

impl DiskCache {
    /// The cache that compiling uses. `None` if its size is set to 0, or the user has no home.
    pub fn from_env() -> Result<Option<Self>> {
        let limit_bytes = env::CACHE_BYTES.parse()?.unwrap_or(DEFAULT_LIMIT_BYTES);
        let homes = [
            ("XDG_CACHE_HOME", "polygpu"),
            ("LOCALAPPDATA", "polygpu"),
            ("HOME", ".cache/polygpu"),
        ];
        let path = env::CACHE_DIR.path().or_else(|| {
            homes.iter().find_map(|(name, below)| {
                Some(Variable::foreign(name).path().filter(|it| it.is_absolute())?.join(below))
            })
        });
        Ok(path.filter(|_| limit_bytes > 0).map(|path| Self { path, limit_bytes }))
    }

    /// Its folder, which the first write creates.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The most that it holds.
    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    /// Fails if compiling passes the folder over. Entries are code that gets run, so the folder
    /// must be this user's or root's, and nobody else may be able to write to it.
    pub fn check(&self) -> Result<()> {
        match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(self.failed("read", error)),
            Ok(found) if !found.is_dir() => {
                Err(self.failed("read", io::ErrorKind::NotADirectory.into()))
            }
            Ok(found) if is_private(&found) => Ok(()),
            Ok(_) => Err(Error::new(
                ErrorKind::PermissionDenied,
                format!("others can write to {}", self.path.display()),
            )
            .with_advice("make it yours and `chmod go-w` it, or set POLYGPU_CACHE_DIR")),
        }
    }

    /// What it holds now.
    pub fn usage(&self) -> Result<DiskCacheUsage> {
        let items = self.items().map_err(|error| self.failed("read", error))?;
        Ok(DiskCacheUsage {
            entries: items.iter().filter(|item| !item.is_draft).count(),
            bytes: items.iter().map(|item| item.bytes).sum(),
        })
    }

    /// Removes every entry. Other files stay, and running programs are not disturbed.
    pub fn clear(&self) -> Result<()> {
        let cleared = self.items().and_then(|items| items.iter().try_for_each(Item::remove));
        cleared.map_err(|error| self.failed("clear", error))
    }

    fn failed(&self, action: &str, error: io::Error) -> Error {
        Error::io(format_args!("{action} the cache {}", self.path.display()), error)
    }

    fn file(&self, key: &Key) -> PathBuf {
        self.path.join(key.hex() + ENTRY)
    }

    pub(super) fn read(&self, key: &Key) -> Option<Vec<u8>> {
        self.check().ok()?;
        let mut options = File::options();
        // Or a pipe in its place would hang this.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(
            &mut options,
            libc::O_NONBLOCK | libc::O_NOFOLLOW,
        );
        let mut file = options.read(true).open(self.file(key)).ok()?;
        // The open file is checked too, since the folder could have been swapped meanwhile.
        let found = file.metadata().ok().filter(|found| found.is_file() && is_private(found))?;
        let mut bytes =
            vec![0; usize::try_from(found.len()).ok().filter(|&len| len <= Bundle::MAX_BYTES)?];
        file.read_exact(&mut bytes).ok()?;
        if found.modified().is_ok_and(is_old) {
            let _ = file.set_modified(SystemTime::now());
        }
        Some(bytes)
    }

    /// A failure costs only the time of compiling again.
    pub(super) fn write(&self, key: &Key, bytes: &[u8]) {
        if bytes.len() as u64 > self.limit_bytes {
            return log::debug!("not caching {} bytes, which is over the limit", bytes.len());
        }
        let created = private_folder().recursive(true).create(&self.path);
        let created = created.map_err(|error| self.failed("create", error));
        if let Err(error) = created.and_then(|()| self.check()) {
            return log::warn!("compiled code is not cached: {}", error.summary());
        }
        // Readers see the whole entry or none. After a power cut, the checksum tells.
        let (prefix, mut builder) = (key.hex() + ".", tempfile::Builder::new());
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
        if let Ok(mut draft) = builder.prefix(&prefix).suffix(DRAFT).tempfile_in(&self.path)
            && draft.write_all(bytes).is_ok()
        {
            let _ = draft.persist(self.file(key));
        }
        self.evict();
    }

    fn evict(&self) {
        let mut items = self.items().unwrap_or_default();
        items.sort_by_key(|item| std::cmp::Reverse(item.used));
        let mut bytes = 0;
        for (index, item) in items.iter().enumerate() {
            bytes += item.bytes;
            if bytes > self.limit_bytes
                || index >= MAX_ENTRIES
                || item.is_draft && is_old(item.used)
            {
                log::debug!("evicting {}", item.path.display());
                let _ = item.remove();
            }
        }
    }

    fn items(&self) -> io::Result<Vec<Item>> {
        let listing = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let item = |found: fs::DirEntry| {
            let name = found.file_name().into_string().ok()?;
            let (key, suffix) = name.split_at(name.find('.')?);
            let is_draft = suffix.ends_with(DRAFT);
            let is_ours = key.len() == 2 * size_of::<Key>()
                && key.bytes().all(|c| c.is_ascii_hexdigit())
                && (is_draft || suffix == ENTRY);
            let file = found.metadata().ok().filter(|file| is_ours && file.is_file())?;
            Some(Item {
                used: file.modified().ok()?,
                path: found.path(),
                bytes: file.len(),
                is_draft,
            })
        };
        Ok(listing.flatten().filter_map(item).collect())
    }
}

impl Item {
    /// Another process may have been quicker.
    fn remove(&self) -> io::Result<()> {
        fs::remove_file(&self.path).or_else(|error| {
            if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
        })
    }
}

/// Makes folders that only this user can enter.
#[allow(unused_mut, reason = "only Unix has modes")]
fn private_folder() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

fn is_old(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|age| age > HOUR)
}

#[cfg(unix)]
fn is_private(found: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: it takes nothing, and cannot fail.
    found.mode() & 0o022 == 0 && [0, unsafe { libc::geteuid() }].contains(&found.uid())
}

/// Windows keeps other users out of the user's own folders.
#[cfg(not(unix))]
fn is_private(_: &Metadata) -> bool {
    true
}
