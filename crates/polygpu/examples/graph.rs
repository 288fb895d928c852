//! A loop's body, captured once and replayed with a new argument each time.

use polygpu::{Context, In, InOut, Launch};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;

fn main() -> polygpu::Result<()> {
    let context = Context::gpu_or_host()?;
    let stream = context.stream()?;
    let saxpy = context.compile(SOURCE)?.kernel::<(f32, In<f32>, InOut<f32>, u32)>("saxpy")?;
    let (x, mut y, launch) = (stream.upload(&[1.0; 64])?, stream.zeros(64)?, Launch::linear(64));

    let (graph, (mut scaled, token)) = context.capture(|capture| {
        let mut scaled = capture.zeros(64)?;
        // SAFETY: each buffer has 64 elements.
        unsafe {
            let token = capture.launch_with_token(&saxpy, launch, (0.0, &x, &mut scaled, 64))?;
            capture.launch(&saxpy, launch, (2.0, &scaled, &mut y, 64))?;
            Ok((scaled, token))
        }
    })?;
    print!("{}", graph.to_dot()?);

    let mut executable = graph.instantiate()?;
    for step in 1..=10u8 {
        // SAFETY: as above.
        unsafe {
            executable.update(&token, launch, (step.into(), &x, &mut scaled, 64))?;
            stream.replay(&executable)?;
        }
    }
    assert_eq!(stream.download(&y)?, [110.0; 64]);
    println!("// replayed 10 times on {}", context.device());
    Ok(())
}
