//! Words that streams write and wait for.

use polygpu_sys::cuda::*;

use super::memory::Kind;
use super::stream::Need;
use super::vmm::{READ, WRITE};
use super::{Args, Done, INVALID_VALUE, Row, State, forbid, require};

/// The flags of a wait, the same for both vendors.
const AT_LEAST: i32 = 0;
const EQUAL: i32 = 1;

/// A write or a wait.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    address: u64,
    width: usize,
    value: u64,
    flags: i32,
    /// Of a wait.
    mask: Option<u64>,
}

pub(super) const CALLS: &[Row] = &[
    ("cuStreamWriteValue32_v2 hipStreamWriteValue32", |s, a| single(s, a, 4, None)),
    ("cuStreamWriteValue64_v2 hipStreamWriteValue64", |s, a| single(s, a, 8, None)),
    ("cuStreamWaitValue32_v2", |s, a| single(s, a, 4, Some(u64::MAX))),
    ("cuStreamWaitValue64_v2", |s, a| single(s, a, 8, Some(u64::MAX))),
    ("hipStreamWaitValue32", |s, a| single(s, a, 4, Some(a.word(4)))),
    ("hipStreamWaitValue64", |s, a| single(s, a, 8, Some(a.word(4)))),
    ("cuStreamBatchMemOp_v2 hipStreamBatchMemOp", batch),
];

fn single(state: &mut State, args: &Args, width: usize, mask: Option<u64>) -> Done {
    let (address, value, flags) = (args.word(1), args.word(2), args.int(3));
    Operation { address, width, value, flags, mask }.enqueue(state, args.word(0))
}

fn batch(state: &mut State, args: &Args) -> Done {
    let (count, is_hip) = (args.int(1) as usize, state.spec.is_hip());
    let is_refused = is_hip && state.spec.version >= (7, 2);
    require(!is_refused && (1..256).contains(&count) && args.int(3) == 0, INVALID_VALUE)?;
    let mut operations = Vec::new();
    for it in args.list::<CUstreamBatchMemOpParams>(2, count)? {
        let (width, mask) = match it.operation {
            CU_STREAM_MEM_OP_WRITE_VALUE_32 => (4, None),
            CU_STREAM_MEM_OP_WRITE_VALUE_64 => (8, None),
            CU_STREAM_MEM_OP_WAIT_VALUE_32 => (4, Some(u64::MAX)),
            CU_STREAM_MEM_OP_WAIT_VALUE_64 => (8, Some(u64::MAX)),
            other => return forbid(true, &format!("{other:?} is not modelled")),
        };
        let (address, value, flags) = (it.address, it.value, it.flags as i32);
        operations.push(Operation { address, width, value, flags, mask });
    }
    // On HIP, writes overtake waits.
    operations.sort_by_key(|operation| is_hip && operation.mask.is_some());
    operations.into_iter().try_for_each(|operation| operation.enqueue(state, args.word(0)))
}

impl Operation {
    fn enqueue(self, state: &mut State, stream: u64) -> Done {
        let Self { address, width, value, flags, mask } = self;
        require(address.is_multiple_of(width as u64), INVALID_VALUE)?;
        let uses = state.reachable(address, width, if mask.is_some() { READ } else { WRITE })?;
        forbid(state.memory.any(uses[0])?.1.kind == Kind::Managed, "a word in managed memory")?;
        forbid(
            flags != AT_LEAST && (flags != EQUAL || mask.is_none()),
            "the flag is not modelled",
        )?;
        if mask.is_some() {
            return state.enqueue_after(stream, Need::Word(self), uses, |_| Ok(()));
        }
        state
            .enqueue(stream, uses, move |state| state.write(address, &value.to_le_bytes()[..width]))
    }

    /// Whether a wait is over. CUDA's "at least" is cyclic, and HIP's is not.
    pub(super) fn is_met(self, state: &State) -> Done<bool> {
        let mut word = [0; 8];
        word[..self.width].copy_from_slice(&state.read(self.address, self.width)?);
        let [word, value] = [u64::from_le_bytes(word) & self.mask.unwrap_or(0), self.value]
            .map(|number| number << (64 - 8 * self.width));
        let is_past = state.spec.by_vendor(word.wrapping_sub(value) as i64 >= 0, word >= value);
        Ok(if self.flags == EQUAL { word == value } else { is_past })
    }
}
