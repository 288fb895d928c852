//! How a capture orders its work, and where its temporaries live.

use std::fmt;
use std::sync::Arc;

use super::results::ResultTracker;
use super::temporaries::Arena;
use crate::memory::Token;
use crate::runtime::Context;
use crate::vmm::pool::SleepingPool;
use crate::{Capabilities, Result};

/// The options of [`Context::capture_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CaptureOptions {
    pub(super) infers_edges: bool,
    pub(super) ignores_variables: bool,
    pub(super) writes_before_reading: bool,
    pub(super) pool: Option<GraphPool>,
}

impl CaptureOptions {
    /// What [`Context::capture`] does: each stream is a chain, and the graph has its own temporaries.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets work overlap that shares no written buffer, although it is recorded on one stream.
    ///
    /// A node then follows only the nodes that it conflicts with. These stay in order regardless:
    ///
    /// - the kernels of a module that has writable global variables, with each other, unless those
    ///   are [ignored](Self::ignore_variables);
    /// - other libraries' [work](crate::interop::enqueue), which may share a workspace, with each other;
    /// - with everything: work on a module's [global](crate::Module::global), a launch that is given a
    ///   device address but [declares](crate::Indirect) nothing, a cooperative or dependent launch, and
    ///   memory that is declared without order.
    ///
    /// For the rest, you promise that each launch declares all the memory that it shares with other
    /// work, or that a [`barrier`](super::Capture::barrier) stands between them. It is a permission: HIP
    /// does not replay branches correctly, and keeps the chain.
    ///
    /// Reusing a temporary's memory would add an edge. So the capture prefers new memory, until it holds
    /// twice what it has had in use, or 4 MiB more if that is larger.
    ///
    /// ```
    /// use polygpu::graph::CaptureOptions;
    ///
    /// let context = polygpu::Context::gpu_or_host()?;
    /// let stream = context.stream()?;
    /// let (x, mut q, mut k) = (stream.zeros::<f32>(64)?, stream.alloc(64)?, stream.alloc(64)?);
    /// let (graph, ()) = context.capture_with(&CaptureOptions::new().infer_edges(true), |capture| {
    ///     capture.copy(&x, &mut q)?;
    ///     capture.copy(&x, &mut k) // does not wait for the first copy
    /// })?;
    /// println!("{}", graph.to_dot()?);
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn infer_edges(mut self, on: bool) -> Self {
        self.infers_edges = on;
        self
    }

    /// With inferred edges, lets kernels overlap although their module has global variables.
    ///
    /// Compilers do not always mark a table of constants as read-only, and a file does not tell which
    /// variables its kernels write. With this you promise that no kernel of the capture writes one.
    pub fn ignore_variables(mut self, on: bool) -> Self {
        self.ignores_variables = on;
        self
    }

    /// Lets kernels go on computing in the graph's results between its replays.
    ///
    /// A kernel's type does not say whether it reads what it writes. So polygpu cannot tell a result from
    /// state that the next replay should find, and refuses a replay that could lose such state. With this
    /// you promise that the graph writes each buffer that it allocates before it reads it. A good replay
    /// then also replaces any result of failed work in those.
    pub fn writes_before_reading(mut self, on: bool) -> Self {
        self.writes_before_reading = on;
        self
    }

    /// Takes the capture's allocations from `pool`.
    pub fn pool(mut self, pool: &GraphPool) -> Self {
        self.pool = Some(pool.clone());
        self
    }
}

/// Memory that the temporaries of several graphs share, such as one graph for each batch size.
/// Clones share it. Capture the largest graph first, and smaller ones of its shape need no more.
///
/// The replays of all its graphs run one after another, on whichever streams they are queued.
///
/// A buffer that leaves its capture is a result. It keeps its memory from later captures, but graphs
/// that were captured earlier may use that memory too. After a replay of one of those, using the
/// result is refused until its own graph is replayed. Work that was queued before still sees it.
/// The results of many graphs add up, unless each is copied into one buffer from outside instead.
///
/// A graph of another shape takes what is free, and adds to the pool what does not fit.
///
/// ```
/// use polygpu::graph::CaptureOptions;
///
/// let context = polygpu::Context::gpu_or_host()?;
/// let pool = context.graph_pool()?;
/// let mut graphs = Vec::new();
/// for batch in [1024, 512, 256] {
///     let step = |capture: &polygpu::graph::Capture| capture.zeros::<f32>(batch).map(drop);
///     graphs.push(context.capture_with(&CaptureOptions::new().pool(&pool), step)?.0);
/// }
/// assert_eq!(pool.held_bytes(), 4096);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct GraphPool {
    pub(super) arena: Arena,
    pub(super) results: ResultTracker,
    /// Every replay has it to itself, which orders them.
    pub(super) turn: Token,
    /// Where its memory comes from, and under which tag, unless from the context's cache.
    pub(super) sleeping: Option<(SleepingPool, Arc<str>)>,
}

impl Context {
    /// An empty pool for graphs' temporaries.
    pub fn graph_pool(&self) -> Result<GraphPool> {
        self.native().check()?;
        self.device().require(Capabilities::GRAPHS)?;
        let turn = Token::new(self);
        Ok(GraphPool {
            arena: Arena::for_pool(self),
            results: ResultTracker::default(),
            turn,
            sleeping: None,
        })
    }
}

impl SleepingPool {
    /// A pool for graphs' temporaries whose memory sleeps and wakes under `tag`.
    /// Its graphs are refused while that is asleep.
    pub fn graph_pool(&self, tag: &str) -> Result<GraphPool> {
        let sleeping = Some((self.clone(), self.intern(tag)?));
        Ok(GraphPool { sleeping, ..self.context().graph_pool()? })
    }
}

impl GraphPool {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.turn.context()
    }

    /// The device memory that it has taken. What no graph uses any more goes back with
    /// the pool, on a [trim](Context::trim), and when memory runs out.
    pub fn held_bytes(&self) -> usize {
        if crate::process::is_live() { self.arena.sizes().held } else { 0 }
    }
}

impl fmt::Debug for GraphPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphPool({})", self.context().device())
    }
}
