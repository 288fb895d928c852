//! A chain of small kernels as one graph, to completion.

use std::ptr::null_mut;

use anyhow::Result;
use polygpu::Launch;
use polygpu_sys::cuda::*;

use super::launch::LEN;
use crate::measure::{Race, Role, Row, time};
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
