//! Putting a finding into words.

use std::ffi::CStr;

use super::{Plan, lines};
use crate::backend::LaunchShape;
use crate::backend::host::abi::MAX_SHARED_BYTES;
use crate::backend::host::fault::triple;
use crate::backend::host::image::check::{Finding, Kind};
use crate::{Error, ErrorKind};

/// An address that is further than this from all known memory is not put down to any of it.
const NEARBY_BYTES: usize = 16 << 20;

/// No other buffer is this close to one in checked mode.
const ADJACENT_BYTES: usize = 256;

/// A finding, and what else explains it.
pub(super) struct Scene {
    pub finding: Finding,
    /// Its address, on the thread that ran the block.
    pub dynamic_shared: usize,
    pub shape: LaunchShape,
}

/// Memory that an address can be given as an offset in.
struct Landmark {
    name: String,
    start: usize,
    /// `None` for a pointer that came without its buffer.
    bytes: Option<usize>,
    is_read_only: bool,
}

impl Landmark {
    fn distance(&self, address: usize) -> usize {
        let last = self.start.saturating_add(self.bytes.unwrap_or(0).saturating_sub(1));
        self.start.saturating_sub(address).max(address.saturating_sub(last))
    }
}

impl Scene {
    /// # Safety
    ///
    /// The plan's image is still loaded.
    pub unsafe fn explain(&self, plan: &Plan) -> Error {
        let Finding { kind, block, thread, bytes, .. } = self.finding;
        // An unsigned index of -1 lands 2³² elements on.
        let (address, wrap) =
            (self.finding.address, bytes.wrapping_mul(1 << 16).wrapping_mul(1 << 16));
        let near = self.landmark(plan, address);
        let near = near.or_else(|| self.landmark(plan, address.wrapping_sub(wrap)));
        let place = self.place(near.as_ref());
        let [width, height, _] = self.shape.block;
        let rank = self.finding.other_rank;
        let other = triple([rank % width, rank / width % height, rank / width / height]);
        let (what, advice) = match kind {
            Kind::Read => self.stray("read", near.as_ref()),
            Kind::Write => self.stray("write", near.as_ref()),
            Kind::Misaligned => {
                (format!("misaligned access {place}: the type needs a multiple of {bytes}"), None)
            }
            Kind::ReadAfterWrite => (
                format!("missing barrier: it read {place}, which thread {other} had written"),
                None,
            ),
            Kind::WriteAfterRead => {
                (format!("missing barrier: it wrote {place}, which thread {other} had read"), None)
            }
            Kind::Stated | Kind::None => {
                let text = std::ptr::with_exposed_provenance(self.finding.statement);
                // SAFETY: a stated finding points to a string constant of the image.
                (unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned(), None)
            }
        };
        // The call is the instruction before the one that it returns to.
        let call = self.finding.return_address.checked_sub(plan.image.base + 1);
        let line = call.and_then(|offset| lines::source_line(&plan.image.bytes, offset));
        // An assertion states its own line.
        let line = line.filter(|line| !what.contains(line)).map(|line| format!(", at {line}"));
        let seed = plan.seed();
        let message = format!(
            "kernel `{}`, block {}, thread {}{}: {what} (seed {seed})",
            plan.kernel,
            triple(block),
            triple(thread),
            line.unwrap_or_default(),
        );
        let replay = format!("POLYGPU_HOST_SHUFFLE={seed} or `HostOptions::seed` replays the run");
        let advice = advice.map_or(replay.clone(), |advice| format!("{advice}; {replay}"));
        Error::new(ErrorKind::DeviceFault, message).with_advice(advice)
    }

    /// What is wrong with a read or a write that was refused, and what to do about it.
    fn stray(&self, access: &str, near: Option<&Landmark>) -> (String, Option<&'static str>) {
        let Finding { address, bytes, .. } = self.finding;
        let what = format!("{access} of {bytes} bytes {}", self.place(near));
        let declare = Some("declare a buffer that is no argument with `Indirect`");
        match near {
            Some(near @ &Landmark { start, bytes: Some(len), is_read_only, .. }) => {
                let is_within =
                    address.checked_sub(start).is_some_and(|at| at.saturating_add(bytes) <= len);
                let outside = format!("{what}, which has {len} bytes");
                if is_within && is_read_only {
                    let advice = "pass it as `InOut`, or declare it with `writes`";
                    (format!("{what}, which the launch declared as read only"), Some(advice))
                } else if near.distance(address) <= ADJACENT_BYTES {
                    (format!("out of bounds: {outside}"), None)
                } else {
                    (format!("out of bounds, or in an undeclared buffer: {outside}"), declare)
                }
            }
            Some(Landmark { start: 0, .. }) => (format!("{what}, which is null"), None),
            Some(_) => (format!("{what}, whose buffer the launch did not declare"), declare),
            None => (format!("{what}, which the launch did not declare"), declare),
        }
    }

    fn place(&self, near: Option<&Landmark>) -> String {
        let address = self.finding.address;
        match near {
            Some(near) => {
                format!("at offset {} of {}", address.wrapping_sub(near.start) as isize, near.name)
            }
            None => format!("at the address {address:#x}"),
        }
    }

    /// The known memory that `address` most likely came from.
    fn landmark(&self, plan: &Plan, address: usize) -> Option<Landmark> {
        let sized = |name: &str, start, bytes| Landmark {
            name: name.into(),
            start,
            bytes: Some(bytes),
            is_read_only: false,
        };
        let buffers = plan.declared.iter().map(|memory| {
            let name = memory.argument.map(|index| format!("argument {index}"));
            let name = name.as_deref().unwrap_or("a buffer that `Indirect` declared");
            let is_read_only = !memory.is_writable;
            Landmark { is_read_only, ..sized(name, memory.address as usize, memory.bytes) }
        });
        let pointers = plan.bare_pointers.iter().map(|&(index, start)| Landmark {
            bytes: None,
            ..sized(&format!("argument {index}"), start, 0)
        });
        let layout = &plan.image.layout;
        let variables = layout.variables.iter().filter(|it| it.is_shared).map(|variable| {
            let start = self.finding.thread_index.wrapping_add_signed(variable.offset);
            sized("a __shared__ variable", start, variable.bytes)
        });
        let globals = (layout.globals.iter()).map(|range| {
            sized("a __device__ variable", plan.image.base + range.start, range.len())
        });
        let dynamic =
            sized("dynamic shared memory", self.dynamic_shared, self.shape.shared_bytes as usize);

        // Small variables lie among much else, and answer only for their close surroundings.
        let small = (variables.chain(globals).chain([dynamic]))
            .filter(|it| it.distance(address) <= MAX_SHARED_BYTES);
        let large = buffers.chain(pointers).filter(|it| it.distance(address) <= NEARBY_BYTES);
        // Running past an end is far more common than starting before a beginning.
        let likelihood =
            |it: &Landmark| it.distance(address) * if address < it.start { 16 } else { 1 };
        large.chain(small).min_by_key(likelihood)
    }
}
