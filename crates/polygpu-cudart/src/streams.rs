//! Streams, and the rules of the default one.
//!
//! The default stream is an ordinary one of polygpu's. It waits for each blocking stream that has had
//! work since it last did so, and each of those waits for it in the same way.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::{fmt, ptr};

use polygpu::{Priority, Stream, interop};

use crate::devices::{Device, once};
use crate::errors::{Code, Out, Outcome, call, give, offer, release, take_error};
use crate::graphs::Branch;
use crate::handles::{Handle, Table};
use crate::{lock, read};

static QUEUES: Table<Queue> = Table::new("stream");

const LEGACY: Handle = Handle(1);
const PER_THREAD: Handle = Handle(2);
const NON_BLOCKING: u32 = 1;

/// A [`Stream`] as the `cudaStream_t` that a launcher takes.
///
/// The launcher's work goes through that very stream, so it is in order with the rest, joins its
/// bursts, and can be captured. It stands to stream 0 like one from `cudaStreamCreate`: what C++
/// queues on either waits for what it has queued on the other.
pub struct StreamHandle {
    handle: Handle,
    device: &'static Device,
}

impl StreamHandle {
    /// One for `stream`, which it keeps alive. Keep it for as long as launchers may use the pointer.
    pub fn new(stream: &Stream) -> Self {
        let device = Device::of(stream.context());
        // A capture's work runs later, and can wait for no stream now.
        let role = if interop::stream_id(stream).is_ok_and(|it| it.is_some()) {
            Role::Blocking
        } else {
            Role::Apart
        };
        Self { handle: QUEUES.insert(Queue::new(device, stream.clone(), role)), device }
    }

    /// The `cudaStream_t`. This also makes the stream's context the calling thread's current device,
    /// which is the one that `cudaMalloc`, `cudaGetDevice` and stream 0 mean.
    #[inline]
    pub fn as_ptr(&self) -> *mut c_void {
        self.device.make_current();
        ptr::without_provenance_mut(self.handle.0)
    }

    /// Runs `launcher` with [the pointer](Self::as_ptr), and then [takes its error](take_error).
    #[inline]
    pub fn call<R>(&self, launcher: impl FnOnce(*mut c_void) -> R) -> polygpu::Result<R> {
        let returned = launcher(self.as_ptr());
        take_error().map(|()| returned)
    }
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        // C++ may have destroyed it, and there is nobody to tell of a failure.
        let _ = QUEUES.remove(self.handle).and_then(|queue| queue.retire());
    }
}

impl fmt::Debug for StreamHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamHandle({:#x} on {})", self.handle.0, self.device.context.device())
    }
}

/// How a stream stands to the default one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Default,
    Blocking,
    Apart,
}

/// What a `cudaStream_t` stands for.
pub(crate) struct Queue {
    pub device: &'static Device,
    stream: Stream,
    role: Role,
    /// Set while its work goes into a graph.
    pub capture: RwLock<Option<Branch>>,
    /// It has work that the default stream has not waited for.
    has_news: AtomicBool,
    /// The default stream's [count](DefaultStream::operations) when it last waited for that.
    followed: AtomicU64,
}

#[derive(Default)]
pub(crate) struct DefaultStream {
    queue: OnceLock<Arc<Queue>>,
    operations: AtomicU64,
    blocking: Mutex<Vec<Arc<Queue>>>,
}

/// One thread's own default streams, which go with it.
#[derive(Default)]
struct PerThread(Vec<Arc<Queue>>);

impl Drop for PerThread {
    fn drop(&mut self) {
        self.0.iter().for_each(|queue| _ = queue.retire());
    }
}

impl Queue {
    fn new(device: &'static Device, stream: Stream, role: Role) -> Arc<Self> {
        let (capture, has_news, followed) = Default::default();
        let queue = Arc::new(Self { device, stream, role, capture, has_news, followed });
        if role == Role::Blocking {
            lock(&device.default_stream.blocking).push(queue.clone());
        }
        queue
    }

    #[inline]
    pub fn of(handle: Handle) -> Outcome<Arc<Self>> {
        match handle {
            Handle(0) | LEGACY => Self::default_of(Device::current()?).cloned(),
            PER_THREAD => Self::of_this_thread(Device::current()?),
            _ if handle.is_ours() => QUEUES.get(handle),
            _ => Self::borrowed(Device::current()?, handle),
        }
    }

