//! Finding every container in a file.
//!
//! A *container* is a fatbin or an offload bundle: one source file's code, for several targets. A
//! linker puts the containers of its inputs end to end in one section, with zeros between them, and
//! an archive has such a section in each member. So this walks three levels, and never deeper:
//!
//! ```text
//! archive  >  object file or shared library  >  containers, end to end
//! ```
//!
//! Nothing is passed over in silence: what cannot be read becomes an entry that says why. Every
//! stated size is counted here, so that a file past the limits is refused before it is unpacked.

use object::LittleEndian as LE;
use object::elf::{ELFMAG, EM_AMDGPU, EM_CUDA};
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};

use super::container::{Budget, Entry};
use super::{BITCODE_MAGIC, damaged, elf, fatbin, offload};
use crate::{Error, ErrorKind, Result};

/// Of a member of an archive, which many members can share.
const MAX_NAME_BYTES: usize = 255;

/// One container, not yet unpacked.
pub(super) struct Container<'a> {
    /// The member of an archive that it is in, or nothing.
    pub member: String,
    pub contents: Contents<'a>,
}

pub(super) enum Contents<'a> {
    Entries(Vec<Entry<'a>>),
    /// An offload bundle that is compressed as a whole.
    Compressed(Entry<'a>),
}

/// Whether a file that starts like this can hold more than one image.
pub(super) fn may_hold_several(start: &[u8]) -> bool {
    is_container(start) || is_archive(start) || start.starts_with(&ELFMAG)
}

pub(super) fn is_container(start: &[u8]) -> bool {
    [fatbin::MAGIC, offload::MAGIC, offload::COMPRESSED_MAGIC]
        .iter()
        .any(|magic| start.starts_with(magic))
}

fn is_archive(start: &[u8]) -> bool {
    start.starts_with(&object::archive::MAGIC) || start.starts_with(&object::archive::THIN_MAGIC)
}

/// The containers of `file`, in its order. `None` if it is a single image, or nothing known.
pub(super) fn containers<'a>(
    file: &'a [u8],
    budget: &mut Budget,
) -> Result<Option<Vec<Container<'a>>>> {
    let mut walk = Walk { found: Vec::new(), member: String::new(), budget };
    if is_archive(file) {
        walk.archive(file)?;
    } else if is_container(file) || first_elf(file).len() < file.len() {
        walk.row(file, Within::File)?;
    } else if is_for_cpu(file) {
        walk.sections(file)?;
        return Ok(Some(walk.found).filter(|found| !found.is_empty()));
    } else {
        return Ok(None);
    }
    Ok(Some(walk.found))
}

fn is_for_cpu(file: &[u8]) -> bool {
    matches!(elf::machine(file), Ok(Some(machine)) if machine != EM_CUDA && machine != EM_AMDGPU)
}

/// `bytes`, up to the end of the ELF file at their start if more code follows that.
fn first_elf(bytes: &[u8]) -> &[u8] {
    match elf::len(bytes).and_then(|len| bytes.split_at_checked(len)) {
        Some((first, rest)) if is_code(without_padding(rest)) => first,
        _ => bytes,
    }
}

fn is_code(start: &[u8]) -> bool {
    is_container(start) || start.starts_with(&ELFMAG)
}

fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().position(|&byte| byte != 0).unwrap_or(bytes.len())..]
}

/// What a row of containers is in.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    /// It may have ELF files too.
    File,
    Section,
}

struct Walk<'a, 'b> {
    found: Vec<Container<'a>>,
    member: String,
    budget: &'b mut Budget,
}

