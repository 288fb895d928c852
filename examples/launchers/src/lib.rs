//! The launcher of `kernels/scale.cu`.

use std::ffi::c_void;

use polygpu::Buffer;
use polygpu_cudart::{StreamHandle, address};

unsafe extern "C" {
    /// `y = factor * x`, for `count` elements.
    #[link_name = "scale"]
    pub fn launch_scale(x: *const f32, y: *mut f32, factor: f32, count: i32, stream: *mut c_void);
}

/// Queues `y = factor * x`, for as many elements as both have.
pub fn scale(
    stream: &StreamHandle,
    x: &Buffer<f32>,
    y: &mut Buffer<f32>,
    factor: f32,
) -> polygpu::Result<()> {
    let count = x.len().min(y.len()).try_into().unwrap_or(i32::MAX - 255);
    // SAFETY: the kernel touches only the first `count` elements of each.
    stream.call(|raw| unsafe {
        launch_scale(address(x).cast(), address(y).cast(), factor, count, raw)
    })
}
