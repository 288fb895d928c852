//! The addresses of reservations, and the CPU's mappings that HIP leaves at them.

use crate::Spec;

const PAGE: usize = 4 << 10;

/// HIP's addresses are real ones that the kernel is far from choosing. CUDA's cannot be mapped.
pub(super) fn first(spec: &Spec) -> u64 {
    spec.by_vendor(1 << 56, 1 << 45)
}

/// The CPU's mapping of memory that HIP has unmapped. It is really there, on the last page of the
/// range, so the model notices if something else is put in its place.
pub(super) struct Leftover(*mut libc::c_void);

// SAFETY: it is only an address, which is never read through.
unsafe impl Send for Leftover {}

impl Leftover {
    pub fn new(start: u64, len: usize) -> Self {
        // SAFETY: it has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let last = ((start + len as u64 - 1) / page * page) as *mut libc::c_void;
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the page is in a reservation, and nothing else uses such addresses.
        unsafe {
            assert_eq!(libc::mmap(last, PAGE, libc::PROT_WRITE, flags, -1, 0), last);
            last.cast::<u8>().write_volatile(1);
            libc::mprotect(last, PAGE, libc::PROT_NONE);
        }
        Self(last)
    }

    /// A mapping that replaced it has no page in memory.
    pub fn is_there(&self) -> bool {
        let mut resident = 0;
        // SAFETY: it writes one byte for the one page.
        unsafe { libc::mincore(self.0, 1, &mut resident) == 0 && resident & 1 == 1 }
    }
}
