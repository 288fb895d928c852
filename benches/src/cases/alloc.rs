//! Stream-ordered allocation. The raw driver and cudarc use the driver's pool.

use std::hint::black_box;

use anyhow::Result;
use polygpu::Launch;

use super::launch::{BATCH, LEN, cudarc_launch};
use crate::measure::{Race, Role, Row, time, time_then};
use crate::raw::{cu, cu_get};
use crate::rig::{Binary, Rig};

const MIB: usize = 1 << 20;

fn race(rig: &Rig, name: &str, bytes: usize, synchronize: bool, batch: usize) -> Result<Vec<Row>> {
    let mut race = Race::default();
    let stream = rig.context.stream()?;
    race.add(Role::Polygpu, move || {
        time(batch, || {
            drop(black_box(stream.alloc::<u8>(bytes)?));
            if synchronize { Ok(stream.synchronize()?) } else { Ok(()) }
        })
    });
    if let Some(peers) = &rig.peers {
        let (raw, stream) = (&peers.raw, peers.raw.stream()?);
        race.add(Role::Raw, move || {
            let stream = &stream;
            time(batch, || {
                let address = cu_get!(raw, cuMemAllocAsync(bytes, stream.handle));
                cu!(raw, cuMemFreeAsync(address, stream.handle));
                if synchronize { raw.synchronize(stream.handle) } else { Ok(()) }
            })
        });
        let stream = peers.cudarc.new_stream()?;
        race.add(Role::Cudarc, move || {
            time(batch, || {
                // SAFETY: the memory is never read.
                drop(unsafe { stream.alloc::<u8>(bytes) }?);
                if synchronize { Ok(stream.synchronize()?) } else { Ok(()) }
            })
        });
    }
    Ok(vec![race.run(name, 50)?])
}

pub fn free(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, MIB, false, 1000)
}

pub fn free_and_synchronize(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, 64 * MIB, true, 20)
}

/// A launch whose output is a temporary of 1 MiB. The limit is a raw launch alone.
pub fn launch_and_free(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let mut race = Race::default();
    let (add, stream): (Binary, _) = (rig.module.kernel("add")?, rig.context.stream()?);
    let (a, b) = (stream.zeros(LEN)?, stream.zeros(LEN)?);
    race.add(Role::Polygpu, move || {
        let step = || {
            let mut sum = stream.alloc(MIB / 4)?;
            // SAFETY: the three buffers have at least `LEN` elements.
            unsafe { stream.launch(&add, Launch::linear(LEN), (&a, &b, &mut sum, LEN as u32)) }?;
            Ok(())
        };
        time_then(BATCH, step, || Ok(stream.synchronize()?))
    });
    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        for role in [Role::Raw, Role::Limit] {
            let (add, owned) = (
                raw.function(c"add")?,
                (raw.stream()?, [raw.alloc(MIB)?, raw.alloc(MIB)?, raw.alloc(MIB)?]),
            );
            race.add(role, move || {
                let (stream, memory) = &owned;
                let (stream, [a, b, kept]) =
                    (stream.handle, memory.each_ref().map(|memory| memory.handle));
                let step = || {
                    if role == Role::Limit {
                        return raw.launch(add, stream, [a, b, kept], LEN as u32);
                    }
                    let sum = cu_get!(raw, cuMemAllocAsync(MIB, stream));
                    raw.launch(add, stream, [a, b, sum], LEN as u32)?;
                    cu!(raw, cuMemFreeAsync(sum, stream));
                    Ok(())
                };
                time_then(BATCH, step, || raw.synchronize(stream))
            });
        }
        let (add, stream) = (peers.cudarc_module.load_function("add")?, peers.cudarc.new_stream()?);
        let (a, b) = (stream.alloc_zeros(LEN)?, stream.alloc_zeros(LEN)?);
        race.add(Role::Cudarc, move || {
            // SAFETY: the memory is never read.
            let step =
                || cudarc_launch(&stream, &add, [&a, &b], &mut unsafe { stream.alloc(MIB / 4) }?);
            time_then(BATCH, step, || Ok(stream.synchronize()?))
        });
    }
    Ok(vec![race.run(name, 200)?])
}
