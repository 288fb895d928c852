//! Copies between ordinary memory and the device, each timed to its completion.

use std::cell::RefCell;
use std::ffi::c_void;
use std::hint::black_box;

use anyhow::{Result, ensure};
use polygpu::TransferOptions;

use crate::measure::{Race, Role, Row, time};
use crate::raw::{Raw, cu};
use crate::rig::Rig;

const GIB: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Upload,
    Download,
}

/// Touched, and not one repeated byte.
pub fn ordinary_memory() -> RefCell<Vec<u8>> {
    let pattern: Vec<_> = (0..=250).collect();
    let mut bytes = pattern.repeat(GIB.div_ceil(pattern.len()));
    bytes.truncate(GIB);
    RefCell::new(bytes)
}

pub fn raw_copy(
    raw: &Raw,
    direction: Direction,
    host: *mut c_void,
    device: u64,
    bytes: usize,
    stream: polygpu_sys::cuda::CUstream,
) -> Result<()> {
    match direction {
        Direction::Upload => cu!(raw, cuMemcpyHtoDAsync(device, host, bytes, stream)),
        Direction::Download => cu!(raw, cuMemcpyDtoHAsync(host, device, bytes, stream)),
    }
    raw.synchronize(stream)
}

/// polygpu and the raw driver; with `everyone`, also cudarc and the rate of pinned memory.
fn race(
    rig: &Rig,
    name: &str,
    direction: Direction,
    host: &RefCell<Vec<u8>>,
    bytes: usize,
    everyone: bool,
) -> Result<Row> {
    let batch = ((1 << 20) / bytes).clamp(1, 20);
    let mut race = Race::default();
    let stream = rig.context.stream()?;
    let mut buffer = stream.upload(&host.borrow()[..bytes])?;
    race.add(Role::Polygpu, move || {
        let host = &mut host.borrow_mut()[..bytes];
        time(batch, || match direction {
            Direction::Upload => {
                Ok(stream.upload_into(host, &mut buffer).and_then(|()| stream.synchronize())?)
            }
            Direction::Download => Ok(stream.download_into(&buffer, host)?),
        })
    });
    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        for &role in if everyone { &[Role::Raw, Role::Limit][..] } else { &[Role::Raw] } {
            let owned = (
                raw.stream()?,
                raw.alloc(bytes)?,
                (role == Role::Limit).then(|| raw.alloc_pinned(bytes)).transpose()?,
            );
            raw_copy(
                raw,
                Direction::Upload,
                host.borrow_mut().as_mut_ptr().cast(),
                owned.1.handle,
                bytes,
                owned.0.handle,
            )?;
            race.add(role, move || {
                let (stream, device, pinned) = &owned;
                let host = pinned
                    .as_ref()
                    .map_or(host.borrow_mut().as_mut_ptr().cast(), |pinned| pinned.handle);
                time(batch, || raw_copy(raw, direction, host, device.handle, bytes, stream.handle))
            });
        }
        if everyone {
            let stream = peers.cudarc.new_stream()?;
            let mut buffer = stream.clone_htod(&host.borrow()[..bytes])?;
            race.add(Role::Cudarc, move || {
                let host = &mut host.borrow_mut()[..bytes];
                time(batch, || {
                    match direction {
                        Direction::Upload => stream.memcpy_htod(host, &mut buffer)?,
                        Direction::Download => stream.memcpy_dtoh(&buffer, host)?,
                    }
                    Ok(stream.synchronize()?)
                })
            });
        }
    }
    let rounds = if everyone { 7 } else { ((256 << 20) / bytes).clamp(3, 151) };
    Ok(race.run(name, rounds)?.moving(bytes))
}

pub fn upload(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    Ok(vec![race(rig, name, Direction::Upload, &ordinary_memory(), GIB, true)?])
}

pub fn download(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    Ok(vec![race(rig, name, Direction::Download, &ordinary_memory(), GIB, true)?])
}

/// Into a new `Vec`, which is dropped within the time.
pub fn download_new(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let mut race = Race::default();
    let stream = rig.context.stream()?;
    let buffer = stream.upload(&ordinary_memory().borrow())?;
    race.add(Role::Polygpu, move || {
        time(1, || Ok(stream.download(&buffer).map(black_box).map(drop)?))
    });
    if let Some(peers) = &rig.peers {
        let stream = peers.cudarc.new_stream()?;
        let buffer = stream.clone_htod(&ordinary_memory().borrow()[..])?;
        race.add(Role::Cudarc, move || {
            time(1, || {
                let _elements = black_box(stream.clone_dtoh(&buffer)?);
                Ok(stream.synchronize()?)
            })
        });
    }
    Ok(vec![race.run(name, 3)?.moving(GIB)])
}

/// The sizes at which waking the copy threads may cost more than they save, by their number.
pub fn download_threads(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (host, mut rows) = (ordinary_memory(), Vec::new());
    for threads in [2, 4, 16] {
        rig.context.set_transfer_options(&TransferOptions::new().threads(threads))?;
        for mebibytes in [2, 4, 16] {
            let name = format!("{name}_{threads}_{mebibytes}MiB");
            rows.push(race(rig, &name, Direction::Download, &host, mebibytes << 20, false)?);
        }
    }
    rig.context.set_transfer_options(&TransferOptions::new())?;
    Ok(rows)
}

/// 4 B to 1 GiB by powers of 4, and the size at which the route changes; in both directions.
pub fn sizes(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (host, mut rows) = (ordinary_memory(), Vec::new());
    for (direction, way, change) in
        [(Direction::Upload, "up", 4 << 20), (Direction::Download, "down", 2 << 20)]
    {
        let mut sizes: Vec<usize> =
            (1..=15).map(|power| 1 << (2 * power)).chain([change]).collect();
        sizes.sort_unstable();
        sizes.dedup();
        for bytes in sizes {
            let unit = bytes.ilog2() as usize / 10;
            let name = format!(
                "{name}_{way}_{}{}",
                bytes >> (10 * unit),
                ["B", "KiB", "MiB", "GiB"][unit]
            );
            rows.push(race(rig, &name, direction, &host, bytes, false)?);
        }
    }
    Ok(rows)
}

/// The same, from a thread that may use two cores. The copy threads are started anew from it, and
/// inherit that.
pub fn sizes_on_two_cores(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let restart = || rig.context.set_transfer_options(&TransferOptions::new());
    let confined = || {
        keep_two_cores()?;
        rig.peers.iter().try_for_each(|peers| peers.raw.bind_thread())?;
        restart()?;
        sizes(rig, name)
    };
    let rows = std::thread::scope(|scope| scope.spawn(confined).join().expect("the case panicked"));
    restart()?;
    rows
}

fn keep_two_cores() -> Result<()> {
    // SAFETY: the set is plain bits, and as large as the calls are told.
    unsafe {
        let (mut cores, bytes) =
            (std::mem::zeroed::<libc::cpu_set_t>(), size_of::<libc::cpu_set_t>());
        ensure!(
            libc::sched_getaffinity(0, bytes, &mut cores) == 0,
            std::io::Error::last_os_error()
        );
        let allowed: Vec<_> =
            (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &cores)).collect();
        allowed.iter().skip(2).for_each(|&core| libc::CPU_CLR(core, &mut cores));
        ensure!(libc::sched_setaffinity(0, bytes, &cores) == 0, std::io::Error::last_os_error());
    }
    Ok(())
}
