//! Compiles one kernel, runs it on the GPU (or on the CPU if there is none), and checks the result.

use polygpu::{Context, In, InOut, Launch};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;

fn main() -> polygpu::Result<()> {
    let context = Context::gpu_or_host()?; // Context::gpu() never falls back to the CPU
    let stream = context.stream()?;
    let module = context.compile(SOURCE)?;
    let saxpy = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("saxpy")?;

    let x = stream.upload(&[1.0f32; 1024])?;
    let mut y = stream.upload(&[2.0f32; 1024])?;
    // SAFETY: the kernel touches only the first `n` elements of `x` and `y`.
    unsafe { stream.launch(&saxpy, Launch::linear(1024), (3.0, &x, &mut y, 1024))? };
    assert_eq!(stream.download(&y)?, [5.0; 1024]);
    println!("saxpy is correct on {}", context.device());
    Ok(())
}
