//! One rank's hold on a job.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use polygpu::interop::Resource;
use polygpu::{AsView, AsViewMut, Backend, Context, Result, Stream};

use crate::transport::{self, Member, Request, Transport, aborted};
use crate::{Element, Group, Id, Operation, Reduction, invalid};

const MAX_RANKS: usize = 1 << 20;

/// Settings of a [`Communicator`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(600) }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long joining and each operation may wait for the other ranks. It is 10 minutes at first.
    ///
    /// On a GPU an operation's time starts when it is queued or replayed, so it includes the work
    /// ahead of it on its stream. On the host backend it starts when its turn has come.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

/// One rank of a job, in one context. The [crate's page](crate) has an example.
///
/// An operation is queued on a stream like a launch, and the call returns before it has run. On a
/// GPU the first of each kind waits for the other ranks' calls, to connect to them. So give each
/// rank a stream and a thread of its own, or put the ranks' operations in one [`Group`].
///
/// A communicator *fails* when a rank dies, an operation times out, the ranks disagree, or it is
/// aborted. Its unfinished operations then end. The next wait for their stream gives the reason, as
/// does a download of their outputs, or of anything computed from those. The streams and the context
/// go on. To recover, make a new communicator.
///
/// Dropping it waits for nothing, and its queued operations and graphs still run. If its thread is
/// panicking, the drop aborts it.
///
/// On a GPU each communicator has a thread that looks at its work every 50 ms, and aborts it on a
/// failure. The library's abort waits for the whole device. A communicator that has not failed is
/// destroyed when it has been dropped, no work or graph has it, and the device is idle. The call that
/// finds it so, such as a `synchronize`, waits up to 3 s for that, since NCCL waits for the machine's
/// other ranks.
///
/// An operation is captured on all ranks or on none, and a graph keeps its communicator alive. On the
/// host backend a graph runs one node at a time, so one that holds the operations of two ranks waits
/// until the timeout.
pub struct Communicator {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// Every operation writes this, which keeps them in order and the communicator alive.
    pub(crate) turn: Resource,
    pub(crate) transport: &'static dyn Transport,
    pub(crate) member: Box<dyn Member>,
}

impl Communicator {
    /// Joins as one of `size` ranks, at most 2²⁰, and waits until all have joined with the same `id`.
    ///
    /// On a GPU the ranks may be in any processes and machines. Each needs a device of its own, and
    /// its primary context. On the host backend they are threads of the process that made the id.
    pub fn join(
        context: &Context,
        id: &Id,
        rank: usize,
        size: usize,
        options: &Options,
    ) -> Result<Self> {
        let (contexts, timeout) = (std::slice::from_ref(context), options.timeout);
        let joined = Self::join_all(&Request { id, first_rank: rank, contexts, size, timeout })?;
        Ok(joined.into_iter().next().expect("there is one for each context"))
    }

    /// All ranks of a job within this process: one for each context, in their order.
    ///
    /// GPUs need a device each. On the host backend, one context may serve several ranks.
    pub fn for_contexts(contexts: &[Context], options: &Options) -> Result<Vec<Self>> {
        let first = contexts.first().ok_or_else(|| invalid("a job needs at least one rank"))?;
        let (backend, size) = (first.device().backend(), contexts.len());
        for (rank, context) in contexts.iter().enumerate() {
            let device = context.device();
            if device.backend() != backend {
                return Err(invalid(format!(
                    "rank 0 is on {backend}, but rank {rank} on {device}"
                )));
            }
            let is_on_it = |other: &Context| other.device().ordinal() == device.ordinal();
            if backend != Backend::Host && contexts[..rank].iter().any(is_on_it) {
                return Err(invalid(format!("two ranks are on {device}, but each needs a GPU")));
            }
        }
        let id = &Id::new(first.device().runtime())?;
        Self::join_all(&Request { id, first_rank: 0, contexts, size, timeout: options.timeout })
    }

    fn join_all(request: &Request<'_>) -> Result<Vec<Self>> {
        let (&Request { first_rank, size, .. }, device) = (request, request.contexts[0].device());
        if size > MAX_RANKS {
            return Err(invalid(format!("a job can have at most {MAX_RANKS} ranks, not {size}")));
        }
        if first_rank >= size {
            return Err(invalid(format!("there is no rank {first_rank}; there are {size}")));
        }
        if request.id.is_for_host() != (device.backend() == Backend::Host) {
            return Err(invalid(format!("the id was made for another backend than {device}'s")));
        }
        transport::of(device.runtime())?.join(request)
    }

