//! New memory for a stream.

use std::sync::Arc;

use bytemuck::Pod;

use super::Stream;
use crate::Result;
use crate::alloc::{HeapId, Reuse};
use crate::memory::{Access, Allocation, Buffer, byte_size, fresh};

impl Stream {
    /// A buffer of `len` elements with arbitrary contents.
    ///
    /// It comes from the context's [cache](crate::Context::set_memory_cache_limit), and is memory that this
    /// stream can use without waiting for another. Before the call reports
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory), every context on the device gives back what it
    /// can spare, and memory that other streams are still using is taken too, in order behind them.
    ///
    /// The owners of dropped registered buffers, which may hold more, are dropped then too.
    #[inline]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = byte_size::<T>(len)?;
        let taken = self.context().with_gap(bytes);
        let allocation = match self.recorder() {
            None => self.allocation(HeapId::Device, taken)?,
            Some(recorder) => recorder.temporary(self, taken)?,
        };
        if self.context().native().is_checked() && self.recorder().is_none() {
            self.poison(&allocation, bytes)?;
        }
        Ok(Buffer::new(allocation, len))
    }

    /// Memory from a heap that this stream can use without waiting for another.
    #[inline]
    pub(crate) fn allocation(&self, heap_id: HeapId, bytes: usize) -> Result<Arc<Allocation>> {
        Allocation::cached(self.context(), heap_id, bytes, Reuse::By(self.home().progress()))
    }

    /// Poisons new memory: at once, or else behind the work that is still using it.
    #[cold]
    fn poison(&self, allocation: &Arc<Allocation>, bytes: usize) -> Result<()> {
        fresh::poison_now(allocation, bytes).or_else(|_| {
            let count = bytes.min(fresh::MAX_POISONED_BYTES);
            let filled = self.submit([Access::new(allocation, true)], |driver, stream| {
                if let Some(checking) = driver.checking() {
                    // SAFETY: the allocation is tracked, and at least that long.
                    unsafe { checking.poison(Some(stream), allocation.address, count) };
                }
                Ok(())
            });
            filled.map(drop)
        })
    }
}
