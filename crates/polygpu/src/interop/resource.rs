//! Objects of other libraries that queued work and graphs use.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::alloc::Upstream;
use crate::backend::MemoryKind;
use crate::kernel::Argument;
use crate::memory::{ResourceHold, Token, WeakToken};
use crate::order::{Fallible, Native, Pending, StreamSet};
use crate::runtime::{Captures, Context};
use crate::{Error, Result, process};

/// Stands for an object of another library, such as a cuBLAS handle. Clones share it.
///
/// Work declares it like a buffer. The object then lives until that work has finished, and for as
/// long as a graph holds that work, in whichever order they are all dropped.
///
/// ```
/// use polygpu::interop::{self, Resource};
///
/// let context = polygpu::Context::gpu_or_host()?;
/// let (sender, destroyed) = std::sync::mpsc::channel();
/// let handle = Resource::new(&context, move || sender.send(()).unwrap())?;
/// interop::enqueue(&context.stream()?, &[handle.shared()], |_| { /* use the handle */ })?;
/// drop(handle);
/// context.trim()?;
/// assert!(destroyed.try_recv().is_ok());
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Resource(Token);

impl Resource {
    /// `destroy` is called with the context current, at a time when the device has nothing to do
    /// and no capture is open, since the libraries' destructors wait for all of it. Other threads' new
    /// work waits until it returns. It must not own any of the context's objects, which would keep
    /// that alive for good.
    ///
    /// It is not called in a forked child, once the process is exiting, or if this fails.
    pub fn new(context: &Context, destroy: impl FnOnce() + Send + 'static) -> Result<Self> {
        context.native().check()?;
        let destroy = Destroy {
            native: context.native().clone(),
            captures: context.device().captures().clone(),
            upstream: Arc::downgrade(&context.allocator().upstream),
            call: Some(Box::new(destroy)),
        };
        let destroy =
            context.allocator().upstream.defer((MemoryKind::Device, 0), Mutex::new(destroy));
        let hold = ResourceHold { _destroy: Arc::new(destroy) };
        Ok(Self(Token::of_object(context, context.allocator().upstream.freeing, hold)))
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.0.context()
    }

    /// A use that may overlap others of its kind, as reads do.
    #[inline]
    pub fn shared(&self) -> Argument<'_> {
        Argument::token(self.0.shared())
    }

    /// A use that is ordered with all others, on whichever streams, as a write is.
    #[inline]
    pub fn exclusive(&self) -> Argument<'_> {
        Argument::token(self.0.exclusive())
    }

    /// A way to say that the work which uses it has failed. It applies to the uses that are queued
    /// after this call, and puts an event behind each.
    pub fn failure_reporter(&self) -> FailureReporter {
        FailureReporter(process::is_live().then(|| self.0.tracker().fallible()))
    }

    /// A way to tell, from another thread, that the work which uses it is stuck.
    pub fn watch(&self) -> ResourceWatch {
        let context = self.context();
        ResourceWatch {
            resource: self.0.downgrade(),
            streams: context.streams().clone(),
            native: context.native().clone(),
            seen: None,
        }
    }
}

/// Makes the work that uses a [`Resource`] fail, while the streams and the context go on. Clones
/// share it, and it keeps nothing alive.
///
/// The stream's next wait of any kind gives the error, and so does each wait for an event behind the
/// work. What the work wrote, and all that is computed from that, gives it to every download and
/// host guard until it is written anew.
///
/// ```
/// use polygpu::interop::{self, Resource};
/// use polygpu::{Argument, Error, ErrorKind};
///
/// let context = polygpu::Context::gpu_or_host()?;
/// let (stream, link) = (context.stream()?, Resource::new(&context, || ())?);
/// let mut received = stream.zeros::<u8>(4)?;
/// link.failure_reporter().fail(Error::new(ErrorKind::Io, "the link is down"));
/// interop::enqueue(&stream, &[link.exclusive(), Argument::writes(&received)], |_| {})?;
/// assert_eq!(stream.download(&received).unwrap_err().kind(), ErrorKind::Io);
/// stream.fill(&mut received, 1)?;
/// assert_eq!(stream.download(&received)?, [1; 4]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct FailureReporter(Option<Fallible>);