    /// Its number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.turn.context()
    }

    /// Gives the reason if the communicator has failed, and does not wait. If it passes, the
    /// operations that had finished before the call have their right results.
    ///
    /// The kind is [`TimedOut`](polygpu::ErrorKind::TimedOut) if a rank was late,
    /// [`Io`](polygpu::ErrorKind::Io) if one is known to be gone,
    /// [`InvalidArgument`](polygpu::ErrorKind::InvalidArgument) if the ranks disagree, and
    /// [`InvalidState`](polygpu::ErrorKind::InvalidState) after an abort.
    pub fn check(&self) -> Result<()> {
        self.member.check()
    }

    /// Waits for the work queued on `stream` so far, and then [checks](Self::check).
    pub fn synchronize(&self, stream: &Stream) -> Result<()> {
        stream.synchronize().and_then(|()| self.check())
    }

    /// Makes the communicator fail, from any thread, which ends its operations and all waits for them.
    ///
    /// The ranks that were made together with it fail too, as do all on the host backend. Others fail
    /// when they notice, at the latest after their timeout.
    pub fn abort(&self) {
        self.member.fail(aborted(self.rank, ""));
    }

    /// The part of the transport that made it.
    pub(crate) fn member<M: Member>(&self) -> &M {
        (&*self.member as &dyn Any).downcast_ref().expect("a group is of one backend")
    }

    fn enqueue(&self, stream: &Stream, operation: Operation<'_>) -> Result<()> {
        Group::new().add(self, stream, operation).enqueue()
    }
}

/// The operations. Each uses the whole of its buffers or views.
impl Communicator {
    /// Gives every rank the reduction of all ranks' inputs. The output is as long as the input.
    pub fn all_reduce<T: Element>(
        &self,
        stream: &Stream,
        input: &impl AsView<Element = T>,
        output: &mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Result<()> {
        self.enqueue(stream, Operation::all_reduce(input, output, reduction))
    }

    /// [`all_reduce`](Self::all_reduce), whose result replaces its input.
    pub fn all_reduce_in_place<T: Element>(
        &self,
        stream: &Stream,
        values: &mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Result<()> {
        self.enqueue(stream, Operation::all_reduce_in_place(values, reduction))
    }

    /// Gives every rank all ranks' inputs, in their order. The output is `size` times as long.
    pub fn all_gather<T: Element>(
        &self,
        stream: &Stream,
        input: &impl AsView<Element = T>,
        output: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        self.enqueue(stream, Operation::all_gather(input, output))
    }

    /// [`all_gather`](Self::all_gather) within `values`, which is `size` equal shares. The input is
    /// the share of this rank's number.
    pub fn all_gather_in_place<T: Element>(
        &self,
        stream: &Stream,
        values: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        self.enqueue(stream, Operation::all_gather_in_place(values))
    }

    /// Reduces all ranks' inputs, and gives each rank the share of its number. The input is `size`
    /// times as long as the output.
    pub fn reduce_scatter<T: Element>(
        &self,
        stream: &Stream,
        input: &impl AsView<Element = T>,
        output: &mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Result<()> {
        self.enqueue(stream, Operation::reduce_scatter(input, output, reduction))
    }

    /// [`reduce_scatter`](Self::reduce_scatter) within `values`, which is `size` equal shares. The
    /// result replaces the share of this rank's number.
    pub fn reduce_scatter_in_place<T: Element>(
        &self,
        stream: &Stream,
        values: &mut impl AsViewMut<Element = T>,
        reduction: Reduction,
    ) -> Result<()> {
        self.enqueue(stream, Operation::reduce_scatter_in_place(values, reduction))
    }

    /// Replaces every rank's `values` with those of rank `root`.
    pub fn broadcast<T: Element>(
        &self,
        stream: &Stream,
        values: &mut impl AsViewMut<Element = T>,
        root: usize,
    ) -> Result<()> {
        self.enqueue(stream, Operation::broadcast(values, root))
    }

    /// Sends `values` to `peer`'s next [`receive`](Self::receive) from this rank. It may hold the
    /// stream until then, so ranks that send to each other need a [`Group`].
    pub fn send<T: Element>(
        &self,
        stream: &Stream,
        values: &impl AsView<Element = T>,
        peer: usize,
    ) -> Result<()> {
        self.enqueue(stream, Operation::send(values, peer))
    }

    /// Fills `values` from `peer`'s next [`send`](Self::send) to this rank, which is as long.
    pub fn receive<T: Element>(
        &self,
        stream: &Stream,
        values: &mut impl AsViewMut<Element = T>,
        peer: usize,
    ) -> Result<()> {
        self.enqueue(stream, Operation::receive(values, peer))
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.member.fail(aborted(self.rank, ", since its thread panicked"));
        }
        self.member.leave();
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Communicator(rank {} of {} on {})",
            self.rank,
            self.size,
            self.context().device()
        )
    }
}
