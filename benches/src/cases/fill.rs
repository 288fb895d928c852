//! Filling with elements that are wider than the drivers' own fills take.

use anyhow::{Result, ensure};
use polygpu::Pod;

use crate::measure::{Race, Role, Row, time};
use crate::raw::cu;
use crate::rig::Rig;

const GIB: usize = 1 << 30;

/// The peer fills as many bytes with 32 bits: the raw driver, or polygpu itself where there is none.
fn race<T: Pod + PartialEq>(rig: &Rig, name: &str, value: T) -> Result<Row> {
    const WORD: u32 = 0x0102_0304;
    let (stream, len) = (rig.context.stream()?, GIB / size_of::<T>());
    let (mut wide, bytes) = (stream.alloc::<T>(len)?, len * size_of::<T>());
    let mut race = Race::default();
    race.add(Role::Polygpu, || {
        time(1, || Ok(stream.fill(&mut wide, value).and_then(|()| stream.synchronize())?))
    });
    if let Some(peers) = &rig.peers {
        let (raw, owned) = (&peers.raw, (peers.raw.stream()?, peers.raw.alloc(bytes)?));
        race.add(Role::Raw, move || {
            let (stream, memory) = &owned;
            time(1, || {
                cu!(raw, cuMemsetD32Async(memory.handle, WORD, bytes / 4, stream.handle));
                raw.synchronize(stream.handle)
            })
        });
    } else {
        let (stream, mut words) = (&stream, stream.alloc(bytes / 4)?);
        race.add(Role::Limit, move || {
            time(1, || Ok(stream.fill(&mut words, WORD).and_then(|()| stream.synchronize())?))
        });
    }
    let row = race.run(name, 21)?;
    let last = stream.download(&wide.slice(len - 1000..)?)?;
    ensure!(last == [value; 1000], "the fill is wrong");
    Ok(row)
}

pub fn wide(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    Ok(vec![race(rig, name, 0.1f64)?, race(rig, &format!("{name}_f32x3"), [1f32, 2.0, 3.0])?])
}
