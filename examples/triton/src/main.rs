//! Launches the kernel that `softmax.py` wrote into a folder, and checks it against the CPU.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use polygpu::{Argument, Context, DevicePtr, Dynamic, Launch};
use serde_json::Value;

const ROWS: usize = 64;
const COLUMNS: usize = 1000;
const TEMPERATURE: f32 = 0.7;

fn main() -> Result<()> {
    let folder =
        PathBuf::from(std::env::args_os().nth(1).context("name the folder that softmax.py wrote")?);
    let launch: Value =
        serde_json::from_slice(&std::fs::read(folder.join("kernel.json")).context("kernel.json")?)?;
    let number = |name: &str| {
        launch[name].as_u64().map(|n| n as usize).with_context(|| format!("no `{name}`"))
    };

    let context = Context::gpu()?;
    let stream = context.stream()?;
    // SAFETY: Triton wrote the file.
    let module = unsafe { context.load_file(folder.join("kernel.bin"))? };
    let kernel = module.kernel::<Dynamic>(launch["name"].as_str().context("no `name`")?)?;

    let input: Vec<f32> = (0..ROWS * COLUMNS).map(|index| (index as f32).sin() * 3.0).collect();
    let (rows, out) = (stream.upload(&input)?, stream.alloc::<f32>(input.len())?);
    let mut arguments = Vec::new();
    for name in launch["parameters"].as_array().context("no `parameters`")? {
        arguments.push(match name.as_str() {
            Some("out") => Argument::writes(&out),
            Some("rows") => Argument::reads(&rows),
            Some("columns") => Argument::value(COLUMNS as i32),
            Some("temperature") => Argument::value(TEMPERATURE),
            _ => bail!("the parameter {name} is unknown"),
        });
    }
    // Triton adds pointers to scratch memory, which this kernel does not use.
    arguments.resize(kernel.argument_sizes().len(), Argument::value(DevicePtr::<u8>::NULL));
    let shape = Launch::new(ROWS, number("threads")?).shared_bytes(number("shared_bytes")?);
    // SAFETY: each block touches one row of `COLUMNS` elements in both buffers.
    unsafe { stream.launch(&kernel, shape, &arguments)? };

    for (row, found) in input.chunks(COLUMNS).zip(stream.download(&out)?.chunks(COLUMNS)) {
        let powers: Vec<_> = row.iter().map(|value| (value / TEMPERATURE).exp()).collect();
        let sum: f32 = powers.iter().sum();
        let is_close = |(power, found): (&f32, &f32)| (found * sum / power - 1.0).abs() < 1e-3;
        ensure!(powers.iter().zip(found).all(is_close), "a row differs from the CPU's");
    }
    println!("Triton's softmax agrees with the CPU on {}", context.device());
    Ok(())
}
