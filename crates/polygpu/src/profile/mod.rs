//! Named ranges and marks, which show in NVIDIA's and AMD's profilers through NVTX and ROCTx.
//!
//! ```
//! use polygpu::profile;
//!
//! let stream = polygpu::Context::gpu_or_host()?.stream()?;
//! for layer in 0..2 {
//!     let _range = profile::range(format_args!("layer {layer}"));
//!     stream.zeros::<f32>(1024)?;
//! }
//! profile::mark("all layers are queued");
//! # Ok::<(), polygpu::Error>(())
//! ```
//!
//! They note the time on the calling thread, and a profiler assigns to a range the work that was
//! queued within it. Without a profiler each call is one branch, and its name is never formatted.
//! The first call looks for a profiler, and that decides for the rest of the process.
//!
//! # Finding a profiler
//!
//! | Interface | Cargo feature | Where polygpu looks |
//! |---|---|---|
//! | NVTX | `cuda` | The library that `NVTX_INJECTION64_PATH` names. NVIDIA's tools set it. |
//! | ROCTx | `rocm` | `POLYGPU_ROCTX_LIB` if that is set, and otherwise the process's global symbols, where `rocprofv3` preloads it. Then `librocprofiler-sdk-roctx.so.1` and `libroctx64.so.4`, but only if a tool has set `ROCP_TOOL_LIBRARIES`, `ROCP_TOOL_LIB` or `HSA_TOOLS_LIB`. |
//!
//! A logger may pass its lines on to `mark`. While it is told of a backend that is being loaded, a call
//! that needs that backend fails with `InvalidState`.

mod tools;

use std::ffi::CString;
use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::tools::Tool;
use crate::process;

/// Set once it is known that no tool listens.
static IS_ALONE: AtomicBool = AtomicBool::new(false);

#[inline]
fn tools() -> Option<&'static [Tool]> {
    if IS_ALONE.load(Relaxed) { None } else { find_tools() }
}

#[cold]
fn find_tools() -> Option<&'static [Tool]> {
    // A tool does not survive a fork, and shuts down at exit.
    let tools = process::is_live().then(tools::attached)??;
    IS_ALONE.store(tools.is_empty(), Relaxed);
    (!tools.is_empty()).then_some(tools)
}

/// Tools take C strings, so a zero within a name is spelled out.
fn text(name: &dyn Display) -> CString {
    CString::new(name.to_string().replace('\0', "\\0")).expect("it has no zero")
}

/// Whether a profiler receives ranges and marks.
#[inline]
pub fn is_attached() -> bool {
    tools().is_some()
}

/// Notes an instant.
#[inline]
pub fn mark(name: impl Display) {
    if let Some(tools) = tools() {
        let name = text(&name);
        tools.iter().for_each(|tool| tool.mark(&name));
    }
}

/// Starts a range of this thread, which ends when the result is dropped.
///
/// Ranges nest, and a drop ends the innermost. Across an `.await`, use [`detached_range`].
#[inline]
pub fn range(name: impl Display) -> Range {
    let tools = tools().inspect(|tools| {
        let name = text(&name);
        tools.iter().for_each(|tool| tool.push(&name));
    });
    Range { is_pushed: tools.is_some(), thread: PhantomData }
}

/// Starts a range that may overlap others and end on any thread, such as that of a request.
#[inline]
pub fn detached_range(name: impl Display) -> DetachedRange {
    let ids = tools().map(|tools| {
        let name = text(&name);
        tools.iter().map(|tool| tool.start(&name)).collect()
    });
    DetachedRange { ids }
}

/// From [`range`].
#[derive(Debug)]
#[must_use = "the range ends when this is dropped"]
pub struct Range {
    is_pushed: bool,
    thread: PhantomData<*const ()>,
}

impl Drop for Range {
    #[inline]
    fn drop(&mut self) {
        if self.is_pushed {
            tools().unwrap_or_default().iter().for_each(Tool::pop);
        }
    }
}

/// From [`detached_range`].
#[derive(Debug)]
#[must_use = "the range ends when this is dropped"]
pub struct DetachedRange {
    /// One for each tool.
    ids: Option<Vec<u64>>,
}

impl Drop for DetachedRange {
    #[inline]
    fn drop(&mut self) {
        if let Some(ids) = &self.ids {
            tools().unwrap_or_default().iter().zip(ids).for_each(|(tool, &id)| tool.stop(id));
        }
    }
}
