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

use std::fs::File;
use std::mem::{ManuallyDrop, offset_of};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memmap2::MmapRaw;

use super::context::Context;
use super::shared_file::{FOLDER, SharedFile};
use crate::backend::{
    Address, IpcToken, Memory, SignalAction, SignalStep, Signalling, StreamHandle, Streams, address,
};
use crate::{Error, Result};

/// A token is this and a file's name. HIP takes a token for the name of shared memory, which may
/// have no slash inside, so a release of polygpu that passes it to HIP gets an error.
const TOKEN_PREFIX: &[u8] = b"polygpu/event/1/";
const FILE_PREFIX: &str = "polygpu-event-";
const COUNTERS: u64 = 255;

#[repr(C)]
struct Page {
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
    mapping: ManuallyDrop<MmapRaw>,
    /// Where streams reach the page. Without signals they cannot, and the caller waits instead.
    on_device: Option<Address>,
    /// The creator's removes the file when dropped.
    _file: Option<SharedFile>,
}

fn file_name(token: &IpcToken) -> Option<&[u8]> {
    token.strip_prefix(TOKEN_PREFIX)?.split(|&byte| byte == 0).next()
}

/// Whether `token` is of such an event, and not of one of HIP's.
pub(super) fn is_ours(token: &IpcToken) -> bool {
    file_name(token).is_some()
}

impl SharedEvent {
    pub fn create(context: &Context) -> Result<(Self, IpcToken)> {
        let failed = |error| Error::io(format_args!("create an event in {FOLDER}"), error);
        let (created, file) = SharedFile::create(FILE_PREFIX, size_of::<Page>()).map_err(failed)?;
        let name = created.path().file_name().unwrap_or_default().as_encoded_bytes();
        let mut token = [0; 64];
        token.iter_mut().zip(TOKEN_PREFIX.iter().chain(name)).for_each(|(to, from)| *to = *from);
        Ok((Self::map(context, &file, Some(created))?, token))
    }

    pub fn open(context: &Context, token: &IpcToken) -> Result<Self> {
        let name = file_name(token).and_then(|name| std::str::from_utf8(name).ok());
        let name = name.filter(|name| name.starts_with(FILE_PREFIX) && !name.contains('/'));
        let path = PathBuf::from(FOLDER).join(name.ok_or_else(not_an_event)?);
        let file = File::options().read(true).write(true).open(&path).map_err(|error| {
            if error.kind() != std::io::ErrorKind::NotFound {
                return Error::io(format_args!("open {}", path.display()), error);
            }
            Error::invalid(format!("the event's creator has dropped it, or has another {FOLDER}"))
        })?;
        if !file.metadata().is_ok_and(|about| about.len() == size_of::<Page>() as u64) {
            return Err(not_an_event());
        }
        Self::map(context, &file, None)
    }

    fn map(context: &Context, file: &File, name: Option<SharedFile>) -> Result<Self> {
        let mapping = MmapRaw::map_raw(file).map_err(|error| Error::io("map the event", error))?;
        // SAFETY: the mapping is that long, and outlives the registration.
        let register = || unsafe { context.register(address(mapping.as_ptr()), mapping.len()) };
        let on_device = context.signals_on_host_pages.then(register).transpose()?;
        Ok(Self { mapping: ManuallyDrop::new(mapping), on_device, _file: name })
    }

    fn page(&self) -> &Page {
        // SAFETY: the mapping is aligned and that long, and a page is nothing but atomics.
        unsafe { &*self.mapping.as_ptr().cast() }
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
            unsafe { context.unregister(address(self.mapping.as_ptr())) }?;
        }
        drop(ManuallyDrop::into_inner(self.mapping));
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
