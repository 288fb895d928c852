//! What a backend implements for graphs. The rules of `traits` hold here too, and no two threads
//! use one graph or one executable at once.

use std::ffi::c_void;

use super::{
    ExecutableHandle, FunctionHandle, GraphHandle, LaunchShape, NodeHandle, StreamHandle, Streams,
};
use crate::Result;

/// What a [`Node`](crate::graph::Node) does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NodeKind {
    /// It launches a kernel.
    Kernel,
    /// It copies memory.
    Copy,
    /// It fills memory.
    Fill,
    /// Something else, which another library put into the capture.
    Other,
}

pub(crate) struct NodeInfo {
    pub handle: NodeHandle,
    pub kind: NodeKind,
    /// Of a kernel, without its attributes.
    pub shape: Option<LaunchShape>,
    pub dependencies: Vec<NodeHandle>,
}

/// Capturing, and replaying.
///
/// A capturing stream takes launches, copies and fills. An event recorded on it stands for its
/// nodes so far, and a stream that waits for that event joins the capture.
pub(crate) trait Graphs: Streams {
    /// Starts a capture that puts no limit on what other streams and threads do.
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()>;
    /// Whether graphs with branches replay safely. If not, a capture has only one stream.
    fn replays_branches(&self) -> bool {
        true
    }
    /// The nodes that the next one of a capturing stream would follow.
    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Vec<NodeHandle>>;
    /// Makes them these, which are of its capture and all differ.
    unsafe fn set_frontier(&self, stream: StreamHandle, nodes: &[NodeHandle]) -> Result<()>;
    /// `stream` began the capture, and has waited for all the others in it.
    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle>;
    /// It has no executable left.
    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()>;
    unsafe fn nodes(&self, graph: GraphHandle) -> Result<Vec<NodeInfo>>;

    unsafe fn instantiate(&self, graph: GraphHandle) -> Result<ExecutableHandle>;
    /// None of its replays is unfinished.
    unsafe fn destroy_executable(&self, executable: ExecutableHandle) -> Result<()>;
    /// The stream's work so far follows all the executable's earlier replays.
    unsafe fn replay(&self, stream: StreamHandle, executable: ExecutableHandle) -> Result<()>;
    /// Changes a launch for later replays. The function and the attributes are those captured,
    /// and the arguments are as for `Kernels::launch`. `size_of` gives the bytes of each by its
    /// index, for a backend that keeps them.
    unsafe fn update_launch(
        &self,
        executable: ExecutableHandle,
        node: NodeHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
        size_of: &dyn Fn(usize) -> usize,
    ) -> Result<()>;
}
