//! Words that streams write and wait for.

mod unanswered;

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Pod;
use smallvec::SmallVec;

use self::unanswered::Unanswered;
use crate::backend::{Address, MemoryKind, Priority, SignalAction, SignalStep, pointer};
use crate::memory::{Allocation, Buffer, DevicePtr, byte_size};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::sync::lock;
use crate::{Capabilities, Error, Result, process};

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
/// is what they are for. A wait that nothing ends holds its stream for good. If only
/// [`store`](Self::store) could have ended it, and the signals are dropped, then the context's drop
/// does not wait, and leaks what the context holds.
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
    /// `None` if kernels or other processes can write them, so that any wait may yet end.
    unanswered: Mutex<Option<Unanswered>>,
    /// A launch has no way to declare signals, so checked mode must not ask for that.
    _exempt: Option<Arc<dyn Send + Sync>>,
    context: Context,
}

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

    /// Notes a step on one of them that is about to be queued.
    fn note(&self, step: SignalStep) {
        if let Some(unanswered) = &mut *lock(&self.unanswered) {
            // SAFETY: private signals are pinned, and a step's address is one of their words.
            let value = unsafe { read(self.memory.host_address(step.address), step.wide) };
            unanswered.queue(step, value);
        }
    }

    /// From now on it cannot be told which waits will end.
    fn lose_track(&self) {
        // In a forked child, the lock may be held for good.
        if process::is_live() {
            *lock(&self.unanswered) = None;
        }
    }
}

/// # Safety
/// `word` is the host's address of a live signal, which has 64 bits if `wide` and else 32.
unsafe fn read(word: Address, wide: bool) -> u64 {
    // SAFETY: signals are aligned, and the host touches them only atomically.
    unsafe {
        match wide {
            false => AtomicU32::from_ptr(pointer(word)).load(SeqCst).into(),
            true => AtomicU64::from_ptr(pointer(word)).load(SeqCst),
        }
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
        let memory = Allocation::pinned(self, byte_size::<T>(len)?.max(size_of::<T>()))?;
        let signals = Signals::new(memory, len);
        *lock(&signals.words.unanswered) = Some(Unanswered::default());
        Ok(signals)
    }
}

impl<T: Word> Signals<T> {
    /// `memory` is `len` aligned words.
    pub(crate) fn new(memory: Arc<Allocation>, len: usize) -> Self {
        let (address, context) = (memory.address, memory.context.clone());
        let host = (memory.kind == MemoryKind::Pinned).then(|| memory.host_address(address));
        let _exempt = context.native().exempt(address, len * size_of::<T>());
        let (stream, unanswered) = (OnceLock::new(), Mutex::new(None));
        let words = Arc::new(Words {
            address,
            host,
            memory,
            stream,
            exposed: OnceLock::new(),
            unanswered,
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
        self.words.lose_track();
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
        let value = unsafe { read(word, size_of::<T>() == 8) };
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
        let mut unanswered = lock(&self.words.unanswered);
        if let Some(unanswered) = &mut *unanswered {
            unanswered.store(self.words.address + offset, value.into());
        }
        // SAFETY: the word is live and aligned, and the host touches it only atomically.
        unsafe {
            match size_of::<T>() {
                4 => AtomicU32::from_ptr(pointer(word)).store(bytemuck::cast(value), SeqCst),
                _ => AtomicU64::from_ptr(pointer(word)).store(bytemuck::cast(value), SeqCst),
            }
        }
        Ok(())
    }
}

impl Stream {
    /// Queues writes of and waits for [`Signals`]. Each takes effect after the one before it, and
    /// later work after them all. If one is refused, none is queued.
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
        let waits = steps.iter().any(|step| step.action != SignalAction::Write);
        let timeline = self.timeline()?;
        context.native().check()?;
        operations.iter().zip(&steps).for_each(|(operation, &step)| operation.words.note(step));
        // SAFETY: the words are live and aligned, and outlive all work queued before their drop.
        timeline
            .submit_untracked(waits, |driver, stream| unsafe { driver.signal(stream, &steps) })
            .inspect_err(|_| operations.iter().for_each(|operation| operation.words.lose_track()))
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        if !process::is_live() {
            return;
        }
        self.memory.tracker().keep_until(self.context.streams().pending());
        if lock(&self.unanswered).as_ref().is_some_and(Unanswered::has_any) {
            log::warn!(
                "signals were dropped while a stream waits for one, so it will never finish"
            );
            self.context.mark_stuck();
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
