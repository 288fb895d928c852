//! Words that streams write and wait for.

mod abandoned;
mod queued;

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Pod;
use smallvec::SmallVec;

use self::abandoned::Abandoned;
use self::queued::{Batch, Queued, is_wait};
use crate::backend::{Address, MemoryKind, Priority, SignalAction, SignalStep, word};
use crate::memory::{Allocation, Buffer, DevicePtr, byte_size};
use crate::order::{Cause, CauseKind, HostWork, Pending, Point};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::sync::lock;
use crate::{Capabilities, Error, ErrorKind, Result, process};

/// The type of a signal: `u32` or `u64`.
pub trait Word: Pod + Into<u64> + sealed::Sealed {}

impl Word for u32 {}
impl Word for u64 {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

/// Words that streams, kernels, the host and other processes write and wait for. They start at 0,
/// and clones share them.
///
/// Unlike a buffer's, their uses are not ordered for you: waiting for a write that is queued later
/// is what they are for. If the last clone is dropped while a stream waits for a value that no queued
/// work can bring, the wait is ended with an error. The stream's next wait gives that, and so does
/// what its later work wrote. Signals that other processes share are left alone.
///
/// A thread ends such a wait after 0.2 s, with `InvalidState`. If a process that shares the signals may
/// have died, use `synchronize_timeout`, and then `store` the value yourself.
///
/// - Whoever sees a `write` also sees the stream's earlier work.
/// - `wait_equal` may miss a value that passes quickly.
/// - A kernel uses `device_ptr`, with volatile accesses and `__threadfence_system`.
/// - `load` and `store` on a shared buffer's signals go through a stream of high priority, so other such
///   streams that are waiting can hold them up.
/// - A stream of the host backend polls the word, at least once a millisecond.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let (stream, flags) = (context.stream()?, context.signals::<u32>(2)?);
/// stream.signal(&[flags.wait_at_least(0, 1), flags.write(1, 7)])?;
/// assert_eq!(flags.load(1)?, 0);
/// flags.store(0, 1)?;
/// stream.synchronize()?;
/// assert_eq!(flags.load(1)?, 7);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Signals<T> {
    words: Arc<Words>,
    len: usize,
    word: PhantomData<fn() -> T>,
}

struct Words {
    address: Address,
    /// Where the host reaches them, unless they are in a shared buffer.
    host: Option<Address>,
    memory: Arc<Allocation>,
    /// How the host reaches them otherwise.
    stream: OnceLock<Stream>,
    /// Set once a kernel may have their address.
    exposed: OnceLock<Arc<()>>,
    /// `None` if other processes can write them, so that any wait may yet end.
    private: Option<Private>,
    /// A launch has no way to declare signals, so checked mode must not ask for that.
    _exempt: Option<Arc<dyn Send + Sync>>,
    context: Context,
}

struct Private {
    queued: Mutex<Queued>,
    /// Fails the waits that are given up.
    cause: Arc<Cause>,
}

/// A stream that only writes signals gets a fence after this many batches, so that they are forgotten.
const BATCHES_BETWEEN_FENCES: usize = 64;

impl Words {
    /// CUDA spreads streams of one priority over a few hardware queues. At the usual priority this
    /// one could land behind the very wait that it is to end.
    fn stream(&self) -> Result<&Stream> {
        if let Some(stream) = self.stream.get() {
            return Ok(stream);
        }
        let stream = self.context.stream_with_priority(Priority::High)?;
        Ok(self.stream.get_or_init(|| stream))
    }
}

/// One write or wait, for [`Stream::signal`].
#[derive(Clone)]
#[must_use = "it does nothing until it is given to `Stream::signal`"]
pub struct SignalOp<'a> {
    words: &'a Words,
    step: Result<SignalStep>,
}

