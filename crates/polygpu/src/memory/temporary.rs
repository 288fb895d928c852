//! A buffer that was allocated in a capture, and what may be done with it outside its graph.
//!
//! A capture gives the memory of a dropped buffer to a later one, without knowing whether that one
//! will outlive the capture. If it does, every replay first writes other values to its memory. Such
//! a *recycled* buffer can only carry a result out of the graph, and any other use is refused.
//! A buffer whose memory nothing had before is like any other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Access, Allocation, Hold};
use crate::order::{Effect, Span};
use crate::sync::lock;
use crate::{Error, Result, StateReason, process};

const ALLOCATE_BEFORE: &str = "allocate a graph's input and state before its capture";

/// What the buffers of one capture share with its graph.
#[derive(Default)]
pub(crate) struct Results {
    /// The user has promised that the graph reads none of them before it has written it.
    are_written_first: bool,
    /// The graph has been replayed, and since then none that may use the same memory.
    are_fresh: AtomicBool,
    /// The buffers that were written outside the graph. It may read them at every replay, so their
    /// memory goes to no other buffer, even after they are dropped. `None` once the graph has gone.
    inputs: Mutex<Option<Vec<Hold>>>,
    /// Other work has written a recycled buffer that the graph may read before it writes it.
    may_hold_state: AtomicBool,
}

impl Results {
    pub fn new(are_written_first: bool) -> Self {
        Self { are_written_first, inputs: Mutex::new(Some(Vec::new())), ..Self::default() }
    }

    /// The graph has gone, although some of its buffers may live on.
    pub fn release_inputs(&self) {
        if process::is_live() {
            let _inputs = lock(&self.inputs).take();
        }
    }

    pub fn set_fresh(&self, are_fresh: bool) {
        self.are_fresh.store(are_fresh, Relaxed);
    }

    /// Fails, once, if a replay could read a temporary's values in place of what the program has set.
    #[inline]
    pub fn expect_no_state(&self) -> Result<()> {
        if !self.may_hold_state.load(Relaxed) {
            return Ok(());
        }
        self.may_hold_state.store(false, Relaxed);
        let why =
            "this replay would overwrite what other work has put in it, which its kernels may read";
        Err(refusal(why).with_advice(format!(
            "{ALLOCATE_BEFORE}; if they only write it, say so with `CaptureOptions::writes_before_reading`"
        )))
    }
}

/// Whether a replay may depend on what a buffer that is not recycled holds before it.
#[derive(Clone, Default)]
pub(crate) struct InputFlag(Arc<Reasons>);

#[derive(Default)]
struct Reasons {
    is_written_outside: AtomicBool,
    /// The program still has it, and its graph may read what the last replay has left in it.
    may_be_state: AtomicBool,
}

impl InputFlag {
    pub fn is_set(&self) -> bool {
        self.0.is_written_outside.load(Relaxed) || self.0.may_be_state.load(Relaxed)
    }
}

/// The [hold](Allocation::lender) of such a buffer, and of its parts.
pub(crate) struct Temporary {
    results: Arc<Results>,
    /// All of it, within its root.
    span: Span,
    /// `None` if it is recycled.
    input: Option<InputFlag>,
    /// How many launches its capture had before it.
    launches: usize,
    /// How its own graph uses it first.
    first_use: OnceLock<Effect>,
    /// Keeps its memory from other buffers.
    memory: Option<Hold>,
}

impl Allocation {
    /// The same memory, as a buffer of the capture that has these `results`, and so many `launches` by now.
    pub fn into_temporary(
        self: Arc<Self>,
        results: Arc<Results>,
        is_recycled: bool,
        launches: usize,
    ) -> Arc<Self> {
        let (span, input) = (self.root().1, (!is_recycled).then(InputFlag::default));
        let (first_use, memory) = (OnceLock::new(), self.lender().cloned());
        self.lend(
            span,
            Some(Arc::new(Temporary { results, span, input, launches, first_use, memory })),
        )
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
        self.allocation.temporary().map_or(Ok(()), |temporary| temporary.admit(self.effect))
    }
}

