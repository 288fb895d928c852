//! Working beside other libraries. Only polygpu makes host streams, so they queue no work.

use super::HostContext;
use crate::backend::{Foreign, StreamHandle};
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

    fn synchronize_foreign(&self) -> Result<()> {
        Ok(())
    }
}
