//! Filling with wide elements by a kernel, which only writes. Copies have to read as much again.
//!
//! The target is taken as rows of aligned vectors, each row a whole number of elements long. One row
//! is uploaded, and the kernel repeats it.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::alloc::Deferred;
use crate::backend::{
    Address, Attributes, DriverContext, FunctionHandle, LaunchShape, MemoryKind, StreamHandle,
};
use crate::memory::Region;
use crate::order::OnDrop;
use crate::runtime::{Context, Service};
use crate::{JitOptions, Result};

const VECTOR_BYTES: usize = 16;
const THREADS: usize = 256;
/// In vectors.
const MAX_WIDTH: usize = 4096;
/// A thread reads its vector once, and writes it to at least this many rows.
const MIN_ROWS_PER_BLOCK: usize = 4;
const MAX_GRID_HEIGHT: usize = 65_535;
/// A smaller fill is one copy, or a few. This is also more than two rows.
const MIN_BYTES: usize = 256 << 10;
/// The driver may take 70 ms to assemble the kernel, so it is loaded only once this much has been filled.
const LOADING_BYTES: usize = 256 << 20;

#[derive(Default)]
struct FillKernel {
    /// `None` in it if the driver has refused it.
    loaded: OnceLock<Option<Loaded>>,
    /// What has been filled since the last attempt to load it.
    filled_bytes: AtomicUsize,
}

struct Loaded {
    function: FunctionHandle,
    _module: Deferred<Box<dyn Send + Sync>>,
}

impl Service for FillKernel {}

fn load(context: &Context, image: &[u8]) -> Result<Loaded> {
    let native = context.native();
    // SAFETY: the image is the backend's own.
    let (module, _) = native.call(|it| unsafe { it.load_module(image, &JitOptions::new()) })?;
    // SAFETY: it is dropped with the context, after all work, or else has never been used.
    let unload = OnDrop::new(native, move |driver| unsafe { driver.unload_module(module) });
    // SAFETY: the module is live.
    let (function, _) = native.call(|driver| unsafe { driver.function(module, "repeat_row") })?;
    let module = context.allocator().upstream.defer((MemoryKind::Device, 0), Box::new(unload) as _);
    Ok(Loaded { function, _module: module })
}

/// The kernel, for a fill of `bytes`. Loading waits for all running kernels, so it is done only while
/// there are none.
fn function(context: &Context, bytes: usize) -> Option<FunctionHandle> {
    let image = context.native().call(|driver| Ok(driver.repeat_row_image())).ok()??;
    let kernel = context.services().get::<FillKernel>();
    let FillKernel { loaded, filled_bytes } = &*kernel;
    if loaded.get().is_none() && filled_bytes.fetch_add(bytes, Relaxed) + bytes >= LOADING_BYTES {
        filled_bytes.store(0, Relaxed);
        if let Some(outcome) = context.streams().while_idle(|| load(context, image)) {
            let warn =
                |error: &_| log::warn!("wide fills are made of copies, which is slower: {error}");
            // Should another thread have loaded it too, this one is retired.
            let _ = loaded.set(outcome.inspect_err(warn).ok());
        }
    }
    Some(loaded.get()?.as_ref()?.function)
}

/// One launch, which repeats the first row of a fill.
pub(super) struct RepeatRow {
    function: FunctionHandle,
    /// The bytes before the first aligned vector.
    head: usize,
    /// The vectors in the target, and in a row.
    count: usize,
    width: usize,
}

impl RepeatRow {
    /// `None` if copies have to do.
    pub fn plan(context: &Context, target: Region<'_>, element_bytes: usize) -> Option<Self> {
        // The fewest vectors that are a whole number of elements.
        let period = element_bytes >> element_bytes.trailing_zeros().min(VECTOR_BYTES.ilog2());
        if target.bytes < MIN_BYTES || period > MAX_WIDTH {
            return None;
        }
        // Whole blocks of threads if that can be, and otherwise as many as there is room for.
        let mut widths = (period..=MAX_WIDTH).step_by(period);
        let width = widths.find(|it| it % THREADS == 0).unwrap_or(MAX_WIDTH / period * period);
        let head = target.address.wrapping_neg() as usize % VECTOR_BYTES;
        let count = (target.bytes - head) / VECTOR_BYTES;
        Some(Self { function: function(context, target.bytes)?, head, count, width })
    }

    /// How much of the target has to be filled first. That is up to the end of its first row.
    pub fn seed_bytes(&self) -> usize {
        self.head + self.width * VECTOR_BYTES
    }

    /// Queues the kernel, and a copy for the bytes after the last vector.
    ///
    /// # Safety
    /// The stream is live, and `target` is the one of the plan, and is tracked.
    pub unsafe fn enqueue(
        &self,
        driver: &dyn DriverContext,
        stream: StreamHandle,
        target: Region<'_>,
    ) -> Result<()> {
        let &Self { function, head, count, width } = self;
        let rows = count.div_ceil(width) - 1;
        let rows_per_block = rows.div_ceil(MAX_GRID_HEIGHT).max(MIN_ROWS_PER_BLOCK);
        let shape = LaunchShape {
            grid: [width.div_ceil(THREADS), rows.div_ceil(rows_per_block), 1].map(|it| it as u32),
            block: [THREADS as u32, 1, 1],
            shared_bytes: 0,
            attributes: Attributes::default(),
        };
        let wide = [target.address + head as Address, count as u64];
        let narrow = [width as u32, rows_per_block as u32];
        let ([a, b], [c, d]) = (wide.each_ref().map(argument), narrow.each_ref().map(argument));
        // SAFETY: the kernel takes these arguments, and stays within `count` vectors of the target.
        unsafe { driver.launch(stream, function, &shape, &[a, b, c, d]) }?;

        let (start, end) = (target.place(), head + count * VECTOR_BYTES);
        let twin = head + count % width * VECTOR_BYTES;
        match target.bytes - end {
            0 => Ok(()),
            // SAFETY: the same bytes of an element are at `twin`, in the first row.
            tail => unsafe { driver.copy(stream, start.offset(end), start.offset(twin), tail) },
        }
    }
}

fn argument<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}
