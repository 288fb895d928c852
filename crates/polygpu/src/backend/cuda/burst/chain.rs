//! A short linear graph, whose nodes are overwritten with the launches to send.
//!
//! On an H100, with driver 580:
//!
//! | A node | Costs the host | And the device, with a small kernel |
//! |---|---|---|
//! | As it was instantiated, but for its arguments | 0.3 to 0.6 µs | 1.0 µs |
//! | With another kernel or other dimensions | 1.6 µs | 1.3 µs |
//! | With new arguments, at any time after that | 0.3 to 0.6 µs | 1.3 µs |
//!
//! So a chain that has come to hold a recurring sequence is *tailored*: instantiated anew with it.
//! The first row holds only if the executable was uploaded before any node was overwritten.

use std::ptr::null_mut;

use polygpu_sys::cuda::*;

use super::launch::Launch;
use crate::backend::FunctionHandle;
use crate::backend::cuda::context::Context;
use crate::backend::vendor::{call, get, release};
use crate::{Error, Result};

/// By this many uses in a row with the same kernels, tailoring would have paid for itself.
const USES_TO_TAILOR: u32 = 16;

/// All but [`destroy`](Self::destroy) need the context to be current.
pub(super) struct Chain {
    /// It owns the nodes. Both are `None` once they have had to be destroyed.
    graph: Option<CUgraph>,
    executable: Option<CUgraphExec>,
    nodes: Vec<Node>,
    is_uploaded: bool,
    /// How many uses in a row it has [fitted](Self::fits).
    fitted: u32,
    /// Its graph has the program's kernels, which overwriting does not take out.
    pub is_tailored: bool,
    /// When it was last used, or 0 if it holds only idle launches.
    pub used: u64,
}

struct Node {
    handle: CUgraphNode,
    launch: Launch,
    /// Its kernel or its dimensions have changed since it was instantiated.
    is_slow: bool,
}

impl Chain {
    /// The kernels of `launches` are live.
    pub fn new<'a>(
        context: &Context,
        launches: impl IntoIterator<Item = &'a Launch>,
    ) -> Result<Self> {
        let (graph, executable, nodes) = (None, None, Vec::new());
        let mut this = Self {
            graph,
            executable,
            nodes,
            is_uploaded: false,
            fitted: 0,
            is_tailored: false,
            used: 0,
        };
        this.build(context, launches).inspect_err(|_| this.destroy(context))?;
        Ok(this)
    }

    fn build<'a>(
        &mut self,
        context: &Context,
        launches: impl IntoIterator<Item = &'a Launch>,
    ) -> Result<()> {
        let api = context.api;
        // SAFETY: the outputs are locals, the kernels are live, and the driver copies their arguments.
        unsafe {
            let graph = *self.graph.insert(get!(api, cuGraphCreate(0))?);
            for launch in launches {
                let previous = self.nodes.last().map(|node| &raw const node.handle);
                let (list, count) = previous.map_or((std::ptr::null(), 0), |it| (it, 1));
                let add = |it: &_| get!(api, cuGraphAddKernelNode(graph, list, count, it));
                let (handle, launch) = (launch.with_parameters(add)?, launch.clone());
                self.nodes.push(Node { handle, launch, is_slow: false });
            }
            self.executable = Some(get!(api, cuGraphInstantiateWithFlags(graph, 0))?);
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether it holds the kernels and dimensions of `launches`. A few changed nodes, such as a grid
    /// that grows with each step, do not spoil it.
    pub fn fits<'a>(&self, launches: impl IntoIterator<Item = &'a Launch>) -> bool {
        let pairs = self.nodes.iter().zip(launches);
        pairs.filter(|(node, new)| node.launch.kind != new.kind).nth(self.len() / 8).is_none()
    }

    pub fn wants_tailoring(&self) -> bool {
        self.fitted >= USES_TO_TAILOR
            && self.nodes.iter().filter(|node| node.is_slow).count() > self.len() / 2
    }

    /// Instantiates it anew with the launches that it holds. After a failure it stays as it was.
    pub fn tailor(&mut self, context: &Context) -> Result<()> {
        self.fitted = 0;
        let new = Self::new(context, self.nodes.iter().map(|node| &node.launch))?;
        std::mem::replace(self, Self { is_tailored: true, used: self.used, ..new })
            .destroy(context);
        Ok(())
    }

    /// Queues `launches`, of which there are as many as it has nodes.
    ///
    /// # Safety
    /// The stream is live, and so is all that the launches use.
    pub unsafe fn send(
        &mut self,
        context: &Context,
        stream: CUstream,
        launches: &[Launch],
    ) -> Result<()> {
        let executable = self.executable()?;
        if self.is_tailored && !std::mem::replace(&mut self.is_uploaded, true) {
            // SAFETY: the handles are live.
            unsafe { call!(context.api, cuGraphUpload(executable, stream)) }?;
        }
        // A node that refuses its launch is left with none, from which no chain can be made.
        let fitted = std::mem::take(&mut self.fitted);
        let fitted = if self.fits(launches) { fitted.saturating_add(1) } else { 0 };
        self.overwrite(context, launches)?;
        self.fitted = fitted;
        // SAFETY: as the caller promises.
        unsafe { call!(context.api, cuGraphLaunch(executable, stream)) }
    }

    /// Puts `idle` into every node of the executable.
    pub fn clear(&mut self, context: &Context, idle: &Launch) -> Result<()> {
        (self.fitted, self.used) = (0, 0);
        self.overwrite(context, std::iter::repeat(idle))
    }

    fn executable(&self) -> Result<CUgraphExec> {
        self.executable.ok_or_else(|| Error::invalid("the chain is destroyed"))
    }

    /// Earlier launches of the executable keep what they had.
    fn overwrite<'a>(
        &mut self,
        context: &Context,
        launches: impl IntoIterator<Item = &'a Launch>,
    ) -> Result<()> {
        let executable = self.executable()?;
        for (node, new) in
            self.nodes.iter_mut().zip(launches).filter(|(it, new)| it.launch != **new)
        {
            node.is_slow |= node.launch.kind != new.kind;
            // After a failure, the node equals no launch.
            node.launch.function = FunctionHandle(null_mut());
            // SAFETY: the handles are live, and the driver copies the arguments.
            new.with_parameters(|it| unsafe {
                call!(context.api, cuGraphExecKernelNodeSetParams(executable, node.handle, it))
            })?;
            node.launch.clone_from(new);
        }
        Ok(())
    }

    pub fn destroy(&mut self, context: &Context) {
        (self.fitted, self.is_tailored) = (0, false);
        // SAFETY: the handles are not used again, and the driver lets a launch of the executable finish.
        unsafe {
            if let Some(executable) = self.executable.take() {
                let _ = release!(context, cuGraphExecDestroy(executable));
            }
            if let Some(graph) = self.graph.take() {
                let _ = release!(context, cuGraphDestroy(graph));
            }
        }
    }
}
