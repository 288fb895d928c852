//! Fills with elements that the drivers' own fills cannot repeat.

use std::fmt::Debug;

use anyhow::Result;
use polygpu::{Pod, Stream};
use polygpu_standin::{Spec, Standin, scenarios};

use crate::jobs::*;

scenarios![
    a_large_fill_is_one_kernel_on_nvidia,
    no_kernel_is_loaded_beside_a_busy_stream,
    copies_make_the_fill_if_the_kernel_does_not_load,
];

const CUDA: [Spec; 2] = [Spec::cuda(12, 0), Spec::cuda(13, 0)];

/// Fills about `bytes` from `offset` on, checks them and their neighbours, and gives the fill's calls.
fn fill<T: Pod + Debug>(
    (driver, stream): (&Standin, &Stream),
    value: T,
    offset: usize,
    bytes: usize,
) -> Result<Vec<String>> {
    let expected = bytemuck::bytes_of(&value).repeat(bytes.div_ceil(size_of::<T>()));
    let (mut buffer, end) = (stream.zeros::<u8>(expected.len() + 64)?, offset + expected.len());
    stream.synchronize()?;
    let (outcome, calls) =
        driver.calls_during(|| stream.fill(&mut buffer.slice_mut(offset..end)?.cast()?, value));
    let found = outcome.and_then(|()| stream.download(&buffer))?;
    assert!(found[offset..end] == expected, "{value:?} at {offset}");
    assert!(found[..offset].iter().chain(&found[end..]).all(|&byte| byte == 0));
    Ok(calls)
}

/// Fills as much as it takes to have the kernel loaded, and says how often that was tried.
fn loads(driver: &Standin, stream: &Stream) -> Result<usize> {
    let mut buffer = stream.alloc(1 << 20)?;
    let mut fill = |_| stream.fill(&mut buffer, 0.1f64).and_then(|()| stream.synchronize());
    let (outcome, calls) = driver.calls_during(|| (0..32).try_for_each(&mut fill));
    Ok(outcome.map(|()| count(&calls, "ModuleLoad"))?)
}

fn a_large_fill_is_one_kernel_on_nvidia() -> Result<()> {
    each_with_stream(&CUDA, |driver, stream| {
        let rig = (driver, stream);
        assert_eq!(loads(driver, stream)?, 1);
        let odd: [u8; 1024] = std::array::from_fn(|index| (index % 251) as u8);
        for calls in [
            fill(rig, 0.1f64, 0, 8 << 20)?,
            fill(rig, 0.1f64, 8, 1_000_008)?,
            fill(rig, [1f32, 2.0, 3.0], 4, 300_001)?,
            fill(rig, [1u8, 2, 3], 15, 1_000_000)?,
            fill(rig, *odd.first_chunk::<17>().unwrap(), 1, 1_000_000)?,
            fill(rig, odd, 0, 1_000_000)?,
        ] {
            // At most the last few bytes are a copy.
            assert!(count(&calls, "ModuleLoad") == 0 && count(&calls, "DtoD") <= 1, "{calls:?}");
        }
        Ok(())
    })
}

fn no_kernel_is_loaded_beside_a_busy_stream() -> Result<()> {
    each_with_stream(&CUDA[1..], |driver, stream| {
        let busy = stream.context().stream()?;
        assert_eq!(while_held(&busy, || loads(driver, stream))?, 0);
        assert_eq!(loads(driver, stream)?, 1);
        Ok(())
    })
}

fn copies_make_the_fill_if_the_kernel_does_not_load() -> Result<()> {
    const JIT_COMPILER_NOT_FOUND: i32 = 221;
    each_with_stream(&CUDA[1..], |driver, stream| {
        driver.fail_every(&["cuModuleLoadDataEx"], JIT_COMPILER_NOT_FOUND);
        assert_eq!([loads(driver, stream)?, loads(driver, stream)?], [1, 0]);
        fill((driver, stream), 0.1f64, 0, 1 << 20).map(drop)
    })
}
