//! Reading the compiler's object files.

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};
use sha2::{Digest, Sha256};

use crate::format::host::{FMA_MARKER, abi, marker_symbol};
use crate::format::lanes::NARROWED;
use crate::job::CompileJob;
use crate::{Error, ErrorKind, Result, Unit};

const SECTION: &str = ".polygpu.instance";

/// C++ that points to each expression from a section of its own. That instantiates it, and
/// leaves a relocation which names its symbol.
pub(super) fn pointers_to(expressions: &[String]) -> String {
    let pointers = expressions.iter().enumerate().map(|(index, expression)| {
        format!(
            "#line 1 \"<instantiation>\"\n__attribute__((used, section(\"{SECTION}.{index}\"))) \
             static auto* const __polygpu_instance_{index} = {expression};\n"
        )
    });
    pointers.collect()
}

/// The symbol of expression number `index` of [`pointers_to`].
pub(super) fn instance(object: &[u8], index: usize) -> Option<String> {
    let file = object::File::parse(object).ok()?;
    let (_, pointer) = file.section_by_name(&format!("{SECTION}.{index}"))?.relocations().next()?;
    let RelocationTarget::Symbol(target) = pointer.target() else { return None };
    let mut symbol = file.symbol_by_index(target).ok()?;
    // What is local to the unit is given as a place in a section.
    if symbol.kind() == SymbolKind::Section {
        let place = (symbol.section(), pointer.addend() as u64);
        symbol = (file.symbols().filter(|symbol| symbol.size() > 0))
            .find(|symbol| (symbol.section(), symbol.address()) == place)?;
    }
    symbol.name().ok().map(String::from)
}

/// Starts the name of a symbol that stands for the text of a unit's scheduler. The units of one
/// module share its state, so all must have the same.
const SCHEDULER: &str = "__polygpu_scheduler_";

/// C++ that defines the symbols which tell how an object was compiled.
pub(super) fn markers(job: &CompileJob, scheduler: &[&str]) -> String {
    let define = |name: &str| format!("extern \"C\" {{ __attribute__((weak)) char {name}; }}\n");
    let mut text =
        format!("#if defined(__x86_64__) && defined(__FMA__)\n{}#endif\n", define(FMA_MARKER));
    if job.relocatable {
        text += &define(&marker_symbol(abi::VERSION, job.wave_size));
        text += &define(&format!("{SCHEDULER}{:x}", Sha256::digest(scheduler.concat())));
    }
    text
}

/// Fails unless the `units` can run in one block.
pub(super) fn require_alike(units: &[Unit]) -> Result<()> {
    // Of two that differ in their marker with that prefix, one that has it comes first.
    let differing = |prefix: &str| {
        let marker = |unit: &Unit| {
            let file = object::File::parse(unit.as_bytes()).ok()?;
            let mut names = file.symbols().filter_map(|symbol| symbol.name().ok());
            names.find(|name| name.starts_with(prefix)).map(String::from)
        };
        let (marked, own) = units.iter().find_map(|unit| Some((unit, marker(unit)?)))?;
        let other = units.iter().find(|unit| marker(unit).as_ref() != Some(&own))?;
        Some((marked.name(), other.name()))
    };
    if let Some((one, other)) = differing(SCHEDULER) {
        let message = format!("{one} and {other} were compiled by different releases of polygpu");
        return Err(Error::new(ErrorKind::Compile, message)
            .with_advice("rebuild all the units from source with this release"));
    }
    if let Some((narrow, wide)) = differing(NARROWED) {
        let message = format!("{narrow} has warps of 32 lanes, and {wide} of 64");
        return Err(Error::new(ErrorKind::Compile, message)
            .with_advice("compile all the units in one dialect"));
    }
    Ok(())
}
