//! Graphs that HIP would leak from, crash on, or leave nodes out of.

use std::thread;

use anyhow::Result;
use polygpu::graph::{Executable, LaunchToken};
use polygpu::{Argument, AsView, AsViewMut, Context, ErrorKind, In, InOut, Launch, interop};
use polygpu_standin::scenario::each;
use polygpu_standin::{Spec, scenarios};

use crate::jobs::*;
use crate::raw::Raw;

scenarios![
    memory_stays_bounded_over_many_updates_and_every_update_counts,
    memory_stays_bounded_over_updates_that_are_never_replayed,
    a_renewal_neither_waits_nor_disturbs_the_replays_before_it,
    a_renewal_that_fails_is_an_error_of_the_replay_and_loses_no_update,
    forks_become_a_chain,
    another_librarys_work_on_forks_joins_the_chain,
    a_wait_for_one_device_is_refused_beside_a_capture_on_another,
    the_stream_of_a_spoiled_capture_works_when_it_serves_again,
    concurrent_captures_lose_no_node,
    a_long_graph_is_instantiated_from_a_small_stack,
];

/// Enough for one renewal.
const MANY: usize = 9000;

type Parameters = (f32, In<f32>, InOut<f32>, u32);

/// A graph of two launches, which each add a factor to the first element of `y`. They start as 0.
struct Sums {
    job: Saxpy,
    executable: Executable,
    tokens: [LaunchToken<Parameters>; 2],
}

impl Sums {
    fn new(context: &Context) -> Result<Self> {
        let mut job = Saxpy::new(context)?;
        let (graph, tokens) = context.capture(|capture| {
            // SAFETY: both buffers have an element.
            let mut launch = || unsafe {
                capture.launch_with_token(
                    &job.kernel,
                    Launch::linear(1),
                    (0.0, &job.x, &mut job.y, 1),
                )
            };
            Ok([launch()?, launch()?])
        })?;
        Ok(Self { job, executable: graph.instantiate()?, tokens })
    }

    fn update(&mut self, launch: usize, factor: f32) -> polygpu::Result<()> {
        let arguments = (factor, &self.job.x, &mut self.job.y, 1);
        // SAFETY: both buffers have an element.
        unsafe { self.executable.update(&self.tokens[launch], Launch::linear(1), arguments) }
    }

    fn replay(&self) -> polygpu::Result<()> {
        // SAFETY: as above.
        unsafe { self.job.stream.replay(&self.executable) }
    }

    fn total(&self) -> Result<f32> {
        Ok(self.job.stream.download(&self.job.y)?[0] - 2.0)
    }
}

fn memory_stays_bounded_over_many_updates_and_every_update_counts() -> Result<()> {
    each_with_stream(&[Spec::hip(6, 2), Spec::hip(7, 14)], |_, stream| {
        let (context, mut sums) = (stream.context(), Sums::new(stream.context())?);
        let free = context.free_memory()?;
        // This one is set once, and has to survive each renewal.
        sums.update(0, 1000.0)?;
        for round in 1..=30 {
            (0..1000).try_for_each(|_| sums.update(1, round as f32))?;
            sums.replay()?;
            assert_eq!(sums.total()?, (1000 * round + round * (round + 1) / 2) as f32);
            assert!(free - context.free_memory()? < 9 << 20, "in round {round}");
        }
        Ok(())
    })
}

fn memory_stays_bounded_over_updates_that_are_never_replayed() -> Result<()> {
    each_with_stream(&[Spec::hip(7, 2)], |_, stream| {
        let (context, mut sums) = (stream.context(), Sums::new(stream.context())?);
        let free = context.free_memory()?;
        (1..=2 * MANY).try_for_each(|factor| sums.update(1, factor as f32))?;
        assert!(free - context.free_memory()? < 5 << 20);
        sums.replay()?;
        assert_eq!(sums.total()?, (2 * MANY) as f32);
        Ok(())
    })
}

fn a_renewal_neither_waits_nor_disturbs_the_replays_before_it() -> Result<()> {
    each_with_stream(&[Spec::hip(6, 4)], |driver, stream| {
        let mut sums = Sums::new(stream.context())?;
        let executables = || driver.live_objects().iter().filter(|&&it| it == "executable").count();
        while_held(&sums.job.stream.clone(), || {
            for factor in [1.0, 10.0] {
                (0..MANY).try_for_each(|_| sums.update(0, factor))?;
                sums.replay().and_then(|()| sums.replay())?;
            }
            assert_eq!(executables(), 3);
            Ok(())
        })?;
        assert_eq!(sums.total()?, 22.0);
        sums.replay()?;
        assert_eq!((sums.total()?, executables()), (32.0, 1));
        Ok(())
    })
}

fn a_renewal_that_fails_is_an_error_of_the_replay_and_loses_no_update() -> Result<()> {
    each_with_stream(&[Spec::hip(7, 2)], |driver, stream| {
        let mut sums = Sums::new(stream.context())?;
        (1..=MANY).try_for_each(|factor| sums.update(1, factor as f32))?;
        for call in [
            "hipGraphInstantiateWithFlags",
            "hipGraphExecKernelNodeSetParams",
            "hipHostMalloc",
            "hipStreamWriteValue64",
        ] {
            driver.fail_every(&[call], 999);
            refused(sums.replay(), ErrorKind::Driver, &[call]);
        }
        driver.fail_every(&[], 0);
        sums.replay()?;
        assert_eq!(sums.total()?, MANY as f32);
        Ok(())
    })
}

