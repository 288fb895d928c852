//! Graphs and launch attributes.

use anyhow::Result;
use polygpu::{
    AsView, AsViewMut, CachePreference, Context, ErrorKind, Launch, Need, TensorMap, Tiling,
};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Gpu, Launched, Spec, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    forks_that_wait_for_each_other_replay_in_order,
    failing_each_call_of_a_graph_gives_an_error_and_leaks_nothing,
    attributes_reach_the_driver_only_where_the_device_has_them,
    a_cooperative_launch_is_captured_or_refused_but_never_run,
    failing_each_call_of_attributes_gives_an_error_and_leaks_nothing,
];

fn forked_graph() -> Result<()> {
    let context = Context::gpu()?;
    let Saxpy { stream, kernel, mut x, mut y } = Saxpy::new(&context)?;
    let launch = Launch::linear(LEN);
    let (graph, last) = context.capture(|capture| {
        let (first, second) = (capture.fork()?, capture.fork()?);
        add_thrice(&first, &kernel, x.as_view(), y.as_view_mut())?;
        second.copy(&y, &mut x)?;
        let mut temporary = first.zeros(LEN)?;
        add_thrice(&first, &kernel, x.as_view(), temporary.as_view_mut())?;
        // SAFETY: both have `LEN` elements.
        unsafe { second.launch_with_token(&kernel, launch, (0.0, &temporary, &mut y, LEN as u32)) }
    })?;
    assert_eq!(graph.nodes()?.iter().filter(|node| node.kernel.is_some()).count(), 3);
    let mut executable = graph.instantiate()?;
    drop(graph);
    // SAFETY: as above, and the last launch already follows the write of `x`.
    unsafe {
        stream.replay(&executable)?;
        executable.update(&last, launch, (1.0, &x, &mut y, LEN as u32))?;
        context.stream()?.replay(&executable)?;
    }
    drop((executable, kernel, x));
    assert_eq!(stream.download(&y)?, [40.0; LEN]);
    Ok(())
}

fn forks_that_wait_for_each_other_replay_in_order() -> Result<()> {
    each(&DRIVERS, |spec| spec.force().and_then(|_| forked_graph()))
}

fn failing_each_call_of_a_graph_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&VENDORS, |spec| fail_each_call(spec, PINNED_ALLOCATION, forked_graph))
}

fn attributes_reach_the_driver_only_where_the_device_has_them() -> Result<()> {
    let ampere = Spec { gpus: &[Gpu::SM_80], ..Spec::cuda(12, 0) };
    each_with_stream(&[&DRIVERS[..], &[ampere]].concat(), |driver, stream| {
        let kernel = stream.context().compile(SOURCE)?.kernel("nothing")?;
        let has_them = stream.context().device().architecture() == "sm_90";
        let asking =
            |need| Launch::new(16, 64).shared_bytes(60_000).cluster(16, need).dependent(need);
        kernel.set_cache_preference(CachePreference::L1)?;
        launch_bare(stream, &kernel, asking(Need::Preferred))?;
        launch_bare(stream, &kernel, Launch::new(2, 64).cooperative())?;
        stream.synchronize()?;
        let [first, second] = driver.launched()[..] else { panic!("two were launched") };
        let expected = Launched {
            grid: [16, 1, 1],
            block: [64, 1, 1],
            shared_bytes: 60_000,
            cooperative: false,
            dependent: has_them,
            cluster: has_them.then_some([16, 1, 1]),
            cache: driver.spec().by_vendor(2, 0),
        };
        assert_eq!((first, second.cooperative), (expected, true));
        if !has_them {
            refused(
                launch_bare(stream, &kernel, asking(Need::Required)),
                ErrorKind::Unsupported,
                &["sm_90"],
            );
        }
        Ok(())
    })
}

fn a_cooperative_launch_is_captured_or_refused_but_never_run() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let (context, launch) = (stream.context(), Launch::new(2, 64).cooperative());
        let kernel = context.compile(SOURCE)?.kernel("nothing")?;
        let captured = context.capture(|capture| launch_bare(capture, &kernel, launch));
        context.synchronize()?;
        assert_eq!(driver.launched(), []);
        if driver.spec().version < (7, 2) {
            refused(captured, ErrorKind::Unsupported, &["HIP 7.2"]);
        } else {
            assert_eq!(captured?.0.nodes()?.len(), 1);
        }
        Ok(())
    })
}

fn failing_each_call_of_attributes_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&VENDORS, |spec| {
        fail_each_call(spec, &[], || {
            let stream = Context::gpu()?.stream()?;
            let kernel = stream.context().compile(SOURCE)?.kernel("nothing")?;
            kernel.set_cache_preference(CachePreference::Equal)?;
            assert_eq!(kernel.occupancy(256, 0)?.blocks_per_multiprocessor, 8);
            launch_bare(&stream, &kernel, Launch::new(2, 64).cooperative())?;
            launch_bare(&stream, &kernel, Launch::new(16, 64).cluster(16, Need::Preferred))?;
            if spec.by_vendor(true, false) {
                TensorMap::new(&stream.alloc::<f32>(64)?, &Tiling::new(&[8, 8], &[4, 4]))?;
            }
            Ok(stream.synchronize()?)
        })
    })
}
