//! Ranges and marks for a profiler. Of the two kernels, this measures only the one within `step`:
//!
//! ncu --nvtx --nvtx-include step/ --clock-control none target/debug/examples/profile

use polygpu::{Context, InOut, Launch, profile};

const SOURCE: &str = r#"
extern "C" __global__ void prepare(unsigned* value) { *value = 1; }
extern "C" __global__ void advance(unsigned* value) { *value *= 2; }
"#;

fn main() -> polygpu::Result<()> {
    let context = Context::gpu_or_host()?;
    let (stream, module) = (context.stream()?, context.compile(SOURCE)?);
    let mut value = stream.alloc::<u32>(1)?;
    let mut run = |name| {
        let kernel = module.kernel::<(InOut<u32>,)>(name)?;
        // SAFETY: one thread touches the one element.
        unsafe { stream.launch(&kernel, Launch::new(1, 1), (&mut value,)) }
    };

    let _request = profile::detached_range("request");
    run("prepare")?;
    profile::mark("prepared");
    for layer in 0..2 {
        let _step = profile::range("step");
        let _layer = profile::range(format_args!("layer {layer}"));
        run("advance")?;
    }
    assert_eq!(stream.download(&value)?, [4]);
    println!("a profiler is attached: {}", profile::is_attached());
    Ok(())
}
