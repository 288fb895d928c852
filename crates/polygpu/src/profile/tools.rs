//! Finding the profilers that listen to this process.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

/// The five functions that NVTX and ROCTx have in common. A tool may leave any out.
#[cfg_attr(
    not(any(feature = "cuda", feature = "rocm")),
    allow(dead_code, reason = "none is found")
)]
pub(super) struct Tool {
    mark: Option<unsafe extern "C" fn(*const c_char)>,
    push: Option<unsafe extern "C" fn(*const c_char) -> c_int>,
    pop: Option<unsafe extern "C" fn() -> c_int>,
    start: Option<unsafe extern "C" fn(*const c_char) -> u64>,
    stop: Option<unsafe extern "C" fn(u64)>,
}

impl Tool {
    pub fn mark(&self, name: &CStr) {
        if let Some(mark) = self.mark {
            // SAFETY: the library stays open, and only reads the name during the call.
            unsafe { mark(name.as_ptr()) };
        }
    }

    pub fn push(&self, name: &CStr) {
        // SAFETY: as for `mark`.
        self.push.map(|push| unsafe { push(name.as_ptr()) });
    }

    pub fn pop(&self) {
        // SAFETY: the library stays open.
        self.pop.map(|pop| unsafe { pop() });
    }

    pub fn start(&self, name: &CStr) -> u64 {
        // SAFETY: as for `mark`.
        self.start.map_or(0, |start| unsafe { start(name.as_ptr()) })
    }

    pub fn stop(&self, id: u64) {
        if let Some(stop) = self.stop {
            // SAFETY: the library stays open, and gave this id.
            unsafe { stop(id) };
        }
    }
}

/// `None` while this thread is looking for them.
pub(super) fn attached() -> Option<&'static [Tool]> {
    static FOUND: OnceLock<Vec<Tool>> = OnceLock::new();
    let finders: &[fn() -> Option<Tool>] = &[
        #[cfg(feature = "cuda")]
        nvtx,
        #[cfg(all(feature = "rocm", unix))]
        roctx,
    ];
    let found = crate::sync::get_or_init(&FOUND, || {
        // A tool's exit handlers must run after ours.
        finders.iter().filter_map(|find| find()).inspect(|_| crate::process::watch()).collect()
    });
    found.map(Vec::as_slice)
}

#[cfg(feature = "cuda")]
fn nvtx() -> Option<Tool> {
    use polygpu_sys::nvtx::{VARIABLE, attach};
    use polygpu_sys::search::Library;

    let path = crate::env::Variable::foreign(VARIABLE).path()?;
    let found = |what: &dyn std::fmt::Display| format!("{VARIABLE}={}: {what}", path.display());
    // SAFETY: the user has named this library, to be loaded by every program that has ranges.
    let opened = unsafe { Library::open_file(&path) };
    let library = opened.inspect_err(|error| log::warn!("{}", found(error))).ok()?;
    // SAFETY: this runs once, and the library is never closed.
    let Some(functions) = (unsafe { attach(Box::leak(Box::new(library))) }) else {
        log::warn!("{}", found(&"it is no NVTX tool, or has declined"));
        return None;
    };
    log::info!("{}", found(&"ranges go to this tool"));
    Some(Tool {
        mark: functions.nvtxMarkA,
        push: functions.nvtxRangePushA,
        pop: functions.nvtxRangePop,
        start: functions.nvtxRangeStartA,
        stop: functions.nvtxRangeEnd,
    })
}

#[cfg(all(feature = "rocm", unix))]
fn roctx() -> Option<Tool> {
    use polygpu_sys::roctx::{Functions, LIBRARY};
    use polygpu_sys::search::Library;

    use crate::backend::{Search, require_symbols};

    /// AMD's profilers set one of these. Without one, ROCTx would only format names for nobody.
    const SIGNS_OF_A_TOOL: [&str; 3] = ["ROCP_TOOL_LIBRARIES", "ROCP_TOOL_LIB", "HSA_TOOLS_LIB"];

    let adopt = |library: &Library, _: &mut _| {
        let functions = Functions::load(library);
        require_symbols(functions.missing())?;
        log::info!("ranges go to ROCTx in {}", library.path().display());
        Ok(functions)
    };
    let is_forced = LIBRARY.forced().is_some();
    // `rocprofv3` preloads its own copy, and listens to no other.
    let preloaded = (!is_forced).then(|| adopt(&Library::this_process(), &mut None).ok()).flatten();
    let functions = preloaded.or_else(|| {
        let is_set = |name| crate::env::Variable::foreign(name).get().is_some();
        (is_forced || SIGNS_OF_A_TOOL.into_iter().any(is_set)).then_some(())?;
        let install = "install ROCm's `rocprofiler-sdk-roctx` package";
        let found =
            Search { wanted: &LIBRARY, title: "ROCTx", companion: None, install }.tool(adopt);
        Some(found.inspect_err(|error| log::warn!("{}", error.summary())).ok()?.0)
    })?;
    Some(Tool {
        mark: functions.roctxMarkA,
        push: functions.roctxRangePushA,
        pop: functions.roctxRangePop,
        start: functions.roctxRangeStartA,
        stop: functions.roctxRangeStop,
    })
}
