//! Launches that take turns with waits: the host's, or another stream's.

use anyhow::Result;
use polygpu::Launch;
use polygpu_sys::cuda::*;

use super::launch::{BATCH, LEN};
use crate::measure::{Race, Role, Row, time, time_to_completion};
use crate::raw::cu;
use crate::rig::{Binary, Rig};

/// One launch and a synchronize.
pub fn latency(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (stream, add): (_, Binary) = (rig.context.stream()?, rig.module.kernel("add")?);
    let (a, mut sum, mut race) = (stream.zeros(LEN)?, stream.alloc(LEN)?, Race::default());
    race.add(Role::Polygpu, move || {
        time(50, || {
            // SAFETY: the buffers have `LEN` elements.
            unsafe { stream.launch(&add, Launch::linear(LEN), (&a, &a, &mut sum, LEN as u32)) }?;
            Ok(stream.synchronize()?)
        })
    });
    if let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) {
        let (add, owned) =
            (raw.function(c"add")?, (raw.stream()?, raw.alloc(LEN * 4)?, raw.alloc(LEN * 4)?));
        race.add(Role::Raw, move || {
            let (stream, a, sum) = &owned;
            time(50, || {
                raw.launch(add, stream.handle, [a.handle, a.handle, sum.handle], LEN as u32)?;
                raw.synchronize(stream.handle)
            })
        });
    }
    Ok(vec![race.run(name, 200)?])
}

/// A pair of launches on two streams, each of which reads what the other wrote, to completion.
pub fn ping_pong(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (streams, add): (_, Binary) =
        ([rig.context.stream()?, rig.context.stream()?], rig.module.kernel("add")?);
    let (mut a, mut b, mut race) =
        (streams[0].zeros(LEN)?, streams[0].zeros(LEN)?, Race::default());
    race.add(Role::Polygpu, move || {
        let (launch, len) = (Launch::linear(LEN), LEN as u32);
        let pair = || {
            // SAFETY: the buffers have `LEN` elements.
            unsafe {
                streams[0].launch(&add, launch, (&a, &a, &mut b, len))?;
                streams[1].launch(&add, launch, (&b, &b, &mut a, len))?;
            }
            Ok(())
        };
        time_to_completion(BATCH, pair, || Ok(streams[1].synchronize()?))
    });
    if let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) {
        let side = || Ok::<_, anyhow::Error>((raw.stream()?, raw.event()?, raw.alloc(LEN * 4)?));
        let (add, sides) = (raw.function(c"add")?, [side()?, side()?]);
        race.add(Role::Raw, move || {
            let pair = || {
                let [first, second] = &sides;
                for ((stream, done, input), (_, other, output)) in
                    [(first, second), (second, first)]
                {
                    let (stream, input): (CUstream, _) = (stream.handle, input.handle);
                    cu!(raw, cuStreamWaitEvent(stream, other.handle, 0));
                    raw.launch(add, stream, [input, input, output.handle], LEN as u32)?;
                    cu!(raw, cuEventRecord(done.handle, stream));
                }
                Ok(())
            };
            time_to_completion(BATCH, pair, || raw.synchronize(sides[1].0.handle))
        });
    }
    Ok(vec![race.run(name, 50)?])
}