impl<'a> Walk<'a, '_> {
    fn add(&mut self, contents: Contents<'a>) -> Result<()> {
        match &contents {
            Contents::Entries(entries) => self.budget.spend_on(entries)?,
            Contents::Compressed(whole) => self.budget.spend_on(std::slice::from_ref(whole))?,
        }
        self.found.push(Container { member: self.member.clone(), contents });
        Ok(())
    }

    fn skip(&mut self, what: impl Into<String>, reason: &'static str) -> Result<()> {
        self.add(Contents::Entries(vec![Entry::unreadable(what.into(), reason)]))
    }

    fn archive(&mut self, file: &'a [u8]) -> Result<()> {
        let archive = ArchiveFile::parse(file).map_err(damaged)?;
        if archive.is_thin() {
            let message = "it is a thin archive, which only names its object files";
            return Err(Error::new(ErrorKind::InvalidImage, message)
                .with_advice("open those files, or run `ar` without `T`"));
        }
        for member in archive.members() {
            let member = member.map_err(damaged)?;
            let name = &member.name()[..member.name().len().min(MAX_NAME_BYTES)];
            self.member = String::from_utf8_lossy(name).into();
            let walked = member.data(file).map_err(damaged).and_then(|bytes| match bytes {
                _ if is_code(bytes) => self.row(bytes, Within::File),
                _ if bytes.starts_with(BITCODE_MAGIC) => self.skip("bitcode", FOR_A_LINKER),
                _ => self.skip("contents", "it is no object file"),
            });
            walked.map_err(|error| error.context(self.member.escape_debug()))?;
        }
        if self.found.is_empty() {
            return Err(Error::new(ErrorKind::InvalidImage, "the archive has no code for a GPU"));
        }
        Ok(())
    }

    /// The GPU code in an ELF file for a CPU.
    fn sections(&mut self, file: &'a [u8]) -> Result<()> {
        let sections = elf::header(file)?.sections(LE, file).map_err(damaged)?;
        let names = elf::Names::of_sections(file)?;
        let is_linked = sections.iter().any(|section| names.is(section, ".nv_fatbin"));
        let mut unread = file.len();
        for section in sections.iter() {
            let is = |name| names.is(section, name);
            let mut contents = || {
                let bytes = section.data(LE, file).map_err(damaged)?;
                unread = unread
                    .checked_sub(bytes.len())
                    .ok_or_else(|| damaged("its sections overlap"))?;
                Ok::<_, Error>(bytes)
            };
            if is("__nv_relfatbin") && is_linked {
                self.skip(
                    "__nv_relfatbin",
                    "it was input for the linker of the file's other code",
                )?;
            } else if is(".nv_fatbin") || is("__nv_relfatbin") || is(".hip_fatbin") {
                match contents()? {
                    [] => self.skip("the section of GPU code", "its bytes are not in the file")?,
                    bytes => self.row(bytes, Within::Section)?,
                }
            } else if is(".llvm.offloading") {
                self.skip(".llvm.offloading", FOR_A_LINKER)?;
            } else if let Some(id) = names.after(section, offload::MAGIC) {
                // `hipcc -fgpu-rdc` gives each target's bitcode a section of its own.
                if !id.starts_with("host-") {
                    self.skip(id, FOR_A_LINKER)?;
                }
            }
        }
        Ok(())
    }

    /// Containers end to end.
    fn row(&mut self, bytes: &'a [u8], within: Within) -> Result<()> {
        let mut rest = without_padding(bytes);
        while !rest.is_empty() {
            let offset = bytes.len() - rest.len();
            let len = self.first_of(rest, within, offset).map_err(|error| match offset {
                0 => error,
                _ => error.context(format_args!("at byte {offset}")),
            })?;
            rest = without_padding(&rest[len..]);
        }
        Ok(())
    }

    /// Takes what `rest` starts with, and gives its length.
    fn first_of(&mut self, rest: &'a [u8], within: Within, offset: usize) -> Result<usize> {
        let (contents, len) = if rest.starts_with(fatbin::MAGIC) {
            fatbin::entries(rest).map(|(entries, len)| (Contents::Entries(entries), len))?
        } else if rest.starts_with(offload::MAGIC) {
            offload::entries(rest).map(|(entries, len)| (Contents::Entries(entries), len))?
        } else if rest.starts_with(offload::COMPRESSED_MAGIC) {
            offload::compressed(rest).map(|(whole, len)| (Contents::Compressed(whole), len))?
        } else if rest.starts_with(&ELFMAG) && within == Within::File {
            return self.elf(first_elf(rest));
        } else {
            let what = format!("{} bytes at byte {offset}", rest.len());
            return self.skip(what, "their format is unknown").map(|()| rest.len());
        };
        self.add(contents).map(|()| len)
    }

    fn elf(&mut self, file: &'a [u8]) -> Result<usize> {
        if is_for_cpu(file) && !super::is_host_image(file) {
            self.sections(file)?;
        } else {
            self.add(Contents::Entries(vec![Entry::plain("image".into(), file)]))?;
        }
        Ok(file.len())
    }
}

const FOR_A_LINKER: &str = "it is input for a linker";
