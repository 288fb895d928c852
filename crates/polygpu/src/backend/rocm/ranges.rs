//! Reserving addresses on a release that must never be given a range back.
//!
//! There a range that polygpu is finished with is kept, empty, for a later reservation. It takes
//! no memory. Sizes are rounded up by at most a quarter, so that there are few distinct ones, and
//! of each there are only as many ranges as were ever in use at once. Addresses belong to the
//! process, so all devices share the ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::Result;
use crate::backend::Address;
use crate::sync::lock;

static RANGES: Mutex<Ranges> =
    Mutex::new(Ranges { spare: BTreeSet::new(), lent: BTreeMap::new(), stuck: BTreeSet::new() });

struct Ranges {
    /// As size and start.
    spare: BTreeSet<(usize, Address)>,
    /// The whole size of each range in use, by its start.
    lent: BTreeMap<Address, usize>,
    /// The mappings that failed to unmap.
    stuck: BTreeSet<Address>,
}

/// At least `bytes` of addresses: a spare range, or one that `from_hip` reserves, given a size.
pub(super) fn take(
    bytes: usize,
    alignment: usize,
    from_hip: impl Fn(usize) -> Result<Address>,
) -> Result<Address> {
    let step = bytes.checked_next_power_of_two().map_or(1, |power| (power / 8).max(1));
    let rounded = bytes.checked_next_multiple_of(step).unwrap_or(bytes);
    let mut ranges = lock(&RANGES);
    let is_aligned =
        |range: &&(usize, Address)| range.1.is_multiple_of(alignment.max(1) as Address);
    let smallest = ranges.spare.range((bytes, 0)..).find(is_aligned).copied();
    let (size, start) = match smallest {
        Some(range) if range.0 <= rounded => range,
        _ => match from_hip(rounded) {
            Ok(start) => (rounded, start),
            Err(error) if error.kind() != crate::ErrorKind::OutOfMemory => return Err(error),
            // Addresses have run out, so a range that is too large will do, or the exact size.
            Err(_) => smallest.map_or_else(|| from_hip(bytes).map(|start| (bytes, start)), Ok)?,
        },
    };
    ranges.spare.remove(&(size, start));
    ranges.lent.insert(start, size);
    Ok(start)
}

/// Notes how the latest attempt to unmap `address` went.
pub(super) fn note_unmap(address: Address, has_worked: bool) {
    let stuck = &mut lock(&RANGES).stuck;
    if has_worked {
        stuck.remove(&address)
    } else {
        stuck.insert(address)
    };
}

/// Keeps a range that [`take`] gave. One with a mapping that is stuck is never used again.
pub(super) fn keep(start: Address) {
    let mut ranges = lock(&RANGES);
    if let Some(size) = ranges.lent.remove(&start)
        && ranges.stuck.range(start..start + size as Address).next().is_none()
    {
        ranges.spare.insert((size, start));
    }
}
