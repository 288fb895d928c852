//! Operations that are queued together. A single one is a group of one.

use polygpu::{Argument, Result, Stream};

use crate::operation::{Call, Kind, expect_own};
use crate::{Communicator, Operation, invalid};

/// Operations that make progress together, so that none waits for another of them to finish.
///
/// Use one where ranks both send and receive, since each would otherwise wait in its send for a
/// receive that is queued behind the other's send. Also use one where a thread serves several ranks.
///
/// Within a group, the operations of one communicator are on one stream.
///
/// ```
/// use polygpu::{HostOptions, Runtime};
/// use polygpu_collective::{Communicator, Group, Operation, Options};
///
/// let context = Runtime::host(&HostOptions::new())?.device(0)?.primary_context()?;
/// let ranks = Communicator::for_contexts(&[context.clone(), context.clone()], &Options::new())?;
/// let (first, second) = (context.stream()?, context.stream()?);
/// let (sent, mut received) = (first.upload(&[7u32])?, second.zeros::<u32>(1)?);
/// Group::new()
///     .add(&ranks[0], &first, Operation::send(&sent, 1))
///     .add(&ranks[1], &second, Operation::receive(&mut received, 0))
///     .enqueue()?;
/// ranks[1].synchronize(&second)?;
/// assert_eq!(second.download(&received)?, [7]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "it does nothing until `enqueue` is called"]
pub struct Group<'a> {
    entries: Vec<(&'a Communicator, &'a Stream, Operation<'a>)>,
}

/// The operations of a group that are on one stream.
pub(crate) struct Batch<'a> {
    pub stream: &'a Stream,
    pub calls: Vec<(&'a Communicator, Call)>,
    /// Their buffers and communicators.
    pub uses: Vec<Argument<'a>>,
    /// Each of their communicators, once.
    pub communicators: Vec<&'a Communicator>,
}

impl<'a> Group<'a> {
    /// An empty group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an operation. All those of one communicator must be on one stream, and all communicators
    /// of one backend.
    pub fn add(
        mut self,
        communicator: &'a Communicator,
        stream: &'a Stream,
        operation: Operation<'a>,
    ) -> Self {
        self.entries.push((communicator, stream, operation));
        self
    }

    /// Queues them all, after the work that their buffers depend on. If an argument is refused,
    /// none is queued.
    pub fn enqueue(self) -> Result<()> {
        let Some(&(first, ..)) = self.entries.first() else { return Ok(()) };
        let backend = |communicator: &Communicator| communicator.context().device().backend();
        let mut batches = Vec::<Batch<'a>>::new();
        for &(communicator, stream, ref operation) in &self.entries {
            communicator.check()?;
            expect_own(communicator, stream.context(), "the stream")?;
            if backend(communicator) != backend(first) {
                return Err(invalid("the communicators of a group must be of one backend"));
            }
            let call = operation.check(communicator)?;
            let index = place(&mut batches, communicator, stream)?;
            batches[index].calls.push((communicator, call));
            batches[index].uses.extend(operation.uses(communicator.rank()));
        }
        batches.iter().try_for_each(Batch::check_sends_to_self)?;
        first.transport.enqueue(&batches)
    }
}

/// The index of the batch for `stream`, which has `communicator` from now on.
fn place<'a>(
    batches: &mut Vec<Batch<'a>>,
    communicator: &'a Communicator,
    stream: &'a Stream,
) -> Result<usize> {
    let is_it = |other: &&Communicator| std::ptr::eq(*other, communicator);
    if let Some(index) = batches.iter().position(|it| it.communicators.iter().any(is_it)) {
        return (batches[index].stream == stream).then_some(index).ok_or_else(|| {
            invalid("in a group, the operations of one communicator must be on one stream")
        });
    }
    let index = batches.iter().position(|it| it.stream == stream).unwrap_or_else(|| {
        batches.push(Batch { stream, calls: vec![], uses: vec![], communicators: vec![] });
        batches.len() - 1
    });
    batches[index].communicators.push(communicator);
    batches[index].uses.push(communicator.turn.exclusive());
    Ok(index)
}

impl Batch<'_> {
    /// A rank's send to itself has its receive in the same group, or would never end.
    fn check_sends_to_self(&self) -> Result<()> {
        for &communicator in &self.communicators {
            let peer = communicator.rank();
            let shapes = |kind| {
                (self.calls.iter())
                    .filter(move |(of, call)| std::ptr::eq(*of, communicator) && call.kind == kind)
                    .map(|(_, call)| (call.element, call.count))
            };
            if !shapes(Kind::Send { peer }).eq(shapes(Kind::Receive { peer })) {
                return Err(invalid(format!(
                    "each send of rank {peer} to itself needs a receive of its type and length in the same group"
                )));
            }
        }
        Ok(())
    }
}
