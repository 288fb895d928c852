//! A Llama-shaped decode step as a graph: seven matrix-vector products a layer, to completion.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use polygpu::graph::CaptureOptions;
use polygpu::{Aliased, Backend, Buffer, CompileOptions, Image, In, Kernel, Launch};
use polygpu_sys::cuda::*;

use crate::measure::{Race, Role, Row, time};
use crate::raw::{Owned, Raw, cu, cu_get};
use crate::rig::Rig;

const SOURCE: &str = include_str!("step.cu");
const THREADS: u32 = 256;

type Product = Kernel<(In<u16>, In<u16>, In<u16>, In<u16>, Aliased<u16>, u32, u32)>;

/// The vectors of a layer, by their place in [`Model::vectors`].
const X: usize = 0;
const Q: usize = 1;
const K: usize = 2;
const V: usize = 3;
const O: usize = 4;
const GATE: usize = 5;
const UP: usize = 6;

/// The three inputs and the output of each product. Those of one stage are independent.
const STAGES: [&[([usize; 3], usize)]; 4] = [
    &[([X; 3], Q), ([X; 3], K), ([X; 3], V)],
    &[([Q, K, V], O)],
    &[([O; 3], GATE), ([O; 3], UP)],
    &[([GATE, UP, O], X)],
];

struct Model {
    vectors: Vec<Buffer<u16>>,
    /// For each layer, by the output of their product.
    weights: Vec<Vec<Buffer<u16>>>,
    rows_per_block: u32,
}

/// One launch.
struct Call<'a> {
    buffers: [&'a Buffer<u16>; 5],
    blocks: u32,
    rows: u32,
    columns: u32,
}

impl Model {
    /// The stages of all layers in turn.
    fn stages(&self) -> impl Iterator<Item = Vec<Call<'_>>> {
        let stages = self.weights.iter().flat_map(|layer| STAGES.map(|stage| (layer, stage)));
        stages.map(|(layer, stage)| {
            let call = |&([x, a, b], y): &([usize; 3], usize)| {
                let [x, a, b, out] = [x, a, b, y].map(|index| &self.vectors[index]);
                let (rows, columns) = (out.len() as u32, x.len() as u32);
                Call {
                    buffers: [&layer[y], x, a, b, out],
                    blocks: rows.div_ceil(self.rows_per_block),
                    rows,
                    columns,
                }
            };
            stage.iter().map(call).collect()
        })
    }
}

/// The driver's own capture: on one stream, or `by_hand` with a stream for each product of a stage.
fn capture_raw<'a>(
    raw: &'a Raw,
    function: CUfunction,
    model: &Model,
    by_hand: bool,
) -> Result<Owned<'a, CUgraphExec>> {
    let (streams, event) = ([raw.stream()?, raw.stream()?, raw.stream()?], raw.event()?);
    let follow = |later: usize, earlier: usize| -> Result<()> {
        cu!(raw, cuEventRecord(event.handle, streams[earlier].handle));
        cu!(raw, cuStreamWaitEvent(streams[later].handle, event.handle, 0));
        Ok(())
    };
    cu!(raw, cuStreamBeginCapture(streams[0].handle, CU_STREAM_CAPTURE_MODE_RELAXED));
    for stage in model.stages() {
        let forks = 1..if by_hand { stage.len() } else { 1 };
        forks.clone().try_for_each(|fork| follow(fork, 0))?;
        for (index, call) in stage.iter().enumerate() {
            let (mut pointers, mut sizes) =
                (call.buffers.map(Buffer::device_ptr), [call.rows, call.columns]);
            let pointers = pointers.iter_mut().map(|it| std::ptr::from_mut(it).cast::<c_void>());
            let mut arguments: Vec<_> =
                pointers.chain(sizes.iter_mut().map(|it| std::ptr::from_mut(it).cast())).collect();
            let (stream, list) =
                (streams[if by_hand { index } else { 0 }].handle, arguments.as_mut_ptr());
            cu!(
                raw,
                cuLaunchKernel(
                    function,
                    call.blocks,
                    1,
                    1,
                    THREADS,
                    1,
                    1,
                    0,
                    stream,
                    list,
                    null_mut()
                )
            );
        }
        forks.clone().try_for_each(|fork| follow(0, fork))?;
    }
    let mut graph = Owned { handle: CUgraph::NULL, release: &raw.functions.cuGraphDestroy };
    cu!(raw, cuStreamEndCapture(streams[0].handle, &mut graph.handle));
    let handle = cu_get!(raw, cuGraphInstantiateWithFlags(graph.handle, 0));
    Ok(Owned { handle, release: &raw.functions.cuGraphExecDestroy })
}

