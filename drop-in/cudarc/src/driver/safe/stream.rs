//! Streams.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, ThreadId};

use polygpu::{Context, Priority, Stream, interop};
use polygpu_cudart::StreamHandle;

use super::graph::Branch;
use super::{CudaContext, Result};
use crate::driver::sys;
use crate::lock;

/// A queue of work on a device.
pub struct CudaStream {
    pub(super) inner: Stream,
    /// What polygpu's C++ launchers take.
    pub(super) handle: OnceLock<StreamHandle>,
    /// Whether `branch` may be set.
    pub(super) may_be_capturing: AtomicBool,
    pub(super) branch: Mutex<Option<Branch>>,
    pub(super) is_per_thread: bool,
    context: Arc<CudaContext>,
}

/// The streams that a context gives again and again.
pub(super) struct Streams {
    /// It is made ahead, since the calls that give these cannot fail.
    default: Stream,
    /// By their threads. The default one has none.
    given: Mutex<HashMap<Option<ThreadId>, Weak<CudaStream>>>,
}

impl Streams {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self { default: context.stream()?, given: Mutex::default() })
    }
}

impl CudaContext {
    /// The stream that all callers share. It is an ordinary one, which waits for no other.
    pub fn default_stream(self: &Arc<Self>) -> Arc<CudaStream> {
        self.shared_stream(None, || self.streams.default.clone())
    }

    /// The calling thread's own stream. It stays that same stream when it is passed to another thread.
    pub fn per_thread_stream(self: &Arc<Self>) -> Arc<CudaStream> {
        self.shared_stream(Some(thread::current().id()), || self.or_default(self.inner.stream()))
    }

    fn shared_stream(
        self: &Arc<Self>,
        owner: Option<ThreadId>,
        make: impl FnOnce() -> Stream,
    ) -> Arc<CudaStream> {
        let mut given = lock(&self.streams.given);
        given.get(&owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            let stream = self.wrap_stream(make(), owner.is_some());
            given.retain(|_, it| it.strong_count() > 0);
            given.insert(owner, Arc::downgrade(&stream));
            stream
        })
    }

    fn or_default(&self, stream: polygpu::Result<Stream>) -> Stream {
        self.or_record(stream).unwrap_or_else(|| self.streams.default.clone())
    }

    /// A new stream.
    pub fn new_stream(self: &Arc<Self>) -> Result<Arc<CudaStream>> {
        self.new_stream_with_priority(0)
    }

    /// A new stream, whose work goes first if `priority` is negative.
    pub fn new_stream_with_priority(self: &Arc<Self>, priority: i32) -> Result<Arc<CudaStream>> {
        let priority = if priority < 0 { Priority::High } else { Priority::Normal };
        Ok(self.wrap_stream(self.inner.stream_with_priority(priority)?, false))
    }

    /// Another library's stream. If it is refused, the next wait says so.
    ///
    /// # Safety
    /// It is a stream of this context, and outlives the result and that one's work.
    pub unsafe fn wrap_borrowed_stream(self: &Arc<Self>, handle: sys::CUstream) -> Arc<CudaStream> {
        // SAFETY: as the caller promises.
        let borrowed = unsafe { interop::borrow_stream(&self.inner, handle.cast(), ()) };
        self.wrap_stream(self.or_default(borrowed), false)
    }

    fn wrap_stream(self: &Arc<Self>, inner: Stream, is_per_thread: bool) -> Arc<CudaStream> {
        // The uses of plain addresses were not declared while there was one stream, so the second
        // must find those finished.
        if self.stream_count.fetch_add(1, Relaxed) == 1 {
            self.or_record(self.inner.synchronize());
        }
        let (handle, may_be_capturing, branch) = Default::default();
        Arc::new(CudaStream {
            inner,
            handle,
            may_be_capturing,
            branch,
            is_per_thread,
            context: self.clone(),
        })
    }
}

impl CudaStream {
    /// Where its work goes now: to the device, or into a graph.
    #[inline]
    pub(crate) fn queue(&self) -> Cow<'_, Stream> {
        let captured = self.with_branch(|branch| Stream::clone(&branch.capture));
        captured.map_or(Cow::Borrowed(&self.inner), Cow::Owned)
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// Waits for its work.
    pub fn synchronize(&self) -> Result<()> {
        self.queue().synchronize()?;
        self.context.check_err()
    }

    /// A new stream, whose work comes after what this one has queued.
    pub fn fork(&self) -> Result<Arc<Self>> {
        let stream = self.context.new_stream()?;
        stream.join(self).map(|()| stream)
    }

    /// Puts its later work behind what `other` has queued.
    pub fn join(&self, other: &CudaStream) -> Result<()> {
        self.wait(&other.record_event(None)?)
    }
}

impl PartialEq for CudaStream {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for CudaStream {}

impl fmt::Debug for CudaStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CudaStream").field(&self.inner).finish()
    }
}
