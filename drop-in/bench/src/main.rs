//! Times one workload of candle's on the first CUDA device, and prints the median step's nanoseconds.
//!
//! `polygpu-bench` runs this as it is built on cudarc and on the drop-ins. Weights are random.

mod decoding;
mod encoding;
mod training;
mod weights;

use std::time::Instant;

use anyhow::{Context, Result, bail};
use candle_core::Device;
use decoding::{MEDIUM, SMALL};

fn main() -> Result<()> {
    let case = std::env::args().nth(1).context("name a workload")?;
    let device = &Device::new_cuda(0)?;
    let nanoseconds = match &*case {
        "135m" => decoding::time(&mut decoding::bf16(&SMALL, device)?, device)?,
        "1b" => decoding::time(&mut decoding::bf16(&MEDIUM, device)?, device)?,
        "135m_q4k" => decoding::time(&mut decoding::quantized(&SMALL, device)?, device)?,
        "1b_q4k" => decoding::time(&mut decoding::quantized(&MEDIUM, device)?, device)?,
        "bert_1" => encoding::time(1, device)?,
        "bert_64" => encoding::time(64, device)?,
        "training" => training::time(device)?,
        // The caller times this one, since loading libraries ahead of `main` is part of it.
        "first_token" => {
            let mut model = decoding::bf16(&SMALL, device)?;
            println!("{}", decoding::prompt(&mut model, device)?);
            return Ok(());
        }
        _ => bail!("there is no workload `{case}`"),
    };
    println!("{nanoseconds}");
    Ok(())
}

/// The median time of `count` steps. Each waits for its own result.
fn median(count: usize, mut step: impl FnMut(usize) -> Result<()>) -> Result<u128> {
    let timed = |index| {
        let start = Instant::now();
        step(index).map(|()| start.elapsed().as_nanos())
    };
    let mut times = (0..count).map(timed).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok(times[count / 2])
}
