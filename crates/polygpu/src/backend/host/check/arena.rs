//! Memory for the checker's records of one launch.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Mutex;

use crate::backend::host::image::check::CHUNK_SHADOW_BYTES;
use crate::sync::lock;

/// The system takes far longer to give a new page than the checker takes to fill it, so this much
/// shadow is kept for later launches.
const MAX_SPARE_BYTES: usize = 64 << 20;

static SPARE_CHUNKS: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());

/// From `calloc`, which leaves the pages of a large one untouched.
struct Allocation {
    start: NonNull<c_void>,
    bytes: usize,
}

// SAFETY: it owns its memory, which belongs to no thread.
unsafe impl Send for Allocation {}

impl Allocation {
    fn zeroed(bytes: usize) -> Option<Self> {
        let spare = (bytes == CHUNK_SHADOW_BYTES).then(|| lock(&SPARE_CHUNKS).pop()).flatten();
        if let Some(spare) = spare {
            // SAFETY: it is that long, and nothing else uses it.
            unsafe { spare.start.cast::<u8>().write_bytes(0, bytes) };
            return Some(spare);
        }
        // SAFETY: `calloc` takes any size.
        NonNull::new(unsafe { libc::calloc(1, bytes) }).map(|start| Self { start, bytes })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it came from `calloc`, and its launch has ended.
        unsafe { libc::free(self.start.as_ptr()) };
    }
}

#[derive(Default)]
pub(super) struct Arena(Mutex<Vec<Allocation>>);

impl Arena {
    /// Zeros that last as long as the arena, or null.
    pub fn take(&self, bytes: usize) -> *mut c_void {
        let Some(allocation) = Allocation::zeroed(bytes) else { return std::ptr::null_mut() };
        let start = allocation.start.as_ptr();
        lock(&self.0).push(allocation);
        start
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        let (mut own, mut spare) = (lock(&self.0), lock(&SPARE_CHUNKS));
        let room = MAX_SPARE_BYTES / CHUNK_SHADOW_BYTES - spare.len();
        spare.extend(own.drain(..).filter(|it| it.bytes == CHUNK_SHADOW_BYTES).take(room));
    }
}

/// [`Arena::take`], for the checker.
///
/// # Safety
///
/// `arena` points to a live [`Arena`].
pub(super) unsafe extern "C" fn take(arena: *const c_void, bytes: usize) -> *mut c_void {
    // SAFETY: as the caller promises.
    unsafe { &*arena.cast::<Arena>() }.take(bytes)
}