impl Context {
    /// `len` signals for use within this process. It needs [`Capabilities::SIGNALS`].
    pub fn signals<T: Word>(&self, len: usize) -> Result<Signals<T>> {
        self.device().require(Capabilities::SIGNALS)?;
        // Work is about to wait for the host, after which no new stream could be had without a wait.
        match self.streams().reserve() {
            Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
            _ => {}
        }
        let memory = Allocation::pinned(self, byte_size::<T>(len)?.max(size_of::<T>()))?;
        Ok(Signals::new(memory, len))
    }
}

impl<T: Word> Signals<T> {
    /// `memory` is `len` aligned words. If it is pinned, it is this process's alone.
    pub(crate) fn new(memory: Arc<Allocation>, len: usize) -> Self {
        let (address, context) = (memory.address, memory.context.clone());
        let host = (memory.kind == MemoryKind::Pinned).then(|| memory.host_address(address));
        let _exempt = context.native().exempt(address, len * size_of::<T>());
        let private = host
            .map(|_| Private { queued: Mutex::default(), cause: Cause::new(CauseKind::Signals) });
        let words = Arc::new(Words {
            address,
            host,
            memory,
            stream: OnceLock::new(),
            exposed: OnceLock::new(),
            private,
            _exempt,
            context,
        });
        Self { words, len, word: PhantomData }
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first, for a kernel to use with volatile accesses and `__threadfence_system`.
    pub fn device_ptr(&self) -> DevicePtr<T> {
        self.words.exposed.get_or_init(|| self.words.context.expose_signals());
        DevicePtr::new(self.words.address)
    }

    /// Sets word `index` to `value`. Whoever sees that also sees the stream's earlier work.
    pub fn write(&self, index: usize, value: T) -> SignalOp<'_> {
        self.operation(SignalAction::Write, index, value.into())
    }

    /// Holds the stream until word `index` is `value`. A value that passes quickly may be missed.
    pub fn wait_equal(&self, index: usize, value: T) -> SignalOp<'_> {
        self.operation(SignalAction::WaitEqual, index, value.into())
    }

    /// Holds the stream until word `index` is `value` or more.
    ///
    /// Both must keep their top bit clear: the vendors disagree on what happens past that, so such
    /// a `value` is refused. Use `u64` for a counter that could reach 2³¹.
    pub fn wait_at_least(&self, index: usize, value: T) -> SignalOp<'_> {
        let (value, bits) = (value.into(), 8 * size_of::<T>() - 1);
        let mut operation = self.operation(SignalAction::WaitAtLeast, index, value);
        if value >> bits != 0 {
            operation.step = Err(Error::invalid(format!(
                "a wait for at least {value} is not portable: it must be below 2^{bits}"
            )));
        }
        operation
    }

    fn offset(&self, index: usize) -> Result<Address> {
        if index >= self.len {
            return Err(Error::invalid(format!(
                "there is no signal {index}; there are {}",
                self.len
            )));
        }
        Ok((index * size_of::<T>()) as Address)
    }

    fn operation(&self, action: SignalAction, index: usize, value: u64) -> SignalOp<'_> {
        let step = |offset| SignalStep {
            action,
            address: self.words.address + offset,
            wide: size_of::<T>() == 8,
            value,
        };
        SignalOp { words: &self.words, step: self.offset(index).map(step) }
    }

    /// Word `index` as it is now. It waits for no stream.
    pub fn load(&self, index: usize) -> Result<T> {
        let (Words { host, memory, context, .. }, offset) = (&*self.words, self.offset(index)?);
        context.native().check()?;
        let Some(word) = host.map(|host| host + offset) else {
            let word = Buffer::<T>::new(memory.part(offset as usize, size_of::<T>()), 1);
            return Ok(self.words.stream()?.download(&word)?[0]);
        };
        // SAFETY: the word is one of these signals.
        let value = unsafe { word::load(word, size_of::<T>() == 8) };
        // A program may learn in no other way that work has finished.
        if !context.allocator().upstream.retired.is_empty() {
            context.after_wait();
        }
        Ok(if size_of::<T>() == 8 { bytemuck::cast(value) } else { bytemuck::cast(value as u32) })
    }

    /// Sets word `index` now. It waits for no stream.
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        let (Words { host, context, .. }, offset) = (&*self.words, self.offset(index)?);
        context.native().check()?;
        let Some(word) = host.map(|host| host + offset) else {
            let stream = self.words.stream()?;
            return stream.signal(&[self.write(index, value)]).and_then(|()| stream.synchronize());
        };
        // SAFETY: the word is one of these signals.
        unsafe { word::store(word, size_of::<T>() == 8, value.into()) };
        Ok(())
    }
}

