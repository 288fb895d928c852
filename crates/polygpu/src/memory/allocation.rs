//! The untyped memory behind a buffer.

use std::sync::Arc;

use crate::backend::Address;
use crate::native::Native;
use crate::order::Tracker;
use crate::{Context, Error, Result, process};

/// Every allocation is aligned to this.
const ALIGNMENT: usize = 256;

/// The size of `len` elements.
pub(crate) fn byte_size<T>(len: usize) -> Result<usize> {
    let name = std::any::type_name::<T>();
    if align_of::<T>() > ALIGNMENT {
        return Err(Error::invalid(format!(
            "`{name}` needs more alignment than the {ALIGNMENT} bytes of a buffer"
        )));
    }
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.ok_or_else(|| Error::invalid(format!("the size of {len} elements of `{name}` overflows")))
}

/// One allocation of the driver's, freed when dropped.
struct Block {
    native: Arc<Native>,
    address: Address,
    bytes: usize,
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: a block is dropped only after its last use has finished.
        self.native.release(|driver| unsafe { driver.free(self.address, self.bytes) });
    }
}

/// Memory, and the unit in which its uses are ordered.
pub(crate) struct Allocation {
    pub tracker: Tracker,
    /// `None` when empty: the drivers disagree on what allocating nothing means.
    block: Option<Block>,
    pub context: Context,
}

impl Allocation {
    pub fn new(context: &Context, bytes: usize) -> Result<Arc<Self>> {
        context.native().check()?;
        let (device, total) = (context.device(), context.device().total_memory());
        if bytes > total {
            let message =
                format!("could not allocate {bytes} bytes on {device}: it has {total} in all");
            return Err(Error::new(crate::ErrorKind::OutOfMemory, message));
        }
        let block = if bytes == 0 {
            None
        } else {
            let address = context.acquire(|driver| driver.allocate(bytes)).map_err(|error| {
                error.context(format_args!("could not allocate {bytes} bytes on {device}"))
            })?;
            Some(Block { native: context.native().clone(), address, bytes })
        };
        Ok(Arc::new(Self { tracker: Tracker::default(), block, context: context.clone() }))
    }

    pub fn address(&self) -> Address {
        self.block.as_ref().map_or(0, |block| block.address)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(block) = self.block.take().filter(|_| process::is_live()) {
            self.context.retire(self.tracker.take(), block);
        }
    }
}
