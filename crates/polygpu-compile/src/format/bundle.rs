//! Images of one program for several targets.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::container::{check_count, check_file_size};
use super::part::{BundlePart, Contents};
use super::{Image, Target, notes, offload};
use crate::{CompileOptions, Error, Result};

/// [`Image`]s for several targets, stored as one file in clang's offload bundle format.
///
/// Building one needs the compilers but no GPU, and loading it the reverse.
///
/// A bundle of several source files has a [part](BundlePart) for each, and a build script makes one
/// with [`build::Kernels`](crate::build::Kernels).
///
/// ```no_run
/// # use polygpu_compile::{Bundle, CompileOptions};
/// let targets = ["sm_90".parse()?, "compute_80".parse()?, "gfx942".parse()?];
/// let source = std::fs::read_to_string("kernels.cu")?;
/// Bundle::compile(&source, &targets, &CompileOptions::new())?.save("kernels.bundle")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Format
///
/// It is [clang's offload bundle](https://clang.llvm.org/docs/ClangOffloadBundler.html), so
/// `clang-offload-bundler --type=o --list` reads ours (to unbundle a target such as `compute_80`, use a
/// recent one: 21 does, 19 does not). A bundle of several parts is one such file for each, end to end at
/// multiples of 4,096 bytes.
///
/// | Entry | Contents |
/// |---|---|
/// | `hip-nvptx64-nvidia-cuda--TARGET` | A cubin or PTX |
/// | `hipv4-amdgcn-amd-amdhsa--TARGET` | A code object |
/// | `hip-CPU-unknown-linux--warpN` | A shared object of the host backend |
/// | `host-x86_64-unknown-linux-gnu-` | Text: `polygpu notes`, then lines of `name PART`, `fnv1a64 ENTRY HEX` and `symbol ENTRY SYMBOL EXPRESSION`. A reader skips other lines |
///
/// A bundle of one release opens in every later one. `tests/released` has files that each release wrote
/// itself, and holds us to that.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    pub(super) parts: Vec<Contents>,
    pub(super) skipped: Vec<(String, String)>,
    /// The targets of the images that the reader was told not to unpack.
    pub(super) unread: Vec<Target>,
}

impl Bundle {
    /// The largest file that is read or written, and the most that its entries may unpack to.
    /// It is 32 GiB, or 1 GiB where addresses have 32 bits.
    pub const MAX_BYTES: usize = 1 << if usize::BITS > 32 { 35 } else { 30 };
    /// The most entries in a file, over all its parts.
    pub const MAX_ENTRIES: usize = 1 << 20;

    /// One without images.
    pub fn new() -> Self {
        Self::default()
    }

    /// [Compiles](Image::compile) `source` for each of `targets`.
    pub fn compile(source: &str, targets: &[Target], options: &CompileOptions) -> Result<Self> {
        if targets.is_empty() {
            return Err(Error::invalid("a bundle needs at least one target"));
        }
        targets.iter().map(|target| Image::compile(source, target, options)).collect()
    }

