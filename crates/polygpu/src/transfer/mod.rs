//! Moving bytes: between ordinary memory and a device, and between buffers.

mod batch;
mod chunks;
mod copy;
mod cpu;
mod file;
mod fill;
mod fill_kernel;
mod future;
mod ordinary;
mod peer;
mod pipeline;
mod short_download;
mod slots;
mod workers;

pub use batch::Uploads;
pub use copy::Copy2d;
pub use file::DataFile;

use crate::{Error, Result};

fn same_length(source: usize, target: usize) -> Result<()> {
    if source == target {
        return Ok(());
    }
    Err(Error::invalid(format!("the source has {source} elements, but the target has {target}")))
}