impl Temporary {
    pub fn is_of(&self, results: &Arc<Results>) -> bool {
        Arc::ptr_eq(&self.results, results)
    }

    pub fn is_recycled(&self) -> bool {
        self.input.is_none()
    }

    pub fn input_flag(&self) -> Option<&InputFlag> {
        self.input.as_ref()
    }

    /// Takes note of a use by its own graph.
    pub fn note_use(&self, access: Access<'_>) {
        self.first_use.get_or_init(|| {
            let effect = match access.effect {
                Effect::Replaces if access.allocation.root().1 != self.span => Effect::Patches,
                effect => effect,
            };
            self.set_may_be_state(effect != Effect::Replaces && !self.results.are_written_first);
            effect
        });
    }

    fn set_may_be_state(&self, may: bool) {
        self.input.iter().for_each(|InputFlag(reasons)| reasons.may_be_state.store(may, Relaxed));
    }

    /// Takes note of a use on a stream, or in another graph.
    pub fn note_outside_use(&self, effect: Effect) {
        if let Some(InputFlag(reasons)) = self.input.as_ref().filter(|_| effect != Effect::None)
            && process::is_live()
            && !reasons.is_written_outside.swap(true, Relaxed)
        {
            lock(&self.results.inputs).iter_mut().for_each(|it| it.extend(self.memory.clone()));
        }
    }

    /// A kernel may go on computing in a result. A copy or a fill is meant for the next replay.
    pub fn expect_no_input(&self, effect: Effect) -> Result<()> {
        if self.is_recycled() && matches!(effect, Effect::Replaces | Effect::Patches) {
            return Err(refusal("each replay would overwrite what is put in it")
                .with_advice(ALLOCATE_BEFORE));
        }
        Ok(())
    }

    #[inline(never)]
    fn admit(&self, effect: Effect) -> Result<()> {
        self.expect_no_input(effect)?;
        self.note_outside_use(effect);
        self.admit_as_result(effect != Effect::None)
    }

    /// Comes before other work that may read it, and perhaps `writes` it. Fails if its memory may
    /// hold another buffer's values.
    pub fn admit_as_result(&self, writes: bool) -> Result<()> {
        if !self.is_recycled() {
            return Ok(());
        }
        let Some(&first_use) = self.first_use.get().filter(|&&it| it != Effect::None) else {
            return Err(
                refusal("its graph does not start by writing it").with_advice(ALLOCATE_BEFORE)
            );
        };
        if !self.results.are_fresh.load(Relaxed) {
            return Err(refusal("it holds no result now").with_advice(
                "use it after a replay of its graph, and before one of an earlier graph of its \
                 pool; or have the graph copy it to a buffer from outside the capture",
            ));
        }
        if writes && first_use != Effect::Replaces && !self.results.are_written_first {
            self.results.may_hold_state.store(true, Relaxed);
        }
        Ok(())
    }

    /// Fails if its memory may still be a temporary's during this launch of its own graph.
    pub fn expect_at(&self, launch: usize) -> Result<()> {
        if self.is_recycled() && launch < self.launches {
            return Err(
                refusal("this launch comes before its allocation").with_advice(ALLOCATE_BEFORE)
            );
        }
        Ok(())
    }

    /// For an update after which no launch would write it in place of the temporaries' values.
    pub fn displaced() -> Error {
        refusal("it would keep their values if this launch no longer wrote it")
            .with_advice("drop it first, or allocate it before the capture")
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.set_may_be_state(false);
    }
}

fn refusal(why: &str) -> Error {
    let message = format!("the buffer shares its memory with a graph's temporaries, and {why}");
    Error::invalid_state(StateReason::Overwritten, message)
}
