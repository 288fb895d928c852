//! Calling a stand-in directly, as another library in the process would.

use anyhow::Result;
use polygpu_standin::{Spec, Standin};
use polygpu_sys::search::Library;

pub struct Raw {
    library: Library,
    pub spec: Spec,
}

impl Raw {
    pub fn open(standin: &Standin) -> Result<Self> {
        // SAFETY: the test has just made the file.
        Ok(Self { library: unsafe { Library::open_file(standin.path()) }?, spec: standin.spec() })
    }

    /// Calls this vendor's one of `symbols`, and gives its status. Omitted arguments are 0.
    ///
    /// # Safety
    /// Each host address among the arguments is valid for what the call does with it.
    pub unsafe fn call(&self, [cuda, hip]: [&str; 2], arguments: &[u64]) -> i32 {
        type Forward = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> i32;
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // SAFETY: every symbol of a stand-in takes words like this.
        let function = unsafe { self.library.function::<Forward>(self.spec.by_vendor(cuda, hip)) };
        function.expect("it is exported")(a, b, c, d, e, f, g, h, i, j, k)
    }

    /// A call that has to succeed, and whose first parameter is its output.
    ///
    /// # Safety
    /// As for [`call`](Self::call).
    pub unsafe fn get(&self, symbols: [&str; 2], arguments: &[u64]) -> u64 {
        let mut output = 0u64;
        // SAFETY: the output is a local, and the caller owes the rest.
        let status =
            unsafe { self.call(symbols, &[&[&raw mut output as u64], arguments].concat()) };
        assert_eq!(status, 0, "{symbols:?}");
        output
    }

    /// The thread's context or device.
    pub fn current(&self) -> u64 {
        // SAFETY: there is only the output.
        unsafe { self.get(["cuCtxGetCurrent", "hipGetDevice"], &[]) }
    }

    /// Runs `action` with `device` current, and on CUDA with its primary context retained.
    pub fn on_device<T>(&self, device: u64, action: impl FnOnce() -> T) -> T {
        let is_cuda = self.spec.by_vendor(true, false);
        // SAFETY: the only address is an output of `get`.
        unsafe {
            assert_eq!(self.call(["cuInit", "hipInit"], &[0]), 0);
            let previous = self.current();
            let target = if is_cuda {
                self.get(["cuDevicePrimaryCtxRetain", ""], &[device])
            } else {
                device
            };
            let set = |to| assert_eq!(self.call(["cuCtxSetCurrent", "hipSetDevice"], &[to]), 0);
            set(target);
            let outcome = action();
            set(previous);
            if is_cuda {
                assert_eq!(self.call(["cuDevicePrimaryCtxRelease_v2", ""], &[device]), 0);
            }
            outcome
        }
    }
}
