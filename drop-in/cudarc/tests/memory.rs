//! It counts the device's free memory, so it has a process of its own.

use cudarc::driver::{CudaContext, DevicePtr};

#[test]
fn the_device_gets_back_the_memory_of_dropped_slices() -> Result<(), Box<dyn std::error::Error>> {
    const BYTES: usize = 256 << 20;
    let observer = polygpu::Context::gpu()?;
    for drops_context in [false, true] {
        let stream = CudaContext::new(0)?.default_stream();
        // SAFETY: it is never read.
        let slice = unsafe { stream.alloc::<u8>(BYTES) }?;
        // A launcher is given these, and must not keep the memory.
        let _ = (stream.cu_stream(), slice.device_ptr(&stream).0);
        let held = observer.free_memory()?;
        drop(slice);
        stream.synchronize()?;
        let free = if drops_context {
            drop(stream);
            observer.free_memory()?
        } else {
            stream.context().mem_get_info()?.0
        };
        assert!(free > held + BYTES / 2, "{held} bytes were free, and now {free} are");
    }
    Ok(())
}
