//! The host's time to queue a launch of three buffers and a scalar, on a created stream.

use std::hint::black_box;
use std::sync::{Arc, Barrier};

use anyhow::Result;
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use polygpu::{Argument, Dynamic, Launch};

use crate::measure::{Cost, Race, Role, Row, time};
use crate::rig::{Binary, Rig};

pub const LEN: usize = 256;
/// Few enough for the driver's queue, so that the device's pace does not count.
pub const BATCH: usize = 200;

/// Times a batch, after a launch that readies the thread and a call to `start`.
fn sample(start: &dyn Fn(), mut launch: impl FnMut() -> Result<()>) -> Result<Cost> {
    let first = launch();
    start();
    first.and_then(|()| time(BATCH, launch))
}

pub fn cudarc_launch(
    stream: &Arc<CudaStream>,
    function: &CudaFunction,
    inputs: [&CudaSlice<f32>; 2],
    output: &mut CudaSlice<f32>,
) -> Result<()> {
    let count = inputs[0].len() as u32;
    let config = LaunchConfig {
        grid_dim: (count.div_ceil(256), 1, 1),
        block_dim: (256, 1, 1),
        shared_mem_bytes: 0,
    };
    // SAFETY: the three buffers have at least `count` elements.
    unsafe {
        stream
            .launch_builder(function)
            .arg(inputs[0])
            .arg(inputs[1])
            .arg(output)
            .arg(&count)
            .launch(config)
    }?;
    Ok(())
}

type Worker<'a> = Box<dyn FnMut(&dyn Fn()) -> Result<Cost> + Send + 'a>;

/// Runs the workers at once, and gives their mean.
fn together(workers: &mut [Worker<'_>]) -> Result<Cost> {
    if let [alone] = workers {
        return alone(&|| ());
    }
    let (count, barrier) = (workers.len() as f64, &Barrier::new(workers.len()));
    let costs: Vec<Cost> = std::thread::scope(|scope| {
        let threads: Vec<_> = workers
            .iter_mut()
            .map(|worker| scope.spawn(move || worker(&|| _ = barrier.wait())))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a worker panicked"))
            .collect::<Result<_>>()
    })?;
    let mean = |part: fn(&Cost) -> f64| costs.iter().map(part).sum::<f64>() / count;
    Ok(Cost { wall_ns: mean(|cost| cost.wall_ns), cpu_ns: mean(|cost| cost.cpu_ns) / count })
}

/// Each thread has its own stream and output, and all read the same two inputs.
fn race(
    rig: &Rig,
    name: &str,
    threads: usize,
    rounds: usize,
    is_dynamic: bool,
) -> Result<Vec<Row>> {
    let add: &Binary = &rig.module.kernel("add")?;
    let untyped = &rig.module.kernel::<Dynamic>("add")?;
    let setup = rig.context.stream()?;
    let (a, b) = (&setup.upload(&[1.0; LEN])?, &setup.upload(&[2.0; LEN])?);
    let mut race = Race::default();
    let mut enter = |role, mut workers: Vec<_>| race.add(role, move || together(&mut workers));

    let mut workers = Vec::<Worker>::new();
    for _ in 0..threads {
        let stream = rig.context.stream()?;
        let mut sum = stream.alloc(LEN)?;
        workers.push(Box::new(move |start| {
            let cost = if is_dynamic {
                sample(start, || {
                    let (a, b, n) =
                        (Argument::reads(a), Argument::reads(b), Argument::value(LEN as u32));
                    let list = [a, b, Argument::writes(&sum), n];
                    // SAFETY: the three buffers have `LEN` elements.
                    Ok(unsafe {
                        stream.launch(untyped, Launch::linear(LEN), black_box(&list[..]))
                    }?)
                })
            } else {
                sample(start, || {
                    // SAFETY: as above.
                    Ok(unsafe {
                        stream.launch(add, Launch::linear(LEN), (a, b, &mut sum, LEN as u32))
                    }?)
                })
            }?;
            stream.synchronize()?;
            Ok(cost)
        }));
    }
    enter(Role::Polygpu, workers);

    if let Some(peers) = &rig.peers {
        let raw = &peers.raw;
        let (function, inputs) =
            (raw.function(c"add")?, Arc::new([raw.alloc(LEN * 4)?, raw.alloc(LEN * 4)?]));
        let mut workers = Vec::<Worker>::new();
        for _ in 0..threads {
            let (stream, sum, inputs) = (raw.stream()?, raw.alloc(LEN * 4)?, inputs.clone());
            workers.push(Box::new(move |start| {
                let (stream, sum) = (&stream, &sum);
                raw.bind_thread()?;
                let buffers = [inputs[0].handle, inputs[1].handle, sum.handle];
                let cost =
                    sample(start, || raw.launch(function, stream.handle, buffers, LEN as u32))?;
                raw.synchronize(stream.handle)?;
                Ok(cost)
            }));
        }
        enter(Role::Raw, workers);

        let setup = peers.cudarc.new_stream()?;
        let inputs =
            Arc::new([setup.clone_htod(&[1.0f32; LEN])?, setup.clone_htod(&[2.0f32; LEN])?]);
        let mut workers = Vec::<Worker>::new();
        for _ in 0..threads {
            let (stream, function) =
                (peers.cudarc.new_stream()?, peers.cudarc_module.load_function("add")?);
            let (mut sum, inputs) = (stream.alloc_zeros(LEN)?, inputs.clone());
            workers.push(Box::new(move |start| {
                let cost = sample(start, || {
                    cudarc_launch(&stream, &function, [&inputs[0], &inputs[1]], &mut sum)
                })?;
                stream.synchronize()?;
                Ok(cost)
            }));
        }
        enter(Role::Cudarc, workers);
    }
    Ok(vec![race.run(name, rounds)?])
}

pub fn one_thread(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, 1, 400, false)
}

pub fn eight_threads(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, 8, 100, false)
}

/// The argument list is built anew for each launch.
pub fn dynamic(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, 1, 400, true)
}
