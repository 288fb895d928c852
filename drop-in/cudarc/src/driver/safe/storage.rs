//! The memory behind slices and views.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use polygpu::interop::{self, BufferTail};
use polygpu::{Argument, AsView, Buffer, HostBuffer, View};

use super::{CudaStream, SyncOnDrop, handles};

#[derive(Debug)]
pub(crate) enum Memory {
    Device(Buffer<u8>),
    Unified(HostBuffer<u8>),
    /// The end of another slice's.
    Shared(BufferTail),
}

impl Memory {
    #[inline]
    pub fn view(&self) -> View<'_, u8> {
        match self {
            Self::Device(buffer) => buffer.as_view(),
            Self::Unified(buffer) => buffer.as_view(),
            Self::Shared(tail) => tail.as_view(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Storage {
    pub memory: Memory,
    /// Its address has been given out.
    is_lent: AtomicBool,
    pub stream: Arc<CudaStream>,
}

impl Storage {
    #[inline]
    pub fn new(memory: Memory, stream: &Arc<CudaStream>) -> Self {
        Self { memory, is_lent: AtomicBool::new(false), stream: stream.clone() }
    }

    /// Makes its addresses lead back to it.
    #[inline]
    pub fn lend(&self) {
        if !self.is_lent.load(Acquire) {
            if let Memory::Device(buffer) = &self.memory {
                polygpu_cudart::address(buffer);
            }
            self.is_lent.store(true, Release);
        }
    }

    /// Orders it as if `stream` had just written it.
    pub fn declare(&self, stream: &CudaStream) {
        let declared = interop::declare(&stream.queue(), &[Argument::writes(self.memory.view())]);
        stream.context().or_record(declared);
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        // Callers drop an address's guard before they use it, so a launcher from nvcc may have queued
        // work on it since. No other stream must get the memory before that has run.
        if *self.is_lent.get_mut() && handles::are_native(&self.stream.context().inner) {
            // Memory that has been refused to the stream has no such work.
            let _ = interop::declare(&self.stream.queue(), &[Argument::writes(self.memory.view())]);
        }
    }
}

/// Some bytes of a slice.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    pub(crate) storage: &'a Storage,
    pub(crate) offset: usize,
}

impl<'a> Region<'a> {
    /// From its start to the end of the slice: programs give kernels views that are shorter than what
    /// those touch.
    #[inline]
    pub(crate) fn tail(self) -> View<'a, u8> {
        self.storage.memory.view().slice(self.offset..).expect("a view lies within its slice")
    }

    /// Its address, for work on `stream`.
    #[inline]
    pub(crate) fn lend(self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.storage.lend();
        let (address, context) = (
            self.storage.memory.view().device_ptr().address() + self.offset as u64,
            stream.context(),
        );
        // With one stream, all that polygpu queues is in order anyway.
        // But the host reads unified memory, and its address does not lead back to it.
        let needs_order = !matches!(self.storage.memory, Memory::Device(_))
            || context.is_in_multi_stream_mode()
            || handles::are_native(&context.inner);
        let guarded = (needs_order && context == self.storage.stream.context()).then(|| {
            self.storage.declare(stream);
            (self.storage, stream)
        });
        (address, SyncOnDrop(guarded))
    }
}
