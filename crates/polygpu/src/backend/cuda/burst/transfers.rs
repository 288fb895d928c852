//! Fills, small copies and small uploads as launches, so that they do not end a burst.
//!
//! A chain's nodes are all kernels, since a node can never change its type. A larger transfer takes
//! the device longer than a call takes the host, and loses little by ending the burst.

use bytemuck::bytes_of;
use polygpu_sys::cuda::*;

use super::launch::Launch;
use super::{caller, system};
use crate::Result;
use crate::backend::cuda::context::Context;
use crate::backend::cuda::device;
use crate::backend::vendor::{release, within};
use crate::backend::{
    Address, Attributes, FunctionHandle, LaunchShape, Pattern, Place, StreamHandle,
};

const PTX: &str = concat!(include_str!("transfers.ptx"), "\0");
const BLOCK: u32 = 256;

/// A fill or a copy within the device has a thread for each element, of up to 16 bytes.
const MOST_ELEMENTS: usize = 1 << 18;
/// The same, for a copy to or from pinned memory.
const MOST_PINNED_ELEMENTS: usize = 1 << 10;
/// The size of `polygpu_upload`'s array.
const PIECE_BYTES: usize = 1 << 10;
const MOST_UPLOAD_BYTES: usize = 4 * PIECE_BYTES;

/// The kernels of `transfers.ptx`.
pub(super) struct Transfers {
    fill: FunctionHandle,
    copy: FunctionHandle,
    upload: FunctionHandle,
    /// Kernels reach all pinned memory at the host's own addresses.
    reaches_pinned: bool,
    _module: Module,
}

struct Module(Context, CUmodule);

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the streams and the chains are gone, so nothing uses it.
        let _ = unsafe { release!(self.0, cuModuleUnload(self.1)) };
    }
}

impl Transfers {
    /// `context` outlives the result.
    pub fn load(context: &Context) -> Result<Self> {
        let (image, none) = (PTX.as_ptr().cast(), std::ptr::null_mut());
        // SAFETY: the text is terminated, and there are no options.
        let module =
            unsafe { within!(context, get!(cuModuleLoadDataEx(image, 0, none, none.cast()))) };
        let module = Module(context.alias(), module?);
        let function = |name: &std::ffi::CStr| {
            // SAFETY: the module is live.
            unsafe { within!(context, get!(cuModuleGetFunction(module.1, name.as_ptr()))) }
                .map(|function: CUfunction| FunctionHandle(function.0))
        };
        let same_address = CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
        Ok(Self {
            fill: function(c"polygpu_fill")?,
            copy: function(c"polygpu_copy")?,
            upload: function(c"polygpu_upload")?,
            reaches_pinned: device::attribute(context.api, context.device, same_address)? != 0,
            _module: module,
        })
    }

    /// A launch that does nothing.
    pub fn idle(&self) -> Launch {
        self.filling(0, 0, Elements { count: 0, width: 1 })
    }

    fn filling(&self, target: Address, word: u32, Elements { count, width }: Elements) -> Launch {
        let arguments = [bytes_of(&target), bytes_of(&word), bytes_of(&count), bytes_of(&width)];
        Launch::new(self.fill, &covering(count), arguments)
    }
}

fn covering(threads: u32) -> LaunchShape {
    let (grid, block) = ([threads.div_ceil(BLOCK).max(1), 1, 1], [BLOCK, 1, 1]);
    LaunchShape { grid, block, shared_bytes: 0, attributes: Attributes::default() }
}

#[derive(Clone, Copy)]
struct Elements {
    count: u32,
    width: u32,
}

impl Elements {
    /// The widest that `bytes` can be cut into at these addresses, unless they are more than `most`.
    fn of(bytes: usize, addresses: [Address; 2], most: usize) -> Option<Self> {
        let bits = addresses[0] | addresses[1] | bytes as u64;
        let width = [16, 4, 2, 1].into_iter().find(|&width| bits.is_multiple_of(width))? as usize;
        (bytes / width <= most).then(|| Self { count: (bytes / width) as u32, width: width as u32 })
    }
}

/// Each says whether it has deferred the transfer. None starts a burst.
impl Context {
    /// Runs `defer` if the calling thread is in a burst. It gets a function that defers a launch.
    fn join_burst(
        &self,
        stream: StreamHandle,
        defer: impl FnOnce(&Transfers, &dyn Fn(&dyn Fn() -> Launch) -> bool) -> Option<bool>,
    ) -> bool {
        let Some(bursts) = &self.bursts else { return false };
        let Some(Some(transfers)) = bursts.transfers.get() else { return false };
        let now = system::now();
        caller::is_in_burst(now)
            && defer(transfers, &|launch| bursts.defer(stream, now, launch)) == Some(true)
    }

    pub(in crate::backend::cuda) fn defer_fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> bool {
        self.join_burst(stream, |transfers, defer| {
            let (word, width) = match pattern {
                Pattern::U8(value) => (u32::from(value) * 0x0101_0101, 1),
                Pattern::U16(value) => (u32::from(value) * 0x0001_0001, 2),
                Pattern::U32(value) => (value, 4),
            };
            let elements = Elements::of(count * width, [target; 2], MOST_ELEMENTS)?;
            Some(defer(&|| transfers.filling(target, word, elements)))
        })
    }

    pub(in crate::backend::cuda) fn defer_copy(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        bytes: usize,
    ) -> bool {
        self.join_burst(stream, |transfers, defer| {
            let most = match (target, source) {
                (Place::Device(_), Place::Device(_)) => MOST_ELEMENTS,
                _ => transfers.reaches_pinned.then_some(MOST_PINNED_ELEMENTS)?,
            };
            let (to, from) = (target.address(), source.address());
            let Elements { count, width } = Elements::of(bytes, [to, from], most)?;
            let arguments = [bytes_of(&to), bytes_of(&from), bytes_of(&count), bytes_of(&width)];
            Some(defer(&|| Launch::new(transfers.copy, &covering(count), arguments)))
        })
    }

    /// If it gives up halfway, the plain upload writes the same bytes again.
    pub(in crate::backend::cuda) fn defer_upload(
        &self,
        stream: StreamHandle,
        target: Address,
        source: &[u8],
    ) -> bool {
        self.join_burst(stream, |transfers, defer| {
            let piece = |(bytes, to): (&[u8], Address)| {
                defer(&|| {
                    let (count, mut padded) = (bytes.len() as u32, [0; PIECE_BYTES]);
                    padded[..bytes.len()].copy_from_slice(bytes);
                    let arguments = [bytes_of(&to), bytes_of(&count), &padded];
                    Launch::new(transfers.upload, &covering(count), arguments)
                })
            };
            let mut pieces = source.chunks(PIECE_BYTES).zip((target..).step_by(PIECE_BYTES));
            (source.len() <= MOST_UPLOAD_BYTES).then(|| pieces.all(piece))
        })
    }
}