impl FailureReporter {
    /// Fails the uses that have not finished, and all later ones. The first error stays.
    ///
    /// Call it before you let the failed work end, from any thread. It does not wait.
    pub fn fail(&self, error: Error) {
        if let Some(fallible) = &self.0 {
            fallible.cause.fail(error);
        }
    }

    /// Fails if a use that has been queued reads a result of other work that has failed.
    ///
    /// What such a use writes is marked as failed anyhow. Ask this before you let its input out of
    /// polygpu's sight, as to another process.
    pub fn check_inputs(&self) -> Result<()> {
        let fallible = self.0.as_ref().filter(|_| process::is_live());
        fallible.and_then(Fallible::failed_input).map_or(Ok(()), Err)
    }
}

impl fmt::Debug for FailureReporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailureReporter").finish_non_exhaustive()
    }
}

/// Follows the work that uses a [`Resource`], replays of graphs included, to give that a timeout.
/// It costs the work nothing, and holds up the drop of neither the resource nor its context.
///
/// ```
/// use polygpu::interop::{self, Resource};
///
/// let context = polygpu::Context::gpu_or_host()?;
/// let (stream, resource) = (context.stream()?, Resource::new(&context, || ())?);
/// let mut watch = resource.watch();
/// interop::enqueue(&stream, &[resource.exclusive()], |_| { /* queue something */ })?;
/// stream.synchronize()?;
/// assert_eq!(watch.unfinished_for()?, None);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct ResourceWatch {
    resource: WeakToken,
    streams: Arc<StreamSet>,
    native: Arc<Native>,
    /// Uses that an earlier call found unfinished, and when.
    seen: Option<(Pending, Instant)>,
}

impl ResourceWatch {
    /// How long ago a call first saw uses that are still unfinished, or `None` if all have finished.
    /// It never waits, and is meant to be called at intervals. It fails once the context has died.
    ///
    /// A use is seen to end at its stream's next [event](crate::Stream::record), which this records
    /// if there is none. Once the resource has been dropped, all the context's work counts.
    pub fn unfinished_for(&mut self) -> Result<Option<Duration>> {
        self.native.check()?;
        if self.seen.as_ref().is_none_or(|(uses, _)| uses.is_over()) {
            let uses = self.uses();
            self.seen = (!uses.is_over()).then(|| (uses, Instant::now()));
        }
        Ok(self.seen.as_ref().map(|(_, since)| since.elapsed()))
    }

    fn uses(&self) -> Pending {
        let Some(resource) = self.resource.upgrade() else { return self.streams.pending() };
        let uses = resource.tracker().pending();
        // The user may have let go of it and of its context meanwhile. A context's drop waits for
        // the very work that the caller watches, so that drop gets a thread, if one can be had.
        if let Some(last) = resource.into_last() {
            let _ = thread::Builder::new().name("polygpu-release".into()).spawn(|| drop(last));
        }
        uses
    }
}

impl fmt::Debug for ResourceWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceWatch").finish_non_exhaustive()
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Resource({})", self.context().device())
    }
}

struct Destroy {
    native: Arc<Native>,
    captures: Arc<Captures>,
    upstream: Weak<Upstream>,
    call: Option<Box<dyn FnOnce() + Send>>,
}

impl Destroy {
    /// Has the object retired again once the captures have ended.
    fn postpone(&mut self) {
        let (native, captures, upstream) =
            (self.native.clone(), self.captures.clone(), self.upstream.clone());
        let later = Self { native, captures, upstream, call: self.call.take() };
        self.captures.drop_afterwards(match self.upstream.upgrade() {
            Some(upstream) => Box::new(upstream.defer((MemoryKind::Device, 0), later)),
            None => Box::new(later),
        });
    }
}

impl Drop for Destroy {
    fn drop(&mut self) {
        if !process::is_live() {
            return;
        }
        let captures = self.captures.clone();
        let Some(_exclusion) = captures.exclude() else { return self.postpone() };
        // A panic has been printed, and must not unwind through polygpu's locks.
        let mut call = || _ = self.call.take().map(|call| catch_unwind(AssertUnwindSafe(call)));
        // There is no later chance, so a failure to make the context current gets a second try.
        self.native.release(|driver| {
            driver.while_current(&mut call).or_else(|_| driver.while_current(&mut call))
        });
    }
}
