//! Putting a finding into words.

use std::ffi::CStr;

use super::{Plan, lines};
use crate::backend::LaunchShape;
use crate::backend::host::abi::MAX_SHARED_BYTES;
use crate::backend::host::fault::triple;
use crate::backend::host::image::check::{Finding, Kind, Use};
use crate::{Error, ErrorKind};

/// An address that is further than this from all known memory is not put down to any of it.
const NEARBY_BYTES: usize = 16 << 20;

/// No other buffer is this close to one in checked mode.
const ADJACENT_BYTES: usize = 256;

/// A finding, and what else explains it.
pub(super) struct Scene {
    pub finding: Finding,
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

/// # Safety
///
/// A C string is at `address`.
unsafe fn text_at(address: usize) -> String {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(address)) }.to_string_lossy().into()
}

/// The thread or the block that has the `linear` index.
fn index_in([width, height, _]: [u32; 3], linear: u64) -> [u32; 3] {
    let (width, height) = (u64::from(width), u64::from(height));
    [linear % width, linear / width % height, linear / width / height].map(|it| it as u32)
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
        // SAFETY: as the caller promises.
        let near = unsafe { self.local() }.or_else(|| self.landmark(plan, address));
        let near = near.or_else(|| self.landmark(plan, address.wrapping_sub(wrap)));
        let place = self.place(near.as_ref());
        let (what, advice) = match kind {
            Kind::Read => self.stray("read", near.as_ref()),
            Kind::Write => self.stray("write", near.as_ref()),
            Kind::Misaligned => {
                (format!("misaligned access {place}: the type needs a multiple of {bytes}"), None)
            }
            Kind::Overrun => {
                let what = match near
                    .and_then(|it| it.bytes)
                    .filter(|_| self.finding.local.name != 0)
                {
                    Some(len) => format!("out of bounds: an access {place}, which has {len} bytes"),
                    None => "out of bounds: an access is outside the array that it indexes".into(),
                };
                (what, None)
            }
            Kind::Unwritten => {
                let what = format!("it read {bytes} bytes {place}, which nothing has written");
                (format!("uninitialised memory: {what}"), None)
            }
            Kind::Race => self.race(&place),
            // SAFETY: a stated finding points to a string constant of the image.
            Kind::Stated | Kind::None => (unsafe { text_at(self.finding.statement) }, None),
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

    /// What the two threads of a race did, and what would put them in order.
    fn race(&self, place: &str) -> (String, Option<&'static str>) {
        let Finding { block, other_rank, other_block, own_use, other_use, .. } = self.finding;
        let other = triple(index_in(self.shape.block, other_rank.into()));
        let other_block = index_in(self.shape.grid, other_block);
        let verbs = |used| match used {
            Use::Read | Use::VolatileRead => ("read", "read"),
            Use::Exchange | Use::Accumulate => ("made an atomic", "changed with an atomic"),
            _ => ("wrote", "written"),
        };
        let ((own, _), (_, theirs)) = (verbs(own_use), verbs(other_use));
        let is_volatile = |used| matches!(used, Use::VolatileRead | Use::VolatileWrite);
        let (what, other, advice) = if other_block != block {
            let advice = "blocks are in order only through a __threadfence() and then an atomic or \
                          a volatile flag";
            (
                "data race between blocks",
                format!("{other} of block {}", triple(other_block)),
                advice,
            )
        } else if is_volatile(own_use) && is_volatile(other_use) {
            let advice = "volatile puts no threads in order: add __syncwarp() or __syncthreads()";
            ("data race, or missing barrier", other, advice)
        } else {
            let advice = "put __syncthreads() or __syncwarp() between the two, or use atomics";
            ("data race, or missing barrier", other, advice)
        };
        (format!("{what}: it {own} {place}, which thread {other} had {theirs}"), Some(advice))
    }

    /// The thread's own variable that the finding is about.
    ///
    /// # Safety
    ///
    /// The image is still loaded.
    unsafe fn local(&self) -> Option<Landmark> {
        let local = Some(self.finding.local).filter(|it| it.name != 0)?;
        // SAFETY: the name is a string constant of the image.
        let name = format!("a local variable (`{}`)", unsafe { text_at(local.name) });
        Some(Landmark { name, start: local.start, bytes: Some(local.bytes), is_read_only: false })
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
        let shared = layout.variables.iter().zip(&layout.names).filter(|(it, _)| it.is_shared);
        let variables = shared.map(|(variable, name)| {
            let start = self.finding.thread_index.wrapping_add_signed(variable.offset);
            sized(&format!("a __shared__ variable (`{name}`)"), start, variable.bytes)
        });
        let globals = layout.globals.iter().map(|(range, name)| {
            let start = plan.image.base + range.start;
            sized(&format!("a __device__ variable (`{name}`)"), start, range.len())
        });
        let dynamic_bytes = self.shape.shared_bytes as usize;
        let dynamic = sized("dynamic shared memory", self.finding.dynamic_shared, dynamic_bytes);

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
