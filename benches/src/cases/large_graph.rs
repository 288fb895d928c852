//! A graph of 3,000 launches, each on a buffer of its own: making it, and queuing a replay.

use anyhow::Result;
use polygpu::graph::{CaptureOptions, Executable};
use polygpu::{Buffer, Launch};
use polygpu_sys::cuda::*;

use super::launch::LEN;
use crate::measure::{Race, Role, Row, time, time_then};
use crate::raw::{Owned, Raw, cu, cu_get};
use crate::rig::{Binary, Rig};

const LAUNCHES: usize = 3000;

/// Each launch reads one buffer, and writes the next.
struct Chain {
    add: Binary,
    buffers: Vec<Buffer<f32>>,
}

impl Chain {
    fn new(rig: &Rig) -> Result<Self> {
        let stream = rig.context.stream()?;
        let buffers = (0..=LAUNCHES).map(|_| stream.zeros(LEN)).collect::<Result<_, _>>()?;
        stream.synchronize()?;
        Ok(Self { add: rig.module.kernel("add")?, buffers })
    }

    fn capture(&mut self, options: &CaptureOptions) -> Result<Executable> {
        let (graph, ()) = self.add.module().context().capture_with(options, |capture| {
            (0..LAUNCHES).try_for_each(|index| {
                let [.., x, y] = &mut self.buffers[..index + 2] else { unreachable!() };
                // SAFETY: the buffers have `LEN` elements.
                unsafe { capture.launch(&self.add, Launch::linear(LEN), (&*x, &*x, y, LEN as u32)) }
            })
        })?;
        Ok(graph.instantiate()?)
    }

    fn addresses(&self) -> Vec<CUdeviceptr> {
        self.buffers.iter().map(|buffer| buffer.device_ptr().address()).collect()
    }
}

type RawGraph<'a> = (Owned<'a, CUgraphExec>, Owned<'a, CUgraph>);

fn capture_raw<'a>(
    raw: &'a Raw,
    stream: CUstream,
    buffers: &[CUdeviceptr],
) -> Result<RawGraph<'a>> {
    let add = raw.function(c"add")?;
    cu!(raw, cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    (buffers.windows(2))
        .try_for_each(|it| raw.launch(add, stream, [it[0], it[0], it[1]], LEN as u32))?;
    let mut graph = Owned { handle: CUgraph::NULL, release: &raw.functions.cuGraphDestroy };
    cu!(raw, cuStreamEndCapture(stream, &mut graph.handle));
    let handle = cu_get!(raw, cuGraphInstantiateWithFlags(graph.handle, 0));
    Ok((Owned { handle, release: &raw.functions.cuGraphExecDestroy }, graph))
}

/// As a chain, and with inferred edges. The result is dropped outside the time.
pub fn capture(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let mut chain = Chain::new(rig)?;
    let addresses = &chain.addresses();
    let row = |(suffix, infers)| {
        let (options, mut race) = (CaptureOptions::new().infer_edges(infers), Race::default());
        race.add(Role::Polygpu, || {
            let mut kept = None;
            let cost = time(1, || chain.capture(&options).map(|it| kept = Some(it)));
            drop(kept);
            rig.context.synchronize()?;
            cost
        });
        if let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) {
            let stream = raw.stream()?;
            race.add(Role::Raw, move || {
                let (stream, mut kept) = (&stream, None);
                time(1, || capture_raw(raw, stream.handle, addresses).map(|it| kept = Some(it)))
            });
        }
        race.run(&format!("{name}{suffix}"), 15)
    };
    [("", false), ("_inferred", true)].into_iter().map(row).collect()
}

/// The host's time alone. Each replay has finished before the next is queued.
pub fn replay_queue(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (mut chain, stream, mut race) = (Chain::new(rig)?, rig.context.stream()?, Race::default());
    let executable = chain.capture(&CaptureOptions::new())?;
    race.add(Role::Polygpu, move || {
        // SAFETY: the buffers have `LEN` elements.
        time_then(1, || Ok(unsafe { stream.replay(&executable) }?), || Ok(stream.synchronize()?))
    });
    if let Some(raw) = rig.peers.as_ref().map(|peers| &peers.raw) {
        let stream = raw.stream()?;
        let owned = (capture_raw(raw, stream.handle, &chain.addresses())?, stream);
        race.add(Role::Raw, move || {
            let ((executable, _), stream) = &owned;
            let queue = || {
                cu!(raw, cuGraphLaunch(executable.handle, stream.handle));
                Ok(())
            };
            time_then(1, queue, || raw.synchronize(stream.handle))
        });
    }
    Ok(vec![race.run(name, 41)?])
}