    pub fn default_of(device: &'static Device) -> Outcome<&'static Arc<Self>> {
        once(&device.default_stream.queue, || {
            Ok(Self::new(device, device.context.stream()?, Role::Default))
        })
    }

    fn of_this_thread(device: &'static Device) -> Outcome<Arc<Self>> {
        thread_local!(static OWN: RefCell<PerThread> = RefCell::default());
        let found = OWN.try_with(|own| {
            let own = &mut own.borrow_mut().0;
            if let Some(known) = own.iter().find(|it| ptr::eq(it.device, device)) {
                return Ok(known.clone());
            }
            own.push(Self::new(device, device.context.stream()?, Role::Blocking));
            Ok(own[own.len() - 1].clone())
        });
        // A destructor that runs after the thread's own has the stream that waits for all.
        found.unwrap_or_else(|_| Self::default_of(device).cloned())
    }

    /// A driver's own stream, for one call: nothing tells when its owner destroys it.
    fn borrowed(device: &'static Device, handle: Handle) -> Outcome<Arc<Self>> {
        // SAFETY: C++ passes a live stream, and ours is dropped before the call returns.
        let stream = unsafe {
            interop::borrow_stream(&device.context, ptr::with_exposed_provenance_mut(handle.0), ())
        }?;
        Ok(Self::new(device, stream, Role::Apart))
    }

    pub fn is_default(&self) -> bool {
        self.role == Role::Default
    }

    /// Has `work` queue something, behind all that CUDA's rules put it behind.
    #[inline]
    pub fn submit<R>(&self, work: impl FnOnce(&Stream) -> Outcome<R>) -> Outcome<R> {
        self.device.unless_faulted(|| self.submit_in_order(work))
    }

    #[inline]
    fn submit_in_order<R>(&self, work: impl FnOnce(&Stream) -> Outcome<R>) -> Outcome<R> {
        if let Some(branch) = &*read(&self.capture) {
            return work(&branch.capture);
        }
        let default = &self.device.default_stream;
        match self.role {
            Role::Apart => work(&self.stream),
            Role::Default => {
                self.follow_blocking()?;
                work(&self.stream).inspect(|_| _ = default.operations.fetch_add(1, SeqCst))
            }
            Role::Blocking => {
                let count = default.operations.load(SeqCst);
                if let Some(ahead) =
                    default.queue.get().filter(|_| self.followed.load(SeqCst) != count)
                {
                    self.stream.wait_event(&ahead.stream.record()?)?;
                    self.followed.store(count, SeqCst);
                }
                work(&self.stream).inspect(|_| self.has_news.store(true, SeqCst))
            }
        }
    }

    fn follow_blocking(&self) -> Outcome {
        for other in lock(&self.device.default_stream.blocking)
            .iter()
            .filter(|it| it.has_news.swap(false, SeqCst))
        {
            self.stream.wait_event(&other.stream.record()?)?;
        }
        Ok(())
    }

    /// Takes a blocking stream off the list, and leaves its last work for the default stream to wait for.
    fn retire(&self) -> Outcome {
        lock(&self.device.default_stream.blocking).retain(|it| !ptr::eq(&**it, self));
        if self.has_news.load(SeqCst) {
            Self::default_of(self.device)?.stream.wait_event(&self.stream.record()?)?;
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_stream_create(
    handle: Out<'_, Handle>,
    flags: u32,
    priority: i32,
) -> Code {
    give(handle, || {
        let role = match flags {
            0 => Role::Blocking,
            NON_BLOCKING => Role::Apart,
            _ => {
                return Err(
                    Code::INVALID_VALUE.because(format!("{flags:#x} are not a stream's flags"))
                );
            }
        };
        let (device, priority) =
            (Device::current()?, if priority < 0 { Priority::High } else { Priority::Normal });
        Ok(QUEUES.insert(Queue::new(device, device.context.stream_with_priority(priority)?, role)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_stream_destroy(handle: Handle) -> Code {
    release(|| QUEUES.remove(handle)?.retire())
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_stream_info(
    handle: Handle,
    flags: Out<'_, u32>,
    priority: Out<'_, i32>,
    is_capturing: Out<'_, i32>,
) -> Code {
    call(|| {
        let queue = Queue::of(handle)?;
        offer(flags, if queue.role == Role::Apart { NON_BLOCKING } else { 0 });
        offer(priority, -i32::from(queue.stream.priority() == Priority::High));
        offer(
            is_capturing,
            queue.submit(|stream| Ok(interop::stream_id(stream)?.is_none()))?.into(),
        );
        Ok(())
    })
}

/// Waits for the stream's work, or else tells whether there is any left.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_stream_finish(handle: Handle, waits: bool) -> Code {
    call(|| {
        let queue = Queue::of(handle)?;
        if read(&queue.capture).is_some() {
            return Err(Code::CAPTURE_UNSUPPORTED
                .because("a stream that is being captured cannot be waited for"));
        }
        if queue.is_default() {
            queue.follow_blocking()?;
        }
        queue.device.unless_faulted(|| match waits {
            true => Ok(queue.stream.synchronize()?),
            false if queue.stream.is_idle()? => Ok(()),
            false => Err(Code::NOT_READY.because("")),
        })
    })
}
