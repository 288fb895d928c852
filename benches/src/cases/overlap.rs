//! Work that spans streams, or waits for one.

use anyhow::Result;
use polygpu::Launch;

use super::launch::LEN;
use crate::measure::{Race, Role, Row, time};
use crate::raw::cu;
use crate::rig::{Binary, Rig};

const STEPS: usize = 32;
const STEP_LEN: usize = 1 << 20;
const STEP_BYTES: usize = STEP_LEN * 4;
/// Buffers in rotation.
const DEPTH: usize = 3;

fn several<T>(count: usize, mut make: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    (0..count).map(|_| make()).collect()
}

/// Upload, compute and download, on a stream each, from and to pinned memory.
pub fn pipeline(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let mut race = Race::default();
    let (context, churn): (_, Binary) = (&rig.context, rig.module.kernel("churn")?);
    let (up, compute, down) = (context.stream()?, context.stream()?, context.stream()?);
    let mut slots = several(DEPTH, || Ok((up.alloc(STEP_LEN)?, up.alloc(STEP_LEN)?)))?;
    let mut batches =
        several(STEPS, || Ok((context.alloc_pinned(STEP_LEN)?, context.alloc_pinned(STEP_LEN)?)))?;
    race.add(Role::Polygpu, move || {
        time(1, || {
            for (step, (source, result)) in batches.iter_mut().enumerate() {
                let (input, output) = &mut slots[step % DEPTH];
                up.copy(source, input)?;
                // SAFETY: both buffers have `STEP_LEN` elements.
                unsafe {
                    compute.launch(
                        &churn,
                        Launch::linear(STEP_LEN),
                        (&*input, &*input, &mut *output, STEP_LEN as u32),
                    )
                }?;
                down.copy(output, result)?;
            }
            Ok(down.synchronize()?)
        })
    });
    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        let (churn, streams) = (raw.function(c"churn")?, several(3, || raw.stream())?);
        let slots = several(DEPTH, || {
            Ok((several(2, || raw.alloc(STEP_BYTES))?, several(3, || raw.event())?))
        })?;
        let batches = several(STEPS, || several(2, || raw.alloc_pinned(STEP_BYTES)))?;
        race.add(Role::Raw, move || {
            let [up, compute, down] = [0, 1, 2].map(|index| streams[index].handle);
            time(1, || {
                for (step, batch) in batches.iter().enumerate() {
                    let (buffers, events) = &slots[step % DEPTH];
                    let (input, output) = (buffers[0].handle, buffers[1].handle);
                    let [uploaded, computed, downloaded] =
                        [0, 1, 2].map(|index| events[index].handle);
                    cu!(raw, cuStreamWaitEvent(up, computed, 0));
                    cu!(raw, cuMemcpyHtoDAsync(input, batch[0].handle, STEP_BYTES, up));
                    cu!(raw, cuEventRecord(uploaded, up));
                    cu!(raw, cuStreamWaitEvent(compute, uploaded, 0));
                    cu!(raw, cuStreamWaitEvent(compute, downloaded, 0));
                    raw.launch(churn, compute, [input, input, output], STEP_LEN as u32)?;
                    cu!(raw, cuEventRecord(computed, compute));
                    cu!(raw, cuStreamWaitEvent(down, computed, 0));
                    cu!(raw, cuMemcpyDtoHAsync(batch[1].handle, output, STEP_BYTES, down));
                    cu!(raw, cuEventRecord(downloaded, down));
                }
                raw.synchronize(down)
            })
        });
    }
    Ok(vec![race.run(name, if rig.peers.is_some() { 61 } else { 1 })?])
}

/// A launch and an `.await`, beside a raw launch and a synchronize.
pub fn await_launch(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    const BATCH: usize = 50;
    let mut race = Race::default();
    let (add, stream): (Binary, _) = (rig.module.kernel("add")?, rig.context.stream()?);
    let (a, mut sum) = (stream.zeros(LEN)?, stream.zeros(LEN)?);
    race.add(Role::Polygpu, move || {
        time(BATCH, || {
            // SAFETY: both buffers have `LEN` elements.
            unsafe { stream.launch(&add, Launch::linear(LEN), (&a, &a, &mut sum, LEN as u32)) }?;
            Ok(pollster::block_on(&stream)?)
        })
    });
    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        let (add, owned) =
            (raw.function(c"add")?, (raw.stream()?, raw.alloc(LEN * 4)?, raw.alloc(LEN * 4)?));
        race.add(Role::Raw, move || {
            let (stream, a, sum) = &owned;
            time(BATCH, || {
                raw.launch(add, stream.handle, [a.handle, a.handle, sum.handle], LEN as u32)?;
                raw.synchronize(stream.handle)
            })
        });
    }
    Ok(vec![race.run(name, 100)?])
}
