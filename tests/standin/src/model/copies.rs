//! Copies and fills. Pageable memory is dealt with during the call, and any other only when the
//! stream gets there. Some of HIP's copies make the caller wait for the stream.

use polygpu_sys::cuda::{CU_MEMORYTYPE_HOST, CUDA_MEMCPY2D};
use polygpu_sys::hip::{hipMemcpyDeviceToHost, hipMemcpyHostToDevice, hipMemcpyKind};

use super::vmm::{READ, WRITE};
use super::{Args, Done, Row, State, Stop, forbid, require};

pub(super) const CALLS: &[Row] = &[
    ("cuMemcpyHtoDAsync_v2 hipMemcpyHtoDAsync", |s, a| match s.mapped(a.word(1)) {
        Some(source) => copy(s, a.word(0), source, a.size(2), a.word(3)),
        None => {
            forbid(s.is_capturing(a.word(3))?, "a graph keeps the address of pageable memory")?;
            store(s, a.word(0), a.list(1, a.size(2))?, a.word(3))?;
            let waits =
                s.spec.is_hip_in(..(6, 4)) || s.spec.is_hip() && s.counts_as_host(a.word(0))?;
            if waits { s.synchronize(a.word(3)) } else { Ok(()) }
        }
    }),
    ("cuMemcpyDtoHAsync_v2 hipMemcpyDtoHAsync", |s, a| {
        if let Some(target) = s.mapped(a.word(0)) {
            return copy(s, target, a.word(1), a.size(2), a.word(3));
        }
        forbid(s.allocation(a.word(0), 1).is_ok(), "a device address for the host's side")?;
        s.reachable(a.word(1), a.size(2), READ)?;
        s.synchronize(a.word(3))?;
        a.write(a.word(0), &s.read(a.word(1), a.size(2))?)
    }),
    ("cuMemcpyDtoDAsync_v2 hipMemcpyDtoDAsync", |s, a| {
        copy(s, a.word(0), a.word(1), a.size(2), a.word(3))
    }),
    ("cuMemcpy2DAsync_v2", |s, a| {
        let it = a.list::<CUDA_MEMCPY2D>(0, 1)?[0];
        let corner = [it.srcXInBytes, it.srcY, it.dstXInBytes, it.dstY];
        forbid(corner != [0; 4], "offsets are not modelled")?;
        let side = |kind, host, device| match kind {
            CU_MEMORYTYPE_HOST => pinned(s, host),
            _ => Ok(device),
        };
        let target = (side(it.dstMemoryType, it.dstHost as u64, it.dstDevice)?, it.dstPitch);
        let source = (side(it.srcMemoryType, it.srcHost as u64, it.srcDevice)?, it.srcPitch);
        copy_rows(s, target, source, (it.WidthInBytes, it.Height), a.word(1))
    }),
    ("hipMemcpy2DAsync", |s, a| {
        let side = |index, host_kind| match hipMemcpyKind(a.int(6)) == host_kind {
            true => pinned(s, a.word(index)),
            false => Ok(a.word(index)),
        };
        let target = (side(0, hipMemcpyDeviceToHost)?, a.size(1));
        let source = (side(2, hipMemcpyHostToDevice)?, a.size(3));
        let (width, rows) = (a.size(4), a.size(5));
        for (start, pitch) in [target, source] {
            let parts = s.reachable(start, rows.saturating_sub(1) * pitch + width, READ)?;
            // It checks the bounds against the first mapping.
            require(parts.len() <= 1, super::INVALID_VALUE)?;
        }
        copy_rows(s, target, source, (width, rows), a.word(7))
    }),
    ("cuMemcpyPeerAsync hipMemcpyPeerAsync", |s, a| {
        let mut uses = Vec::new();
        for (side, access) in [(0, WRITE), (2, READ)] {
            let (start, owner) = (s.allocation(a.word(side), 1)?, s.named(a, side + 1)?);
            forbid(s.memory.any(start)?.0 != owner, "the memory is not that peer's")?;
            uses.extend(s.reachable_by(owner, a.word(side), a.size(4), access)?);
        }
        let (target, source, len) = (a.word(0), a.word(2), a.size(4));
        s.enqueue(a.word(5), uses, move |s| s.move_bytes(target, source, len))
    }),
    ("cuMemsetD8Async hipMemsetD8Async", fill::<1>),
    ("cuMemsetD16Async hipMemsetD16Async", fill::<2>),
    ("cuMemsetD32Async hipMemsetD32Async", fill::<4>),
];

fn pinned(state: &State, host: u64) -> Done<u64> {
    state.mapped(host).ok_or_else(|| Stop::Violation("the host's side is not pinned".into()))
}

fn copy(state: &mut State, target: u64, source: u64, len: usize, stream: u64) -> Done {
    copy_rows(state, (target, len), (source, len), (len, 1), stream)
}

/// Each side is a device address and a pitch.
fn copy_rows(
    state: &mut State,
    target: (u64, usize),
    source: (u64, usize),
    (width, rows): (usize, usize),
    stream: u64,
) -> Done {
    forbid(width == 0 || rows == 0, "an empty copy")?;
    let mut uses = Vec::new();
    for ((start, pitch), access) in [(target, WRITE), (source, READ)] {
        require(pitch >= width, state.spec.by_vendor(super::INVALID_VALUE, 12))?;
        uses.extend(state.reachable(start, (rows - 1) * pitch + width, access)?);
    }
    state.enqueue(stream, uses, move |state| {
        (0..rows).try_for_each(|row| {
            let [target, source] = [target, source].map(|(at, pitch)| at + (row * pitch) as u64);
            state.move_bytes(target, source, width)
        })
    })?;
    let is_on_host = state.counts_as_host(target.0)? && state.counts_as_host(source.0)?;
    let waits = is_on_host && state.spec.is_hip_in((6, 4)..) && !state.is_capturing(stream)?;
    if waits { state.synchronize(stream) } else { Ok(()) }
}

fn fill<const WIDTH: usize>(state: &mut State, args: &Args) -> Done {
    forbid(!args.size(0).is_multiple_of(WIDTH), "a misaligned address")?;
    let bytes = args.int(1).to_le_bytes()[..WIDTH].repeat(args.size(2));
    // It checks the bounds against the first mapping.
    let spans = state.reachable(args.word(0), bytes.len(), WRITE)?.len() > 1;
    require(!(spans && state.spec.is_hip_in(..(6, 4))), super::INVALID_VALUE)?;
    let (target, stream) = (args.word(0), args.word(3));
    store(state, target, bytes, stream)?;
    let is_pinned = state.counts_as_host(target)? && !state.is_managed(target)?;
    let waits = is_pinned && state.spec.is_hip_in(..(7, 2)) && !state.is_capturing(stream)?;
    if waits { state.synchronize(stream) } else { Ok(()) }
}

fn store(state: &mut State, target: u64, bytes: Vec<u8>, stream: u64) -> Done {
    let uses = state.reachable(target, bytes.len(), WRITE)?;
    state.enqueue(stream, uses, move |state| state.write(target, &bytes))
}

impl State {
    fn move_bytes(&mut self, target: u64, source: u64, len: usize) -> Done {
        self.read(source, len).and_then(|bytes| self.write(target, &bytes))
    }
}
