//! Tensor maps. One holds its description, in place of the hardware's encoding.

use super::vmm::READ;
use super::{Args, Done, INVALID_VALUE, NOT_SUPPORTED, Row, State, require};

pub(super) const CALLS: &[Row] = &[("cuTensorMapEncodeTiled", encode)];

/// By `CUtensorMapDataType`.
const ELEMENT_BYTES: [u64; 10] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2];

/// The words of a map: address, element type, swizzle, then size, stride and tile of each axis.
/// The innermost axis has no stride.
fn encode(state: &mut State, args: &Args) -> Done {
    require(state.current_gpu()?.capability() >= 90, NOT_SUPPORTED)?;
    let valid = |holds| require(holds, INVALID_VALUE);
    let (kind, rank, address) = (args.int(1) as usize, args.int(2) as usize, args.word(3));
    valid(args.word(0).is_multiple_of(64) && address.is_multiple_of(16))?;
    valid(kind < ELEMENT_BYTES.len() && (1..=5).contains(&rank) && args.word(5) != 0)?;
    let (sizes, strides) = (args.list::<u64>(4, rank)?, args.list::<u64>(5, rank - 1)?);
    let (tile, steps) = (args.list::<u32>(6, rank)?, args.list::<u32>(7, rank)?);
    valid(sizes.iter().all(|size| (1..=1 << 32).contains(size)))?;
    valid(strides.iter().all(|&stride| stride.is_multiple_of(16) && stride < 1 << 40))?;
    valid(tile.iter().all(|size| (1..=256).contains(size)))?;
    valid(steps.iter().all(|step| (1..=8).contains(step)))?;
    let (row, swizzle) = (u64::from(tile[0]) * ELEMENT_BYTES[kind], args.int(9) as u64);
    valid(args.int(8) == 0 && swizzle <= 3 && row.is_multiple_of(16))?;
    valid(swizzle == 0 || row <= 16 << swizzle)?;
    let outer = sizes[1..].iter().zip(&strides).map(|(size, stride)| (size - 1) * stride);
    state.reachable(
        address,
        (outer.sum::<u64>() + sizes[0] * ELEMENT_BYTES[kind]) as usize,
        READ,
    )?;

    let mut words = vec![address, kind as u64, swizzle, sizes[0], tile[0].into()];
    words.extend((1..rank).flat_map(|axis| [sizes[axis], strides[axis - 1], tile[axis].into()]));
    words.resize(16, 0);
    args.write(args.word(0), &words)
}