    /// Reads and checks all the GPU code in a file. It runs none of it.
    ///
    /// The file is a single [`Image`], an offload bundle or a fatbin, several of those end to end,
    /// or an object file, archive or shared library from nvcc or hipcc.
    ///
    /// | File | Notes |
    /// |---|---|
    /// | PTX, a cubin, an AMD code object of version 3 to 6 | AMD's target comes from the ELF flags, so the notes need not name it. Up to seven final zeros may be missing, as one is from CuPy's cubins. |
    /// | A fatbin | Plain, LZ4 or zstd |
    /// | An offload bundle | Plain, zlib or zstd |
    /// | Several of those end to end, except PTX | Zeros may lie between them. |
    /// | An `.o`, `.a` or `.so` from nvcc or hipcc | Only the GPU code is read, and nothing of the file runs on the CPU. Windows' `.obj` and `.dll` are not read. |
    ///
    /// What cannot be loaded, such as bitcode or bytes of no known format after a container, is listed
    /// by `inspect` and `Bundle::skipped` with the reason. Code from `nvcc -dc` is listed, but has to be
    /// linked before it runs. As with cuobjdump, only the compilers' own sections are read, so kernels
    /// that a library keeps as plain data, as cuFFT does, are not found.
    ///
    /// | Limit | | The most seen in a real library |
    /// |---|---|---|
    /// | A file, packed or unpacked | 32 GiB | 4.7 GB, unpacked from `libtorch_cuda.so` of PyTorch 2.11 |
    /// | One image | 1 GiB | 160 MB, in NCCL 2.32 |
    /// | Entries in a file | 1,048,576 | 4,284, in cuBLASLt 13.11 |
    ///
    /// The sizes that a file states are added up first, so one past a limit is refused without being
    /// unpacked.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes, None)
    }

    /// [`from_bytes`](Self::from_bytes), from a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_file(path.as_ref(), None)
    }

    /// Adds the parts of `other` after its own. Those without a name are called `name`.
    pub fn append(&mut self, name: &str, other: Bundle) {
        for mut part in other.parts {
            if part.name.is_empty() {
                part.name = name.into();
            }
            self.parts.push(part);
        }
        self.skipped.extend(other.skipped);
    }

    /// One for each source file that went into it.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = BundlePart<'_>> + Clone {
        self.parts.iter().enumerate().map(|(index, contents)| BundlePart { contents, index })
    }

    /// The part with this [index](BundlePart::index).
    pub fn part(&self, index: usize) -> Option<BundlePart<'_>> {
        self.parts.get(index).map(|contents| BundlePart { contents, index })
    }

    /// Every target that the file has code for, each once.
    pub(crate) fn target_names(&self) -> Vec<&str> {
        let (all, mut seen) = (self.images().map(Image::target), HashSet::new());
        all.chain(&self.unread).map(Target::name).filter(|name| seen.insert(*name)).collect()
    }

    fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().flat_map(|part| &part.images)
    }

    /// The name of each entry of the file that this build cannot load, such as bitcode, and why.
    /// These are not written back.
    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.skipped.iter().map(|(name, reason)| (&**name, &**reason))
    }

    /// The file. The same images always give the same bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        check_count((self.images().count() + self.parts.len()) as u64)?;
        let mut file = Vec::new();
        for part in self.parts().filter(|part| !part.images().is_empty()) {
            file.resize(file.len().next_multiple_of(offload::BUNDLE_ALIGNMENT), 0);
            file.append(&mut write_part(part.name(), part.images())?);
            check_file_size(file.len() as u64)?;
        }
        if file.is_empty() { write_part(None, &[]) } else { Ok(file) }
    }

    /// Writes the file. A failure leaves an earlier file at `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        replace(path, &self.to_bytes()?)
            .map_err(|error| Error::io(format_args!("write {}", path.display()), error))
    }
}

/// A bundle of one part, or of none if there is no image. Of two images for one target, the later stays.
impl FromIterator<Image> for Bundle {
    fn from_iter<I: IntoIterator<Item = Image>>(given: I) -> Self {
        let mut images = Vec::<Image>::new();
        for image in given {
            match images.iter_mut().find(|known| known.target() == image.target()) {
                Some(known) => *known = image,
                None => images.push(image),
            }
        }
        let part = (!images.is_empty()).then(|| Contents { name: String::new(), images });
        Self { parts: Vec::from_iter(part), ..Self::new() }
    }
}

impl From<Image> for Bundle {
    fn from(image: Image) -> Self {
        Self::from_iter([image])
    }
}

fn write_part(name: Option<&str>, images: &[Image]) -> Result<Vec<u8>> {
    let notes = notes::write(name, images);
    let images = images.iter().map(|image| (offload::id(image.target()), image.as_bytes()));
    let host = (offload::HOST_ID.to_owned(), notes.as_bytes());
    offload::write(&[host].into_iter().chain(images).collect::<Vec<_>>())
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    // A rename would put a file in place of a device or a pipe.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes);
    }
    let folder = path.parent().unwrap_or(&path);
    // `tempfile`'s own files are for their owner alone.
    let mut draft =
        tempfile::Builder::new().prefix(".polygpu").make_in(folder, |it| File::create_new(it))?;
    io::Write::write_all(&mut draft, bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
