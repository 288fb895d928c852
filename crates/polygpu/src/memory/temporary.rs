//! A buffer that was allocated in a capture, and what may be done with it outside its graph.
//!
//! A capture gives the memory of a dropped buffer to a later one, without knowing whether that one
//! will outlive the capture. If it does, every replay first writes other values to its memory. Such
//! a *recycled* buffer can only carry a result out of the graph, and any other use is refused.
//! A buffer whose memory nothing had before is like any other.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Access, Allocation, Hold};
use crate::order::Effect;
use crate::sync::lock;
use crate::{Error, Result, StateReason, process};

const ALLOCATE_BEFORE: &str = "allocate a graph's input and state before its capture";

/// What the buffers of one capture share with its graph.
#[derive(Default)]
pub(crate) struct Results {
    /// The graph has been replayed, and since then none that may use the same memory.
    are_fresh: AtomicBool,
    /// The buffers that were written outside the graph. It may read them at every replay, so their
    /// memory goes to no other buffer, even after they are dropped.
    inputs: Mutex<Vec<Hold>>,
    /// The recycled buffers in which a kernel has left values that nothing has read.
    unread: Mutex<BTreeSet<usize>>,
}

impl Results {
    pub fn set_fresh(&self, are_fresh: bool) {
        self.are_fresh.store(are_fresh, Relaxed);
    }

    /// Fails, once, if a kernel's values are still unread. They can only be meant for this replay.
    pub fn expect_nothing_unread(&self) -> Result<()> {
        if !process::is_live() || std::mem::take(&mut *lock(&self.unread)).is_empty() {
            return Ok(());
        }
        Err(refusal(
            "this replay would overwrite what a kernel has put in it, which nothing has read",
        )
        .with_advice(ALLOCATE_BEFORE))
    }
}

/// The [hold](Allocation::lender) of such a buffer, and of its parts.
pub(crate) struct Temporary {
    results: Arc<Results>,
    is_recycled: bool,
    /// How its own graph uses it first.
    first_use: OnceLock<Effect>,
    is_input: AtomicBool,
    /// Keeps its memory from other buffers.
    memory: Option<Hold>,
}

impl Allocation {
    /// The same memory, as a buffer of the capture that has these `results`.
    pub fn into_temporary(self: Arc<Self>, results: Arc<Results>, is_recycled: bool) -> Arc<Self> {
        let (first_use, is_input, memory) =
            (OnceLock::new(), AtomicBool::new(false), self.lender().cloned());
        let temporary = Temporary { results, is_recycled, first_use, is_input, memory };
        self.lend(self.root().1, Some(Arc::new(temporary)))
    }

    #[inline]
    pub fn temporary(&self) -> Option<&Temporary> {
        self.lender()?.downcast_ref()
    }
}

impl Access<'_> {
    /// Fails if this use, outside any capture, would give or lose a value that the program does
    /// not expect.
    #[inline]
    pub fn admit_outside_graphs(self) -> Result<()> {
        self.allocation.temporary().map_or(Ok(()), |temporary| temporary.admit(self))
    }

    /// Takes note of a launch outside any capture. If it writes nothing but captures' buffers, it is
    /// of use only if they are read.
    pub fn note_launch(accesses: impl Iterator<Item = Self> + Clone) {
        let written = accesses.filter(|it| it.effect != Effect::None);
        let written = written.map(|it| it.allocation.temporary());
        if written.clone().all(|it| it.is_some()) {
            written.flatten().for_each(Temporary::note_unread);
        }
    }
}

impl Temporary {
    pub fn is_of(&self, results: &Arc<Results>) -> bool {
        Arc::ptr_eq(&self.results, results)
    }

    pub fn is_recycled(&self) -> bool {
        self.is_recycled
    }

    /// Takes note of a use by its own graph.
    pub fn note_use(&self, effect: Effect) {
        self.first_use.get_or_init(|| effect);
    }

    /// Takes note of a use on a stream, or by another graph.
    pub fn note_outside_use(&self, effect: Effect) {
        let is_input = effect != Effect::None && !self.is_recycled;
        if is_input && process::is_live() && !self.is_input.swap(true, Relaxed) {
            lock(&self.results.inputs).extend(self.memory.clone());
        }
    }

    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn note_unread(&self) {
        // A graph that starts by replacing it would lose the values in any memory.
        if self.is_recycled && self.first_use.get() != Some(&Effect::Replaces) {
            lock(&self.results.unread).insert(self.id());
        }
    }

    /// A kernel may go on computing in a result. A copy or a fill is meant for the next replay.
    pub fn expect_no_input(&self, effect: Effect) -> Result<()> {
        if self.is_recycled && matches!(effect, Effect::Replaces | Effect::Patches) {
            return Err(refusal("each replay would overwrite what is put in it")
                .with_advice(ALLOCATE_BEFORE));
        }
        Ok(())
    }

    #[inline(never)]
    fn admit(&self, access: Access<'_>) -> Result<()> {
        self.expect_no_input(access.effect)?;
        self.note_outside_use(access.effect);
        self.expect_result()
    }

    /// Comes before a use that may read it. Fails if its memory may hold another buffer's values.
    pub fn expect_result(&self) -> Result<()> {
        if !self.is_recycled {
            return Ok(());
        }
        if self.first_use.get().is_none_or(|&effect| effect == Effect::None) {
            return Err(
                refusal("its graph does not start by writing it").with_advice(ALLOCATE_BEFORE)
            );
        }
        if !self.results.are_fresh.load(Relaxed) {
            return Err(refusal("it holds no result now").with_advice(
                "use it after a replay of its graph, and before one of an earlier graph of its \
                 pool; or have the graph copy it to a buffer from outside the capture",
            ));
        }
        if process::is_live() {
            lock(&self.results.unread).remove(&self.id());
        }
        Ok(())
    }
}

fn refusal(why: &str) -> Error {
    let message = format!("the buffer shares its memory with a graph's temporaries, and {why}");
    Error::invalid_state(StateReason::Overwritten, message)
}