fn forks_become_a_chain() -> Result<()> {
    each_with_stream(&hip_releases(), |_, stream| {
        let Saxpy { stream, kernel, mut x, mut y } = Saxpy::new(stream.context())?;
        let (mut left, mut right) = (stream.alloc(LEN)?, stream.alloc(LEN)?);
        let (graph, ()) = stream.context().capture(|main| {
            main.fill(&mut x, 2.0)?;
            let (first, second) = (main.fork()?, main.fork()?);
            first.copy(&x, &mut left)?;
            second.fill(&mut right, 1.0)?;
            add_thrice(main, &kernel, x.as_view(), y.as_view_mut())?;
            add_thrice(&*second.fork()?, &kernel, left.as_view(), right.as_view_mut())
        })?;
        let followers = graph.nodes()?.iter().filter(|node| node.dependencies == [0]).count();
        assert_eq!(followers, 1);
        // SAFETY: all buffers have `LEN` elements.
        unsafe { stream.replay(&graph.instantiate()?) }?;
        assert_eq!([stream.download(&y)?, stream.download(&right)?], [[8.0; LEN], [7.0; LEN]]);
        Ok(())
    })
}

fn another_librarys_work_on_forks_joins_the_chain() -> Result<()> {
    each_with_stream(&hip_releases(), |driver, stream| {
        let (raw, parts) = (Raw::open(driver)?, stream.alloc::<u8>(4)?.into_chunks(1)?);
        let capture = stream.context().begin_capture(&Default::default())?;
        for (index, part) in parts.iter().enumerate() {
            let (fork, uses) = (capture.fork()?, [Argument::writes(part)]);
            let fill = |handle| {
                let arguments = [part.device_ptr().address(), 7, 1, handle as u64];
                // SAFETY: no argument is a host address.
                assert_eq!(unsafe { raw.call(["", "hipMemsetD8Async"], &arguments) }, 0);
                Ok(())
            };
            match index % 2 {
                0 => interop::enqueue(&fork, &uses, fill)??,
                _ => interop::enqueue_kernels(&fork, &uses, fill)?,
            }
        }
        let edges: Vec<_> = capture.end()?.nodes()?.into_iter().map(|it| it.dependencies).collect();
        assert_eq!(edges, [vec![], vec![0], vec![1], vec![2]]);
        Ok(())
    })
}

fn a_wait_for_one_device_is_refused_beside_a_capture_on_another() -> Result<()> {
    let spec = Spec::hip(7, 2).with_two_gpus();
    spec.force()?;
    let [first, second] = both_contexts(spec)?;
    let capture = first.begin_capture(&Default::default())?;
    refused(interop::synchronize(&second), ErrorKind::InvalidState, &["capture"]);
    capture.end()?;
    Ok(interop::synchronize(&second)?)
}

fn the_stream_of_a_spoiled_capture_works_when_it_serves_again() -> Result<()> {
    each_with_stream(&hip_releases(), |driver, first| {
        let (raw, context) = (Raw::open(driver)?, first.context());
        let mut values = first.zeros::<u32>(1)?;
        // SAFETY: no argument is a host address.
        let spoil = |handle| unsafe {
            raw.call(["", "hipStreamSynchronize"], &[handle as u64]);
            raw.call(["", "hipGetLastError"], &[])
        };
        first.synchronize()?;
        let next = while_held(first, || {
            assert!(context.capture(|capture| interop::enqueue(capture, &[], spoil)).is_err());
            Ok(context.stream()?)
        })?;
        next.fill(&mut values, 7)?;
        assert_eq!(next.download(&values)?, [7]);
        drop(context.alloc_uncached::<u8>(1)?);
        context.synchronize()?;
        assert!(context.try_trim()?, "the device is idle");
        Ok(())
    })
}

/// Captures and replays that many launches, of which each has to add 3.
fn count_by_graph(context: &Context, launches: usize) -> Result<()> {
    let Saxpy { stream, kernel, x, mut y } = Saxpy::new(context)?;
    let (graph, ()) = context.capture(|capture| {
        (0..launches).try_for_each(|_| add_thrice(capture, &kernel, x.slice(..1)?, y.as_view_mut()))
    })?;
    // SAFETY: both buffers have an element.
    unsafe { stream.replay(&graph.instantiate()?) }?;
    assert_eq!(stream.download(&y)?[0], (2 + 3 * launches) as f32);
    Ok(())
}

fn concurrent_captures_lose_no_node() -> Result<()> {
    each(&hip_releases(), |spec| {
        spec.with_two_gpus().force()?;
        let contexts = both_contexts(spec)?;
        thread::scope(|scope| {
            let threads = [0, 0, 1, 1].map(|device| {
                let context = &contexts[device];
                scope.spawn(move || (0..5).try_for_each(|_| count_by_graph(context, 20)))
            });
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    })
}

fn a_long_graph_is_instantiated_from_a_small_stack() -> Result<()> {
    each_with_stream(&[Spec::hip(7, 2)], |_, stream| {
        thread::scope(|scope| {
            let small = thread::Builder::new().stack_size(512 << 10);
            small.spawn_scoped(scope, || count_by_graph(stream.context(), 600))?.join().unwrap()
        })
    })
}
