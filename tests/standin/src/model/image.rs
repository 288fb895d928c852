//! Cubins and AMD code objects, with real argument metadata and a description in place of code.

use object::write::{Object, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, Object as _, ObjectSection, SectionKind, SymbolFlags,
    SymbolKind, SymbolScope, elf,
};
use rmpv::Value;

use super::kernels::{KERNELS, Kernel};
use super::{Args, Done, Stop, require};

const DESCRIPTION: &str = ".standin";
const INVALID_IMAGE: i32 = 200;
/// In a cubin's flags before CUDA 13, beside the architecture's number.
const ARCHITECTURE_SPECIFIC: u32 = 0x800;

pub(super) struct Code {
    pub target: String,
    pub lanes: u32,
    pub kernels: Vec<&'static Kernel>,
}

impl Code {
    /// Reads the image at `address`. Like the real drivers, it believes the header's sizes.
    pub fn read(args: &Args, address: u64) -> Done<Self> {
        require(args.read::<u8>(address, 4)? == elf::ELFMAG, INVALID_IMAGE)?;
        let header = args.read::<elf::FileHeader64<object::LittleEndian>>(address, 1)?[0];
        let sections = usize::from(header.e_shnum.get(object::LittleEndian));
        let len = header.e_shoff.get(object::LittleEndian) as usize + 64 * sections;
        Self::parse(&args.read(address, len)?).ok_or(Stop::Status(INVALID_IMAGE))
    }

    pub fn parse(image: &[u8]) -> Option<Self> {
        let file = object::File::parse(image).ok()?;
        let description = file.section_by_name(DESCRIPTION)?.data().ok()?;
        let mut words = str::from_utf8(description).ok()?.split_whitespace();
        let (target, lanes) = (words.next()?.into(), words.next()?.parse().ok()?);
        let kernels = words.map(|name| KERNELS.iter().find(|kernel| kernel.name == name));
        Some(Self { target, lanes, kernels: kernels.collect::<Option<_>>()? })
    }

    /// Whether a device of this architecture runs it.
    pub fn runs_on(&self, architecture: &str) -> bool {
        let number = |name: &str| name.strip_prefix("sm_")?.parse::<u32>().ok();
        if let (Some(code), Some(device)) = (number(&self.target), number(architecture)) {
            return code <= device && code / 10 == device / 10;
        }
        let mut parts = self.target.split(':');
        self.target.strip_suffix('a').is_some_and(|it| number(it).is_some() && it == architecture)
            || parts.all(|part| architecture.split(':').any(|it| it == part))
    }

    pub fn cubin(&self) -> Vec<u8> {
        let number = self.target.trim_matches(|c: char| !c.is_ascii_digit());
        let scope = if self.target.ends_with('a') { ARCHITECTURE_SPECIFIC } else { 0 };
        self.elf(elf::EM_CUDA, number.parse::<u32>().unwrap_or(0) | scope, |object| {
            for kernel in &self.kernels {
                let (mut attributes, mut offset) = (Vec::new(), 0usize);
                for (ordinal, &size) in kernel.parameter_sizes.iter().enumerate() {
                    offset = offset.next_multiple_of(size);
                    let record = [0x000c_1704, 0, offset << 16 | ordinal, size << 18];
                    attributes.extend(record.map(|word| (word as u32).to_le_bytes()).concat());
                    offset += size;
                }
                let name = format!(".nv.info.{}", kernel.name);
                let section = add_section(object, &name, SectionKind::Other, attributes);
                object.add_symbol(Symbol {
                    name: kernel.name.into(),
                    value: 0,
                    size: 0,
                    kind: SymbolKind::Text,
                    scope: SymbolScope::Dynamic,
                    weak: false,
                    section,
                    flags: SymbolFlags::Elf {
                        st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
                        st_other: 0x10,
                    },
                });
            }
        })
    }

    pub fn code_object(&self) -> Vec<u8> {
        let map = |fields: Vec<(&str, Value)>| {
            Value::Map(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
        };
        let argument = |size: usize, kind: &str| {
            map(vec![(".size", size.into()), (".value_kind", kind.into())])
        };
        let kernels = self.kernels.iter().map(|kernel| {
            let explicit = kernel.parameter_sizes.iter().map(|&size| argument(size, "by_value"));
            let arguments = explicit.chain([argument(4, "hidden_block_count_x")]);
            map(vec![(".name", kernel.name.into()), (".args", arguments.collect())])
        });
        let target = format!("amdgcn-amd-amdhsa--{}", self.target);
        let fields = vec![("amdhsa.kernels", kernels.collect()), ("amdhsa.target", target.into())];
        let mut metadata = Vec::new();
        rmpv::encode::write_value(&mut metadata, &map(fields)).unwrap();
        let header = [7, metadata.len() as u32, 32].map(u32::to_le_bytes).concat();
        let mut note = [&header[..], b"AMDGPU\0\0", &metadata].concat();
        note.resize(note.len().next_multiple_of(4), 0);
        self.elf(elf::EM_AMDGPU, 0, |object| {
            add_section(object, ".note", SectionKind::Note, note);
        })
    }

    fn elf(&self, machine: u16, flags: u32, add_metadata: impl FnOnce(&mut Object<'_>)) -> Vec<u8> {
        // The writer knows neither machine, so its fields are set afterwards.
        let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let names: Vec<_> = self.kernels.iter().map(|kernel| kernel.name).collect();
        let description = format!("{} {} {}", self.target, self.lanes, names.join(" "));
        add_section(&mut object, DESCRIPTION, SectionKind::Other, description.into());
        add_metadata(&mut object);
        let mut image = object.write().unwrap();
        image[18..20].copy_from_slice(&machine.to_le_bytes());
        image[48..52].copy_from_slice(&flags.to_le_bytes());
        image
    }
}

fn add_section(
    object: &mut Object<'_>,
    name: &str,
    kind: SectionKind,
    data: Vec<u8>,
) -> SymbolSection {
    let section = object.add_section(Vec::new(), name.into(), kind);
    object.set_section_data(section, data, 4);
    SymbolSection::Section(section)
}
