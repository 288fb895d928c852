//! Runs kernels of two files that `build.rs` compiled: `cargo run`, in this example's folder.

use polygpu::{Context, In, InOut, Launch};

const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.bundle"));

fn main() -> polygpu::Result<()> {
    let context = Context::gpu_or_host()?;
    let stream = context.stream()?;
    // SAFETY: our own build made the bundle.
    let module = unsafe { context.load(KERNELS)? };
    let scale = module.kernel::<(InOut<f32>, u32)>("scale<float>")?;
    let sum = module.kernel::<(In<f32>, InOut<f32>, u32)>("sum")?;

    let (mut x, mut total) = (stream.upload(&[1.0f32; 100])?, stream.zeros(1)?);
    // SAFETY: `x` has 100 elements, and `total` one.
    unsafe {
        stream.launch(&scale, Launch::linear(100), (&mut x, 100))?;
        stream.launch(&sum, Launch::linear(100), (&x, &mut total, 100))?;
    }
    println!("the sum is {} on {}", stream.download(&total)?[0], context.device());
    Ok(())
}
