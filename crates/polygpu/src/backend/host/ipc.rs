//! Plain IPC handles, which name a memory file by its owner's process and descriptor.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use memmap2::MmapRaw;

use super::operation::Operation;
use super::{HostContext, memfd};
use crate::backend::{Address, EventHandle, Ipc, IpcToken, MemoryKind, StreamHandle, address};
use crate::sync::lock;
use crate::{Error, Result};

/// A mapped memory file.
pub(super) struct Segment {
    file: File,
    pages: MmapRaw,
}

/// The segments behind IPC memory, by their start.
static SEGMENTS: Mutex<BTreeMap<Address, Segment>> = Mutex::new(BTreeMap::new());

/// An event is two counters: records queued, and records reached.
const EVENT_BYTES: usize = 2 * size_of::<u64>();

impl Segment {
    fn map(file: File) -> Result<Self> {
        let pages = MmapRaw::map_raw(&file).map_err(|error| Error::io("map the memory", error))?;
        Ok(Self { file, pages })
    }

    fn create(bytes: usize) -> Result<(Self, IpcToken)> {
        let segment = Self::map(memfd::create(bytes)?)?;
        let inode =
            segment.file.metadata().map_err(|error| Error::io("share the memory", error))?.ino();
        let token =
            [std::process::id().into(), segment.file.as_raw_fd() as u64, inode, 0, 0, 0, 0, 0];
        Ok((segment, bytemuck::cast(token)))
    }

    fn open(token: &IpcToken, bytes: usize) -> Result<Self> {
        let [process, number, inode, ..]: [u64; 8] = bytemuck::cast(*token);
        let path = format!("/proc/{process}/fd/{number}");
        // The number may have been reused for something that opening would disturb.
        if !std::fs::metadata(&path).is_ok_and(|about| about.is_file() && about.ino() == inode) {
            return Err(Error::invalid(
                "the handle's owner has ended, has dropped it, or is another user",
            ));
        }
        let file = File::options()
            .read(true)
            .write(true)
            .open(&path)
            .map_err(|error| Error::io(format_args!("open {path}"), error))?;
        memfd::verify(&file, bytes).and_then(|()| Self::map(file))
    }

    fn counters(&self) -> &[AtomicU64; 2] {
        // SAFETY: a mapping is at least a page, and an event's is used only through these.
        unsafe { &*self.pages.as_ptr().cast() }
    }

    pub(super) fn reach(&self, record: u64) {
        self.counters()[1].fetch_max(record, SeqCst);
    }

    pub(super) fn has_reached(&self, record: u64) -> bool {
        self.counters()[1].load(SeqCst) >= record
    }
}

impl HostContext {
    fn keep(&self, segment: Segment) -> Result<Address> {
        let start = address(segment.pages.as_ptr());
        self.ranges.insert(MemoryKind::Device, self.ordinal, start, segment.pages.len())?;
        lock(&SEGMENTS).insert(start, segment);
        Ok(start)
    }
}

fn event_handle(segment: Segment) -> EventHandle {
    EventHandle(Box::into_raw(Box::new(Arc::new(segment))).cast())
}

/// # Safety
/// The handle is live.
unsafe fn event_segment(event: EventHandle) -> Arc<Segment> {
    // SAFETY: a live handle is a box that `event_handle` made.
    Arc::clone(unsafe { &*event.0.cast() })
}

#[cfg_attr(not(feature = "share"), allow(dead_code, reason = "only `share` makes IPC handles"))]
impl Ipc for HostContext {
    fn allocate_ipc(&self, bytes: usize) -> Result<(Address, IpcToken)> {
        self.budget.take(bytes)?;
        Segment::create(bytes)
            .and_then(|(segment, token)| Ok((self.keep(segment)?, token)))
            .inspect_err(|_| self.budget.give_back(bytes))
    }

    unsafe fn free_ipc(&self, address: Address, bytes: usize) -> Result<()> {
        self.budget.give_back(bytes);
        // SAFETY: the segment is live and unused.
        unsafe { self.close_ipc(address, bytes) }
    }

    unsafe fn open_ipc(&self, token: &IpcToken, bytes: usize) -> Result<Address> {
        self.keep(Segment::open(token, bytes)?)
    }

    unsafe fn close_ipc(&self, address: Address, _: usize) -> Result<()> {
        self.ranges.remove(address);
        lock(&SEGMENTS).remove(&address);
        Ok(())
    }

    fn create_ipc_event(&self) -> Result<(EventHandle, IpcToken)> {
        Segment::create(EVENT_BYTES).map(|(segment, token)| (event_handle(segment), token))
    }

    unsafe fn open_ipc_event(&self, token: &IpcToken) -> Result<EventHandle> {
        Segment::open(token, EVENT_BYTES).map(event_handle)
    }

    unsafe fn destroy_ipc_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is a box that `event_handle` made, and is not used again.
        drop(unsafe { Box::from_raw(event.0.cast::<Arc<Segment>>()) });
        Ok(())
    }

    unsafe fn record_ipc_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: both handles are live, and the operation owns its segment.
        unsafe {
            let segment = event_segment(event);
            let record = segment.counters()[0].fetch_add(1, SeqCst).wrapping_add(1);
            Self::queue(stream).submit(Operation::Reach(segment, record));
        }
        Ok(())
    }

    unsafe fn wait_ipc_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: both handles are live, and the operation owns its segment.
        unsafe {
            let segment = event_segment(event);
            let record = segment.counters()[0].load(SeqCst);
            Self::queue(stream).submit(Operation::WaitReached(segment, record));
        }
        Ok(())
    }
}
