//! Graphs: replaying a chain of small kernels, the memory of a pool, and capturing.

use std::ptr::null_mut;

use anyhow::Result;
use polygpu::Launch;
use polygpu::graph::{Capture, CaptureOptions};
use polygpu_sys::cuda::*;

use super::launch::LEN;
use crate::measure::{Cost, Race, Role, Row, time};
use crate::raw::{Owned, arguments, cu, cu_get};
use crate::rig::{Binary, Rig};

const KERNELS: usize = 200;

/// With `updates`, the last launch gets another count before each replay.
fn race(rig: &Rig, name: &str, updates: bool) -> Result<Vec<Row>> {
    let (stream, add): (_, Binary) = (rig.context.stream()?, rig.module.kernel("add")?);
    let (a, b, mut sum) = (stream.zeros(LEN)?, stream.zeros(LEN)?, stream.alloc(LEN)?);
    let (launch, mut count) = (Launch::linear(LEN), LEN as u32);
    let mut race = Race::default();

    // SAFETY: the three buffers have `LEN` elements, and no count is greater.
    let (graph, last) = rig.context.capture(|capture| unsafe {
        (1..KERNELS).try_for_each(|_| capture.launch(&add, launch, (&a, &b, &mut sum, count)))?;
        capture.launch_with_token(&add, launch, (&a, &b, &mut sum, count))
    })?;
    let mut executable = graph.instantiate()?;
    race.add(Role::Polygpu, move || {
        time(5, || {
            // SAFETY: as above.
            unsafe {
                if updates {
                    count = count % LEN as u32 + 1;
                    executable.update(&last, launch, (&a, &b, &mut sum, count))?;
                }
                stream.replay(&executable)?;
            }
            Ok(stream.synchronize()?)
        })
    });

    if let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) {
        let (stream, function) = (raw.stream()?, raw.function(c"add")?);
        let buffers = [raw.alloc(LEN * 4)?, raw.alloc(LEN * 4)?, raw.alloc(LEN * 4)?];
        let [a, b, sum] = buffers.each_ref().map(|buffer| buffer.handle);
        cu!(raw, cuStreamBeginCapture(stream.handle, CU_STREAM_CAPTURE_MODE_RELAXED));
        (0..KERNELS).try_for_each(|_| raw.launch(function, stream.handle, [a, b, sum], count))?;
        let mut graph = Owned { handle: CUgraph::NULL, release: &raw.functions.cuGraphDestroy };
        cu!(raw, cuStreamEndCapture(stream.handle, &mut graph.handle));
        let mut nodes = [CUgraphNode::NULL; KERNELS];
        cu!(raw, cuGraphGetNodes(graph.handle, nodes.as_mut_ptr(), &mut { KERNELS }));
        let executable = Owned {
            handle: cu_get!(raw, cuGraphInstantiateWithFlags(graph.handle, 0)),
            release: &raw.functions.cuGraphExecDestroy,
        };
        race.add(Role::Raw, move || {
            let (_kept, executable, stream) = ((&buffers, &graph), &executable, &stream);
            time(5, || {
                if updates {
                    count = count % LEN as u32 + 1;
                    let mut arguments = arguments(&a, &b, &sum, &count);
                    let parameters = CUDA_KERNEL_NODE_PARAMS_v2 {
                        func: function,
                        gridDimX: 1,
                        gridDimY: 1,
                        gridDimZ: 1,
                        blockDimX: LEN as u32,
                        blockDimY: 1,
                        blockDimZ: 1,
                        sharedMemBytes: 0,
                        kernelParams: arguments.as_mut_ptr(),
                        extra: null_mut(),
                        kern: Default::default(),
                        ctx: CUcontext::NULL,
                    };
                    cu!(
                        raw,
                        cuGraphExecKernelNodeSetParams(
                            executable.handle,
                            nodes[KERNELS - 1],
                            &parameters
                        )
                    );
                }
                cu!(raw, cuGraphLaunch(executable.handle, stream.handle));
                raw.synchronize(stream.handle)
            })
        });
    }
    Ok(vec![race.run(name, 200)?])
}

pub fn replay(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, false)
}

pub fn update(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, true)
}

/// The temporaries of four layers and the logits, for a batch of `tokens`.
fn decode(capture: &Capture, tokens: usize) -> polygpu::Result<()> {
    let mut hidden = capture.zeros::<u8>(tokens * 16384)?;
    for _ in 0..4 {
        let mut input = capture.zeros::<u8>(tokens * 20480)?;
        for width in [16384, 114_688, 57344, 16384] {
            input = capture.zeros(tokens * width)?;
        }
        hidden = input;
    }
    capture.zeros::<f32>(tokens * 128_256).map(|_logits| drop(hidden))
}

/// A graph for each of 256 batch sizes, the largest first. The limit is the largest alone, with no pool.
pub fn pool_bytes(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let held = |options: CaptureOptions, batches: usize| -> Result<_> {
        let used = || rig.context.memory_cache_stats().map(|stats| stats.used_bytes);
        let (before, mut executables) = (used()?, Vec::new());
        for batch in (1..=256).rev().take(batches) {
            let (graph, ()) = rig.context.capture_with(&options, |it| decode(it, 2 * batch))?;
            executables.push(graph.instantiate()?);
        }
        Ok(vec![Cost::plain((used()? - before) as f64)])
    };
    let pooled = held(CaptureOptions::new().pool(&rig.context.graph_pool()?), 256)?;
    let samples = vec![(Role::Polygpu, pooled), (Role::Limit, held(CaptureOptions::new(), 1)?)];
    Ok(vec![Row::new(name, samples).counting_bytes()])
}

/// Capturing a launch into a temporary with inferred edges, among 100,000. The limit is among a tenth.
pub fn capture(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (stream, add): (_, Binary) = (rig.context.stream()?, rig.module.kernel("add")?);
    let (weights, options) = (stream.zeros(LEN)?, CaptureOptions::new().infer_edges(true));
    let mut race = Race::default();
    for (role, nodes) in [(Role::Polygpu, 100_000), (Role::Limit, 10_000)] {
        let (add, weights, options) = (&add, &weights, &options);
        let record = move |capture: &Capture| {
            let mut x = capture.zeros(LEN)?;
            time(nodes, || {
                let mut y = capture.alloc(LEN)?;
                // SAFETY: the three buffers have `LEN` elements.
                unsafe {
                    capture.launch(add, Launch::linear(LEN), (weights, &x, &mut y, LEN as u32))
                }?;
                x = y;
                Ok(())
            })
        };
        race.add(role, move || Ok(rig.context.capture_with(options, record)?.1));
    }
    Ok(vec![race.run(name, 2)?])
}
