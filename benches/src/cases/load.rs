//! Loading weights: many slices as one batch, and a checkpoint from the page cache.

use std::io::Write;

use anyhow::{Result, ensure};
use polygpu::{Buffer, DataFile, Stream, Uploads};

use super::copy::{Direction, ordinary_memory, raw_copy};
use crate::measure::{Race, Role, Row, time};
use crate::raw::cu;
use crate::rig::Rig;

const GIB: usize = 1 << 30;
const MIB: usize = 1 << 20;
/// A layer of a model of a billion parameters in bf16, in the order of its checkpoint.
const LAYER: [usize; 9] =
    [4096, 32 * MIB, 32 * MIB, 32 * MIB, 4096, 2 * MIB, 8 * MIB, 8 * MIB, 2 * MIB];
/// The tensors start after a header, and so on no page's edge.
const HEADER_BYTES: usize = 16_808;

/// Buffers of these sizes, up to `total`, each with the sum of those before it.
fn buffers(
    stream: &Stream,
    sizes: impl Iterator<Item = usize>,
    total: usize,
) -> Result<Vec<(usize, Buffer<u8>)>> {
    let places = sizes.scan(0, |next, bytes| {
        let start = std::mem::replace(next, *next + bytes);
        (start < total).then(|| (start, bytes.min(total - start)))
    });
    places.map(|(start, bytes)| Ok((start, stream.alloc(bytes)?))).collect()
}

/// Adds the rate of pinned memory, a GiB at a time.
fn add_limit<'a>(race: &mut Race<'a>, rig: &'a Rig, total: usize) -> Result<()> {
    let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) else { return Ok(()) };
    let owned = (raw.stream()?, raw.alloc(GIB)?, raw.alloc_pinned(GIB)?);
    race.add(Role::Limit, move || {
        let (stream, device, pinned) = &owned;
        let copy =
            |_| raw_copy(raw, Direction::Upload, pinned.handle, device.handle, GIB, stream.handle);
        time(1, || (0..total / GIB).try_for_each(copy))
    });
    Ok(())
}

/// 1 GiB in pieces of 100 kB to 8 MiB, as many in each doubling, and then in the smallest alone.
pub fn many(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (stream, host) = (rig.context.stream()?, ordinary_memory().into_inner());
    let mut random = fastrand::Rng::with_seed(3);
    let mut row = |name: &str, largest: usize| -> Result<Row> {
        let size = || (1e5 * (largest as f64 / 1e5).powf(random.f64())) as usize;
        let mut buffers = buffers(&stream, std::iter::repeat_with(size), GIB)?;
        let copies: Vec<_> = buffers
            .iter()
            .map(|(start, it)| (&host[*start..][..it.len()], it.device_ptr()))
            .collect();
        let mut race = Race::default();
        race.add(Role::Polygpu, || {
            time(1, || {
                let mut uploads = Uploads::new();
                for (start, buffer) in &mut buffers {
                    uploads.slice(&host[*start..][..buffer.len()], buffer)?;
                }
                Ok(stream.upload_all(uploads)?)
            })
        });
        if let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) {
            let stream = raw.stream()?;
            race.add(Role::Raw, move || {
                let stream = &stream;
                time(1, || {
                    for (source, target) in &copies {
                        cu!(
                            raw,
                            cuMemcpyHtoDAsync(
                                target.address(),
                                source.as_ptr().cast(),
                                source.len(),
                                stream.handle
                            )
                        );
                    }
                    raw.synchronize(stream.handle)
                })
            });
        }
        add_limit(&mut race, rig, GIB)?;
        Ok(race.run(name, 5)?.moving(GIB))
    };
    Ok(vec![row(name, 8 * MIB)?, row(&format!("{name}_100kB"), 100_000)?])
}

pub fn file(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    const TOTAL: usize = 4 * GIB;
    let (stream, host) = (rig.context.stream()?, ordinary_memory().into_inner());
    let mut written = tempfile::NamedTempFile::new()?;
    written.write_all(&[0; HEADER_BYTES])?;
    (0..TOTAL / GIB).try_for_each(|_| written.write_all(&host))?;
    let (file, mut buffers) =
        (DataFile::open(written.path())?, buffers(&stream, LAYER.into_iter().cycle(), TOTAL)?);
    let mut race = Race::default();
    race.add(Role::Polygpu, || {
        time(1, || {
            let mut uploads = Uploads::new();
            for (start, buffer) in &mut buffers {
                uploads.file(&file, (HEADER_BYTES + *start) as u64, buffer)?;
            }
            Ok(stream.upload_all(uploads)?)
        })
    });
    add_limit(&mut race, rig, TOTAL)?;
    let row = race.run(name, 5)?.moving(TOTAL);
    let (start, buffer) = &buffers[3];
    ensure!(stream.download(buffer)? == host[*start..][..buffer.len()], "a tensor is wrong");
    Ok(vec![row])
}
