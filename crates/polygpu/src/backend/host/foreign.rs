//! Working beside other libraries. They cannot queue work themselves, so polygpu calls them.

use super::HostContext;
use super::operation::Operation;
use crate::backend::{CpuWork, Foreign, StreamHandle};
use crate::{Error, Result};

impl Foreign for HostContext {
    fn while_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    unsafe fn check_stream(&self, stream: StreamHandle) -> Result<()> {
        if stream.0.addr() <= 2 {
            return Err(Error::invalid("the host backend has no default stream"));
        }
        Ok(())
    }

    unsafe fn call_on_cpu(&self, stream: StreamHandle, work: CpuWork) -> Result<()> {
        // SAFETY: the stream is live, and a safe function needs nothing more.
        unsafe { Self::queue(stream).submit(Operation::Call(work)) };
        Ok(())
    }

    fn synchronize_foreign(&self) -> Result<()> {
        Ok(())
    }
}