fn race(rig: &Rig, name: &str, [layers, width, kv, hidden]: [usize; 4]) -> Result<Vec<Row>> {
    let (context, stream) = (&rig.context, rig.context.stream()?);
    if context.device().backend() == Backend::Host && width > 1024 {
        println!("{name}: skipped, since the CPU would take minutes");
        return Ok(Vec::new());
    }
    let image = Image::compile(SOURCE, &context.device().target(), &CompileOptions::new())?;
    let product: Product = context.compile(SOURCE)?.kernel("product")?;
    let ones = |len| -> Result<_> {
        let mut buffer = stream.alloc(len)?;
        stream.fill(&mut buffer, 0x3f80u16)?;
        Ok(buffer)
    };
    let lens = [width, width, kv, kv, width, hidden, hidden];
    let layer = |_| (0..7).map(|y| ones(lens[y] * if y == X { hidden } else { width })).collect();
    let model = Model {
        vectors: lens.into_iter().map(ones).collect::<Result<_>>()?,
        weights: (0..layers).map(layer).collect::<Result<_>>()?,
        rows_per_block: THREADS / context.device().warp_size(),
    };
    let (graph, ()) =
        context.capture_with(&CaptureOptions::new().infer_edges(true), |capture| {
            model.stages().flatten().try_for_each(
                |Call { buffers: [w, x, a, b, y], blocks, rows, columns }| {
                    // SAFETY: the matrix has `rows` rows as long as `x`, and `y` is none of the inputs.
                    unsafe {
                        capture.launch(
                            &product,
                            Launch::new(blocks, THREADS),
                            (w, x, a, b, y, rows, columns),
                        )
                    }
                },
            )
        })?;
    let executable = graph.instantiate()?;
    // SAFETY: as above.
    let ours = || Ok(unsafe { stream.replay(&executable) }.and_then(|()| stream.synchronize())?);
    let result_of = |step: &dyn Fn() -> Result<()>| -> Result<_> {
        // Every contender starts from the same vector.
        let (w, start, x) = (&model.weights[0][Q], ones(width)?, &model.vectors[X]);
        let (launch, len) =
            (Launch::new(width as u32 / model.rows_per_block, THREADS), width as u32);
        // SAFETY: the matrix is square, and as wide as the vectors.
        unsafe { stream.launch(&product, launch, (w, &start, &start, &start, x, len, len)) }?;
        stream.synchronize()?;
        step()?;
        Ok(stream.download(&model.vectors[X])?)
    };
    let (expected, mut race) = (result_of(&ours)?, Race::default());
    race.add(Role::Polygpu, || time(3, ours));
    if let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) {
        let function = raw.load(image.as_bytes(), c"product")?;
        for role in [Role::Raw, Role::Limit] {
            let owned = (capture_raw(raw, function, &model, role == Role::Limit)?, raw.stream()?);
            let step = move || {
                let (executable, stream) = &owned;
                cu!(raw, cuGraphLaunch(executable.handle, stream.handle));
                raw.synchronize(stream.handle)
            };
            ensure!(result_of(&step)? == expected, "the results differ");
            race.add(role, move || time(3, &step));
        }
    }
    Ok(vec![race.run(name, if rig.peers.is_some() { 31 } else { 1 })?])
}

pub fn small(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, [30, 576, 192, 1536])
}

pub fn medium(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, [16, 2048, 512, 8192])
}

pub fn large(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, [32, 4096, 1024, 14336])
}