impl Stream {
    /// Queues writes of and waits for [`Signals`]. Each takes effect after the one before it, and
    /// later work after them all. If one is refused, none is queued.
    ///
    /// If the driver fails instead, the earlier steps may be queued.
    pub fn signal(&self, operations: &[SignalOp<'_>]) -> Result<()> {
        let context = self.context();
        let step = |operation: &SignalOp<'_>| {
            context
                .expect_own(&operation.words.context, "the signal")
                .and_then(|()| operation.step.clone())
        };
        let steps = operations.iter().map(step).collect::<Result<SmallVec<[_; 4]>>>()?;
        if steps.is_empty() {
            return Ok(());
        }
        let timeline = self.timeline()?;
        let mut sets: SmallVec<[_; 1]> = operations.iter().map(|it| it.words).collect();
        sets.sort_unstable_by_key(|words| words.address);
        sets.dedup_by_key(|words| words.address);
        // The steps on one set, or on all the others.
        let steps_of = |words: &Words, are_own: bool| -> SmallVec<[_; 2]> {
            let is_meant = |it: &SignalOp<'_>| std::ptr::eq(it.words, words) == are_own;
            operations.iter().zip(&steps).filter(|it| is_meant(it.0)).map(|it| *it.1).collect()
        };
        let awaited = sets.iter().filter(|words| steps_of(words, true).iter().any(is_wait));
        let causes: SmallVec<[_; 1]> =
            awaited.filter_map(|words| Some(&words.private.as_ref()?.cause)).collect();
        let waits = steps.iter().any(is_wait).then_some(&causes[..]);
        timeline.submit_untracked(waits, |driver, stream, number| {
            for &words in &sets {
                let Some(Private { queued, .. }) = &words.private else { continue };
                // Before the call, which may queue some steps even if it fails.
                let unfinished = lock(queued).add(Batch {
                    point: Point { stream: timeline.progress().clone(), number },
                    previous: timeline.submitted(),
                    steps: steps_of(words, true),
                    places: (0..operations.len())
                        .filter(|&place| std::ptr::eq(operations[place].words, words))
                        .collect(),
                    other_waits: steps_of(words, false).iter().filter(|it| is_wait(it)).count(),
                });
                if unfinished.is_multiple_of(BATCHES_BETWEEN_FENCES) {
                    timeline.want_fence(number);
                }
            }
            // SAFETY: the words are live and aligned, and outlive all work queued before their drop.
            unsafe { driver.signal(stream, &steps) }
        })
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        if !process::is_live() {
            return;
        }
        let (tracker, earlier) = (self.memory.tracker(), self.context.streams().pending());
        tracker.keep_until(earlier.clone());
        let Some((Private { queued, cause }, host)) = self.private.take().zip(self.host) else {
            return;
        };
        let mut queued = std::mem::take(&mut *lock(&queued));
        queued.forget(Point::has_finished);
        let kernels = if self.exposed.get().is_some() { earlier } else { Pending::default() };
        queued.shift(host.wrapping_sub(self.address));
        let abandoned = Abandoned { queued, cause, kernels };
        if !abandoned.needs_no_watching() {
            let work = HostWork::begin();
            tracker.keep_until(work.pending());
            abandoned.watch(work);
        }
    }
}

impl<T> fmt::Debug for Signals<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Signals([{}; {}] at {:#x})",
            std::any::type_name::<T>(),
            self.len,
            self.words.address
        )
    }
}

impl fmt::Debug for SignalOp<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SignalOp").field(&self.step).finish()
    }
}
