//! A pool of 16 GiB in 64 allocations, all of them saved. A rate is those bytes over the whole call.

use anyhow::Result;
use polygpu::{Backend, SleepingPool};

use super::copy::{Direction, raw_copy};
use crate::measure::{Cost, Race, Role, Row, time, time_then};
use crate::rig::Rig;

const ALLOCATIONS: usize = 64;
/// Pinning takes the raw recipe most of a second a GiB, so it does only this many allocations.
const RAW_ALLOCATIONS: usize = 4;
const TAG: &str = "weights";

fn race(rig: &Rig, name: &str, direction: Direction, keep: bool) -> Result<Row> {
    // The host backend's device memory is RAM.
    let each = if rig.context.device().backend() == Backend::Host { 4 << 20 } else { 256 << 20 };
    let (stream, pool) = (rig.context.stream()?, rig.context.sleeping_pool()?);
    pool.set_keep_host_copies(keep)?;
    let mut buffers = (0..ALLOCATIONS)
        .map(|_| pool.alloc::<u32>(TAG, each / 4))
        .collect::<Result<Vec<_>, _>>()?;
    buffers.iter_mut().try_for_each(|buffer| stream.fill(buffer, 0x1234_5678))?;
    let sleep = |pool: &SleepingPool| Ok(pool.sleep(&[TAG])?);
    let wake = |pool: &SleepingPool| Ok(pool.wake_all()?);

    let mut race = Race::default();
    race.add(Role::Polygpu, || match direction {
        Direction::Download => time_then(1, || sleep(&pool), || wake(&pool)),
        Direction::Upload => sleep(&pool).and_then(|()| time(1, || wake(&pool))),
    });
    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        let owned = (raw.stream()?, raw.alloc(each)?, raw.alloc_pinned(each)?);
        let (stream, device, kept) = (owned.0.handle, owned.1.handle, owned.2.handle);
        let for_all = |cost: Cost| Cost {
            wall_ns: cost.wall_ns * ALLOCATIONS as f64,
            cpu_ns: cost.cpu_ns * ALLOCATIONS as f64,
        };
        race.add(Role::Limit, move || {
            let _keep = &owned;
            time(RAW_ALLOCATIONS, || raw_copy(raw, direction, kept, device, each, stream))
                .map(for_all)
        });
        if direction == Direction::Download && !keep {
            race.add(Role::Raw, move || {
                let mut copies = Vec::new();
                let pin_and_copy = || {
                    let copy = raw.alloc_pinned(each)?;
                    raw_copy(raw, direction, copy.handle, device, each, stream)
                        .map(|()| copies.push(copy))
                };
                time(RAW_ALLOCATIONS, pin_and_copy).map(for_all)
            });
        }
    }
    let row = race.run(name, 3)?.moving(ALLOCATIONS * each);
    drop(buffers);
    rig.context.trim()?;
    Ok(row)
}

pub fn first(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    Ok(vec![race(rig, name, Direction::Download, false)?])
}

/// With the host copies kept.
pub fn again(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    Ok(vec![race(rig, name, Direction::Download, true)?])
}

/// With the host copies kept, and with them freed within the time.
pub fn wake(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    Ok(vec![
        race(rig, name, Direction::Upload, true)?,
        race(rig, &format!("{name}_and_free"), Direction::Upload, false)?,
    ])
}
