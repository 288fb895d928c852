//! Mapping and growing, a page at a time.

use std::time::{Duration, Instant};

use anyhow::Result;
use polygpu::GrowOptions;
use polygpu::vmm::{Location, Protection};
use polygpu_sys::cuda::*;

use crate::measure::{Cost, Race, Role, Row, time};
use crate::raw::{Raw, cu, cu_get};
use crate::rig::Rig;

const PAGE: usize = 2 << 20;
const STEPS: usize = 64;
/// Between two steps of `grow`: a thousand tokens a second, each of which takes a page.
const PACE: Duration = Duration::from_millis(1);

fn raw_map(raw: &Raw, address: CUdeviceptr) -> Result<CUmemGenericAllocationHandle> {
    let location = CUmemLocation { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    let properties =
        CUmemAllocationProp { kind: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
    let handle = cu_get!(raw, cuMemCreate(PAGE, &properties, 0));
    cu!(raw, cuMemMap(address, PAGE, 0, handle, 0));
    cu!(
        raw,
        cuMemSetAccess(
            address,
            PAGE,
            &CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE },
            1
        )
    );
    Ok(handle)
}

fn raw_unmap(raw: &Raw, address: CUdeviceptr, handle: CUmemGenericAllocationHandle) -> Result<()> {
    cu!(raw, cuMemUnmap(address, PAGE));
    cu!(raw, cuMemRelease(handle));
    Ok(())
}

/// Runs `sample` in a reservation of its own, as polygpu's side does.
fn in_raw_reservation(raw: &Raw, sample: impl FnOnce(CUdeviceptr) -> Result<Cost>) -> Result<Cost> {
    let address = cu_get!(raw, cuMemAddressReserve(STEPS * PAGE, PAGE, 0, 0));
    let cost = sample(address)?;
    cu!(raw, cuMemAddressFree(address, STEPS * PAGE));
    Ok(cost)
}

/// Create, map, set access, unmap and release.
pub fn map(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    const BATCH: usize = 10;
    let mut race = Race::default();
    race.add(Role::Polygpu, || {
        let reservation = rig.context.reserve(STEPS * PAGE)?;
        time(BATCH, || {
            let memory = rig.context.alloc_physical(PAGE, Location::Device, None)?;
            // SAFETY: nothing uses the mapping.
            Ok(unsafe { reservation.map(0, &memory, Protection::ReadWrite) }?.unmap()?)
        })
    });
    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        race.add(Role::Raw, || {
            in_raw_reservation(raw, |address| {
                time(BATCH, || raw_unmap(raw, address, raw_map(raw, address)?))
            })
        });
    }
    Ok(vec![race.run(name, 150)?])
}

/// The mean time in `step`, so that the occasional slow one counts.
fn paced(mut step: impl FnMut(usize) -> Result<()>) -> Result<Cost> {
    let mut inside = Duration::ZERO;
    let all = time(1, || {
        (0..STEPS).try_for_each(|index| {
            let pause = Instant::now();
            // Busy, like a thread that queues a token's kernels.
            while pause.elapsed() < PACE {
                std::hint::spin_loop();
            }
            let start = Instant::now();
            step(index).inspect(|()| inside += start.elapsed())
        })
    })?;
    let (inside, busy) = (inside.as_nanos() as f64, PACE.as_nanos() as f64);
    Ok(Cost { wall_ns: inside / STEPS as f64, cpu_ns: (all.cpu_ns / STEPS as f64 - busy).max(0.0) })
}

/// The caller's time to add a page, with 16 mapped ahead.
pub fn grow(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let mut race = Race::default();
    race.add(Role::Polygpu, || {
        // Room to spare, so that the background works to the last step.
        let mut buffer = rig
            .context
            .alloc_growable::<u8>(2 * STEPS * PAGE, &GrowOptions::new().ahead_bytes(16 * PAGE))?;
        let cost = paced(|step| Ok(buffer.resize((step + 1) * PAGE)?))?;
        drop(buffer);
        rig.context.trim()?;
        Ok(cost)
    });
    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        race.add(Role::Raw, || {
            in_raw_reservation(raw, |start| {
                let mut pages = Vec::with_capacity(STEPS);
                let cost = paced(|step| {
                    let address = start + (step * PAGE) as CUdeviceptr;
                    raw_map(raw, address).map(|handle| pages.push((address, handle)))
                })?;
                pages
                    .into_iter()
                    .try_for_each(|(address, handle)| raw_unmap(raw, address, handle))?;
                Ok(cost)
            })
        });
    }
    Ok(vec![race.run(name, 11)?])
}
