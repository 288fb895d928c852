//! The ELF loader.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

use super::{OpenError, Wanted};

pub(super) const LOADER_PATH: &str = "LD_LIBRARY_PATH";

pub(super) fn loader_path() -> Vec<PathBuf> {
    super::setting(LOADER_PATH).iter().flat_map(std::env::split_paths).collect()
}

/// Whether this folder of the loader's path makes it unsafe to ask the loader for `name`.
///
/// An empty or relative entry would make it open a file from the working directory, and it dies of
/// a file that is cut short.
pub(super) fn misleads(folder: &Path, name: &str) -> bool {
    if folder.is_absolute() {
        return matches!(check_header(&folder.join(name)), Err(OpenError::Unloadable(_)));
    }
    let levels = folder.join("glibc-hwcaps").read_dir().into_iter().flatten().flatten();
    levels.map(|level| level.path().join(name)).any(|file| file.exists())
        || holds(folder, name, &LEGACY_SUBFOLDERS)
}

/// Before 2.37, glibc also looks in these below each folder, nested in this order.
const LEGACY_SUBFOLDERS: [&str; 8] =
    ["tls", "haswell", "xeon_phi", "x86_64", "avx512_1", "x86_64", "aarch64", "atomics"];

fn holds(folder: &Path, name: &str, subfolders: &[&str]) -> bool {
    folder.join(name).exists()
        || subfolders.iter().enumerate().any(|(index, subfolder)| {
            let below = folder.join(subfolder);
            below.is_dir() && holds(&below, name, &subfolders[index + 1..])
        })
}

/// The copies of `wanted` that the process has mapped.
pub(super) fn mapped(wanted: &Wanted) -> Vec<PathBuf> {
    unsafe extern "C" fn collect(
        info: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and `paths` is the vector below.
        unsafe { (*paths.cast::<Vec<PathBuf>>()).extend(path_from((*info).dlpi_name)) };
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: the callback uses its argument as this vector, and only during the call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut paths).cast()) };
    paths.retain(|path| {
        path.file_name().and_then(OsStr::to_str).is_some_and(|name| has_stem(name, wanted.stem))
    });
    paths
}

/// Whether `name` is `stem.so…`, or `stem-1a2b3c4d.so…` as wheels rename their copies.
fn has_stem(name: &str, stem: &str) -> bool {
    let between =
        name.strip_prefix(stem).and_then(|rest| rest.split_once(".so")).map(|(between, _)| between);
    let is_hash = |text: &str| {
        text.strip_prefix('-').is_some_and(|hash| hash.bytes().all(|c| c.is_ascii_hexdigit()))
    };
    between.is_some_and(|between| between.is_empty() || is_hash(between))
}

pub(super) fn file_of(address: *const c_void) -> Option<PathBuf> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` takes any address, and fills `info` when it succeeds.
    unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0)
            .then(|| path_from(info.assume_init().dli_fname))?
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn path_from(text: *const std::ffi::c_char) -> Option<PathBuf> {
    // SAFETY: the caller says so.
    (!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).into())
}

/// # Safety
/// The file is trusted.
pub(super) unsafe fn open(path: &Path) -> Result<libloading::Library, OpenError> {
    if path.is_absolute() {
        check_header(path)?;
    }
    // SAFETY: the caller trusts the file.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) };
    library.map(Into::into).map_err(|error| classify(path, &error.to_string()))
}

/// Catches what the loader reports as "no such file" (another processor) or dies of (a cut file).
fn check_header(path: &Path) -> Result<(), OpenError> {
    let unreadable = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory => OpenError::NotFound,
        std::io::ErrorKind::UnexpectedEof => {
            OpenError::Unloadable("too short to be a shared library".into())
        }
        _ => OpenError::Unloadable(error.to_string()),
    };
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(OpenError::Unloadable("not a file".into()));
    }
    let mut header = [0; 64];
    File::open(path).and_then(|mut file| file.read_exact(&mut header)).map_err(unreadable)?;
    if !header.starts_with(b"\x7fELF") {
        return Err(OpenError::Unloadable("not a shared library".into()));
    }
    let field = |at: usize, bytes: usize| {
        header[at..at + bytes].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let machine = match std::env::consts::ARCH {
        "x86_64" => libc::EM_X86_64,
        "aarch64" => libc::EM_AARCH64,
        _ => return Ok(()),
    };
    if header[libc::EI_CLASS] != libc::ELFCLASS64 || field(18, 2) != u64::from(machine) {
        return Err(OpenError::WrongArchitecture);
    }
    // Linkers put the section table last.
    if field(40, 8).saturating_add(field(58, 2) * field(60, 2)) > metadata.len() {
        return Err(OpenError::Unloadable("the file is cut short".into()));
    }
    Ok(())
}

fn classify(path: &Path, message: &str) -> OpenError {
    if message.contains("wrong ELF class") {
        return OpenError::WrongArchitecture;
    }
    if let Some((name, _)) = message.split_once(": cannot open shared object file: No such file") {
        return if Path::new(name) == path {
            OpenError::NotFound
        } else {
            OpenError::MissingDependency(name.into())
        };
    }
    match message.split_once(" not found (required by") {
        Some((version, _)) => OpenError::MissingDependency(version.into()),
        None => OpenError::Unloadable(message.into()),
    }
}
