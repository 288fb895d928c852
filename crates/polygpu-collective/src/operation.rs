//! One operation, as users describe it and as transports get it.

use std::fmt;

use polygpu::{Argument, AsView, AsViewMut, Context, Error, ErrorKind, Result, View};

use crate::element::Type;
use crate::{Communicator, Element, Reduction, invalid};

/// One rank's part in an operation, with its buffers, for [`Group::add`](crate::Group::add).
///
/// [`Communicator`] has a method of the same name for each, which says what it does.
#[must_use = "it does nothing until it is added to a group"]
pub struct Operation<'a> {
    kind: Kind,
    element: Type,
    /// With only one of the two, the operation is in place.
    input: Option<View<'a, u8>>,
    output: Option<View<'a, u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AllReduce(Reduction),
    AllGather,
    ReduceScatter(Reduction),
    Broadcast { root: usize },
    Send { peer: usize },
    Receive { peer: usize },
}

/// An operation whose lengths and ranks have been checked.
///
/// The input of a reduce-scatter and the output of an all-gather have `count` elements for each
/// rank. Everything else has `count`. The two are apart, or overlap as an in-place operation's do.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub kind: Kind,
    pub element: Type,
    pub count: usize,
    pub input: u64,
    pub output: u64,
}

fn bytes<T: Element>(view: View<'_, T>) -> Option<View<'_, u8>> {
    Some(view.cast().expect("any memory is bytes"))
}

fn addresses(view: View<'_, u8>) -> std::ops::Range<u64> {
    let start = view.device_ptr().address();
    start..start + view.len() as u64
}

impl<'a> Operation<'a> {
    fn between<T: Element>(
        kind: Kind,
        input: &'a impl AsView<Element = T>,
        output: &'a mut impl AsViewMut<Element = T>,
    ) -> Self {
        Self { input: bytes(input.as_view()), ..Self::writing(kind, output) }
    }

    fn writing<T: Element>(kind: Kind, values: &'a mut impl AsViewMut<Element = T>) -> Self {
        Self { kind, element: T::TYPE, input: None, output: bytes(values.as_view_mut().into()) }
    }

    /// See [`Communicator::all_reduce`].
    pub fn all_reduce<T: Element>(
        input: &'a impl AsView<Element = T>,
        output: &'a mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Self {
        Self::between(Kind::AllReduce(reduction), input, output)
    }

    /// See [`Communicator::all_reduce_in_place`].
    pub fn all_reduce_in_place<T: Element>(
        values: &'a mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Self {
        Self::writing(Kind::AllReduce(reduction), values)
    }

    /// See [`Communicator::all_gather`].
    pub fn all_gather<T: Element>(
        input: &'a impl AsView<Element = T>,
        output: &'a mut impl AsViewMut<Element = T>,
    ) -> Self {
        Self::between(Kind::AllGather, input, output)
    }

    /// See [`Communicator::all_gather_in_place`].
    pub fn all_gather_in_place<T: Element>(values: &'a mut impl AsViewMut<Element = T>) -> Self {
        Self::writing(Kind::AllGather, values)
    }

    /// See [`Communicator::reduce_scatter`].
    pub fn reduce_scatter<T: Element>(
        input: &'a impl AsView<Element = T>,
        output: &'a mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Self {
        Self::between(Kind::ReduceScatter(reduction), input, output)
    }

    /// See [`Communicator::reduce_scatter_in_place`].
    pub fn reduce_scatter_in_place<T: Element>(
        values: &'a mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Self {
        Self::writing(Kind::ReduceScatter(reduction), values)
    }

    /// See [`Communicator::broadcast`].
    pub fn broadcast<T: Element>(values: &'a mut impl AsViewMut<Element = T>, root: usize) -> Self {
        Self::writing(Kind::Broadcast { root }, values)
    }

    /// See [`Communicator::send`].
    pub fn send<T: Element>(values: &'a impl AsView<Element = T>, peer: usize) -> Self {
        let (kind, input) = (Kind::Send { peer }, bytes(values.as_view()));
        Self { kind, element: T::TYPE, input, output: None }
    }

    /// See [`Communicator::receive`].
    pub fn receive<T: Element>(values: &'a mut impl AsViewMut<Element = T>, peer: usize) -> Self {
        Self::writing(Kind::Receive { peer }, values)
    }

    pub(crate) fn uses(&self, rank: usize) -> impl Iterator<Item = Argument<'a>> + use<'a> {
        let reads_output = match self.kind {
            Kind::Broadcast { root } => root == rank,
            Kind::Receive { .. } => false,
            _ => self.input.is_none(),
        };
        let output =
            self.output.map(if reads_output { Argument::writes } else { Argument::overwrites });
        self.input.map(Argument::reads).into_iter().chain(output)
    }

    pub(crate) fn check(&self, communicator: &Communicator) -> Result<Call> {
        let (&Self { kind, element, input, output }, size) = (self, communicator.size());
        for memory in input.iter().chain(&output) {
            expect_own(communicator, memory.context(), "a buffer")?;
        }
        if let Kind::Broadcast { root: rank }
        | Kind::Send { peer: rank }
        | Kind::Receive { peer: rank } = kind
            && rank >= size
        {
            return Err(invalid(format!("there is no rank {rank}; there are {size}")));
        }
        let len = |view: View<'_, u8>| view.len() / element.bytes();
        let shares = match kind {
            Kind::AllGather => [1, size],
            Kind::ReduceScatter(_) => [size, 1],
            _ => [1, 1],
        };
        let (count, [input, output]) = match (input, output) {
            (Some(input), Some(output)) => {
                let lens = [len(input), len(output)];
                let count = lens[0].min(lens[1]);
                if shares.map(|shares| count.checked_mul(shares)) != lens.map(Some) {
                    return Err(invalid(format!(
                        "the input of {kind} has {} elements and its output {}, but they must be as {} to {}",
                        lens[0], lens[1], shares[0], shares[1]
                    )));
                }
                let (input, output) = (addresses(input), addresses(output));
                // Two buffers can be one memory, such as a module's global that was looked up twice.
                if input.start.max(output.start) < input.end.min(output.end) {
                    return Err(invalid(format!(
                        "the input and output of {kind} are the same memory"
                    ))
                    .with_advice("use the call that works in place"));
                }
                (count, [input.start, output.start])
            }
            _ => {
                let both = input.or(output).expect("each operation has a buffer");
                let (len, most) = (len(both), shares[0].max(shares[1]));
                if !len.is_multiple_of(most) {
                    return Err(invalid(format!(
                        "{kind} cannot share {len} elements evenly among {size} ranks"
                    )));
                }
                let own = (communicator.rank() * (both.len() / most)) as u64;
                let offset = |shares| if shares < most { own } else { 0 };
                (len / most, shares.map(|shares| addresses(both).start + offset(shares)))
            }
        };
        Ok(Call { kind, element, count, input, output })
    }
}

pub(crate) fn expect_own(communicator: &Communicator, owner: &Context, what: &str) -> Result<()> {
    if owner == communicator.context() {
        return Ok(());
    }
    let (theirs, ours) = (owner.device(), communicator.context().device());
    Err(Error::new(
        ErrorKind::WrongContext,
        format!("{what} belongs to a context on {theirs}, not to the communicator's on {ours}"),
    ))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce(reduction) => write!(f, "an all-reduce ({reduction:?})"),
            Self::AllGather => write!(f, "an all-gather"),
            Self::ReduceScatter(reduction) => write!(f, "a reduce-scatter ({reduction:?})"),
            Self::Broadcast { root } => write!(f, "a broadcast from rank {root}"),
            Self::Send { peer } => write!(f, "a send to rank {peer}"),
            Self::Receive { peer } => write!(f, "a receive from rank {peer}"),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} × {}", self.kind, self.count, self.element.name())
    }
}

impl fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Operation({})", self.kind)
    }
}
