//! Looking into a graph.

use std::collections::HashMap;
use std::fmt::Write;

use super::{Graph, NodeKind};
use crate::Result;

/// One step of a graph, from [`Graph::nodes`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// What it does.
    pub kind: NodeKind,
    /// The nodes that it waits for, as indices into the same list.
    pub dependencies: Vec<usize>,
    /// The launch, if it is one.
    pub kernel: Option<KernelNode>,
}

/// A launch as it was captured.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelNode {
    /// The name that the kernel was looked up by. `None` if another library launched it.
    pub name: Option<String>,
    /// Blocks, on each axis.
    pub grid: [u32; 3],
    /// Threads of a block, on each axis.
    pub block: [u32; 3],
    /// Dynamic shared memory of a block.
    pub shared_bytes: usize,
    /// The bytes of each argument. `None` if another library launched it.
    pub arguments: Option<Vec<Vec<u8>>>,
}

impl Graph {
    /// Its nodes, as the driver has them.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        // SAFETY: the graph is live.
        let nodes = self.recording.native.call(|driver, graph| unsafe { driver.nodes(graph) })?;
        let indices: HashMap<_, _> = nodes.iter().map(|node| node.handle.0).zip(0..).collect();
        let mut ours = self.recording.launches.by_node(&nodes);
        let described = nodes.iter().map(|node| {
            let (function, arguments) = ours.remove(&node.handle.0.addr()).unzip();
            let kernel = node.shape.map(|shape| KernelNode {
                name: function.map(|function| function.name.clone()),
                grid: shape.grid,
                block: shape.block,
                shared_bytes: shape.shared_bytes as usize,
                arguments,
            });
            let mut dependencies: Vec<_> =
                node.dependencies.iter().filter_map(|node| indices.get(&node.0).copied()).collect();
            dependencies.sort_unstable();
            Node { kind: node.kind, dependencies, kernel }
        });
        Ok(described.collect())
    }

    /// The graph in Graphviz's DOT language, the same on every backend.
    pub fn to_dot(&self) -> Result<String> {
        let mut dot = String::from("digraph {\n  node [shape=box];\n");
        for (index, node) in self.nodes()?.iter().enumerate() {
            let label = match &node.kernel {
                Some(KernelNode { name, grid, block, .. }) => {
                    let name = name.as_deref().unwrap_or("kernel").replace(['"', '\\'], "_");
                    format!("{name}\\ngrid {grid:?}, block {block:?}")
                }
                None => format!("{:?}", node.kind).to_lowercase(),
            };
            // Writing to a string cannot fail.
            let _ = writeln!(dot, "  n{index} [label=\"{label}\"];");
            for dependency in &node.dependencies {
                let _ = writeln!(dot, "  n{dependency} -> n{index};");
            }
        }
        Ok(dot + "}\n")
    }
}
