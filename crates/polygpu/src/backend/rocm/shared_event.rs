//! An event between processes, made of signal words in a page that they share.
//!
//! HIP's own IPC events are right in no release: some order nothing, some refuse waits, and some
//! make the calling thread wait. This one needs only that a stream can write and wait for a word.
//!
//! The page has *counters*. Each holds how many records were `promised` on it, which the host
//! counts, and how many were `reached`, which streams write. A record takes a counter on which the
//! two are equal, adds 1 to `promised`, has its stream write that number to `reached`, and then
//! publishes counter and number as the `latest`. A wait reads `latest`, and has its stream wait
//! until that counter has reached that number.
//!
//! So a counter has one writer at a time and never falls, in whatever order the records of
//! different streams finish. A wait that starts late, when its counter is in use again, still ends.

use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind::InvalidInput;
use std::mem::{ManuallyDrop, offset_of};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::context::Context;
use super::shared_page::SharedPage;
use crate::backend::{
    Address, IpcToken, Memory, SignalAction, SignalStep, Signalling, StreamHandle, Streams, address,
};
use crate::{Error, Result};

/// A token is this, the number of the page, and the page's `stamp`, each of 8 bytes and little-endian.
const TOKEN_PREFIX: &[u8; 16] = b"polygpu/event/2/";
const COUNTERS: u64 = 255;

#[repr(C)]
struct Page {
    /// A random number, since the system gives the number of a page that has gone to another.
    stamp: AtomicU64,
    /// The number times `COUNTERS`, plus the counter. It starts as a record that is reached.
    latest: AtomicU64,
    counters: [Counter; COUNTERS as usize],
}

#[repr(C)]
struct Counter {
    promised: AtomicU64,
    reached: AtomicU64,
}

pub(super) struct SharedEvent {
    /// It is unmapped only once HIP has let go of it.
    mapping: ManuallyDrop<SharedPage>,
    /// Where streams reach the page. Without signals they cannot, and the caller waits instead.
    on_device: Option<Address>,
}

/// `None` if it is not of the size of an event's.
fn page_of(mapping: &SharedPage) -> Option<&Page> {
    // SAFETY: the mapping is aligned and that long, and a page is nothing but atomics.
    (mapping.bytes == size_of::<Page>()).then(|| unsafe { &*mapping.start.cast() })
}

impl SharedEvent {
    pub fn create(context: &Context) -> Result<(Self, IpcToken)> {
        let mapping = SharedPage::create(size_of::<Page>())
            .map_err(|error| Error::io("create the event's shared memory", error))?;
        let (id, stamp) = (mapping.id as u64, RandomState::new().hash_one(mapping.id));
        let event = Self::register(context, mapping)?;
        event.page().stamp.store(stamp, SeqCst);
        let fields = [TOKEN_PREFIX, &id.to_le_bytes()[..], &stamp.to_le_bytes(), &[0; 32]];
        Ok((event, bytemuck::pod_read_unaligned(&fields.concat())))
    }

    pub fn open(context: &Context, token: &IpcToken) -> Result<Self> {
        let fields = token.strip_prefix(TOKEN_PREFIX).ok_or_else(not_an_event)?;
        let [id, stamp] = bytemuck::pod_read_unaligned::<[u64; 2]>(&fields[..16]).map(u64::from_le);
        let gone = || {
            Error::invalid("the event's creator has dropped it, or is in another IPC namespace")
                .with_advice("containers that share events need the same `--ipc`")
        };
        let mapping = match SharedPage::attach(id.try_into().map_err(|_| not_an_event())?) {
            Err(error) if error.kind() == InvalidInput => return Err(gone()),
            attached => {
                attached.map_err(|error| Error::io("open the event's shared memory", error))?
            }
        };
        if page_of(&mapping).is_none_or(|page| page.stamp.load(SeqCst) != stamp) {
            return Err(gone());
        }
        Self::register(context, mapping)
    }

    fn register(context: &Context, mapping: SharedPage) -> Result<Self> {
        // SAFETY: the mapping is that long, and outlives the registration.
        let register = || unsafe { context.register(address(mapping.start), mapping.bytes) };
        let on_device = context.signals_on_host_pages.then(register).transpose()?;
        Ok(Self { mapping: ManuallyDrop::new(mapping), on_device })
    }

    fn page(&self) -> &Page {
        page_of(&self.mapping).expect("its size was checked")
    }

    fn counter(&self, index: u64) -> &Counter {
        &self.page().counters[index as usize]
    }

    fn step(page: Address, action: SignalAction, index: u64, value: u64) -> SignalStep {
        let counter = offset_of!(Page, counters) + index as usize * size_of::<Counter>();
        let address = page + (counter + offset_of!(Counter, reached)) as Address;
        SignalStep { action, address, wide: true, value }
    }

    /// A counter that has no record pending, and the number that is now promised on it.
    fn promise(&self) -> Option<(u64, u64)> {
        let first = self.page().latest.load(SeqCst) % COUNTERS + 1;
        (first..first + COUNTERS).map(|index| index % COUNTERS).find_map(|index| {
            let Counter { promised, reached } = self.counter(index);
            let done = reached.load(SeqCst);
            let next = done.wrapping_add(1);
            promised.compare_exchange(done, next, SeqCst, SeqCst).ok().map(|_| (index, next))
        })
    }

    /// # Safety
    /// The stream is live, and the event outlives its work.
    pub unsafe fn record(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the stream is live, and the word is in the registered page.
        unsafe {
            let (index, number) = poll(context, stream, || self.promise())?;
            let Counter { promised, reached } = self.counter(index);
            let queued = match self.on_device {
                Some(page) => {
                    context.signal(stream, &[Self::step(page, SignalAction::Write, index, number)])
                }
                None => context.synchronize_stream(stream).map(|()| reached.store(number, SeqCst)),
            };
            queued.inspect_err(|_| promised.store(number.wrapping_sub(1), SeqCst))?;
            self.page().latest.store(number.wrapping_mul(COUNTERS).wrapping_add(index), SeqCst);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`record`](Self::record).
    pub unsafe fn wait(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        let latest = self.page().latest.load(SeqCst);
        let (index, number) = (latest % COUNTERS, latest / COUNTERS);
        let is_reached = || self.counter(index).reached.load(SeqCst) >= number;
        // SAFETY: the stream is live, and the word is in the registered page.
        unsafe {
            match self.on_device {
                Some(page) if !is_reached() => context
                    .signal(stream, &[Self::step(page, SignalAction::WaitAtLeast, index, number)]),
                _ => poll(context, stream, || is_reached().then_some(())),
            }
        }
    }

    /// # Safety
    /// No queued work of this process uses it.
    pub unsafe fn close(self, context: &Context) -> Result<()> {
        if self.on_device.is_some() {
            // SAFETY: it is registered and unused. After a failure the page stays mapped.
            unsafe { context.unregister(address(self.mapping.start)) }?;
        }
        ManuallyDrop::into_inner(self.mapping);
        Ok(())
    }
}

fn not_an_event() -> Error {
    Error::invalid("the handle names no event")
}

/// Waits on this thread until `ready` gives something.
///
/// # Safety
/// The stream is live.
unsafe fn poll<T>(
    context: &Context,
    stream: StreamHandle,
    ready: impl Fn() -> Option<T>,
) -> Result<T> {
    loop {
        if let Some(found) = ready() {
            return Ok(found);
        }
        // SAFETY: the stream is live. Asking reports a fault, after which nothing would come.
        unsafe { context.stream_is_idle(stream) }?;
        std::thread::yield_now();
    }
}
