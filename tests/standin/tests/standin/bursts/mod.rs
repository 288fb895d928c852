//! Launches in bursts. Which launches are deferred depends on timing, so each test launches until
//! enough are, and no result depends on how many that took.

mod job;
#[path = "../../../../conformance/bursts/program.rs"]
mod program;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use polygpu::interop::{self, dlpack};
use polygpu::{CachePreference, Context, Copy2d, ErrorKind, KernelLimit, Launch};
use polygpu_standin::scenario::{each, fork, isolated, set_variable};
use polygpu_standin::{DRIVERS, Standin, scenarios};

use self::job::*;
use crate::jobs::*;

scenarios![
    random_programs_give_the_same_results_with_bursts_on_and_off,
    every_call_that_observes_a_stream_finds_its_launches_with_the_driver,
    a_launch_that_is_not_deferred_follows_those_that_are,
    a_query_says_busy_until_the_driver_has_the_launches,
    a_fork_and_an_exit_find_the_launches_with_the_driver,
    launches_are_sent_with_no_further_call_and_then_the_sender_sleeps,
    lone_launches_are_not_deferred,
    fills_and_small_copies_join_a_burst,
    nothing_is_deferred_while_another_library_can_look,
    a_refused_launch_is_refused_by_its_own_call,
    a_chain_that_fails_goes_one_launch_at_a_time,
    a_launch_that_is_refused_late_kills_the_context,
    a_fault_in_a_burst_names_its_kernel,
    a_kernel_with_its_own_cluster_is_never_a_node,
    a_cache_preference_reaches_nodes_that_hold_the_same_launch,
    a_module_is_unloaded_after_bursts_of_its_kernels,
    a_chain_that_recurs_is_made_anew_while_idle_and_goes_before_its_module,
    chains_of_a_stuck_stream_hold_up_no_other_and_no_more_are_made,
    a_setting_or_a_tool_turns_bursts_off,
    failing_to_make_the_chains_leaks_nothing_and_leaves_plain_launches,
];

fn random_programs_give_the_same_results_with_bursts_on_and_off() -> Result<()> {
    each(&DRIVERS[..2], |spec| {
        let (driver, off) = (spec.force()?.driver, Context::gpu()?);
        set_variable(SETTING, "1");
        let on = off.device().create_context()?;
        let [off, on] = [off, on].map(|context| context.compile(SOURCE)?.kernel("saxpy"));
        let (off, on, mut chains) = (off?, on?, 0);
        for seed in 0.. {
            let (digest, calls) = driver.calls_during(|| program::run(&on, seed, 40, 5));
            assert_eq!(digest?, program::run(&off, seed, 40, 5)?, "with seed {seed}");
            chains += count(&calls, "cuGraphLaunch").min(count(&calls, "SetParams") / 8);
            if seed >= 1 && chains >= 30 {
                break;
            }
        }
        Ok(())
    })
}

fn every_call_that_observes_a_stream_finds_its_launches_with_the_driver() -> Result<()> {
    with_bursts(|mut job| {
        let (context, stream) = (job.context().clone(), job.stream.clone());
        let (event, flags) = (context.stream()?.record()?, context.signals::<u32>(1)?);
        let [mut a, mut b] = [stream.zeros::<u8>(5 << 20)?, stream.zeros(5 << 20)?];
        let graph = context.capture(|it| it.fill(&mut a, 1))?.0.instantiate()?;
        let mut elsewhere = context.device().create_context()?.stream()?.alloc::<u8>(8)?;
        let module = job.kernel.module().clone();
        let (nothing, mut bytes) = (module.kernel("nothing")?, vec![0; 1 << 20]);
        let mut expect = |symbol: &str, call: &mut dyn FnMut() -> polygpu::Result<()>| {
            job.defer_some()?;
            call()?;
            let index = job.driver.calls().iter().rposition(|it| it.starts_with(symbol));
            job.expect_none_after(index.expect(symbol) + 1)
        };
        expect("cuStreamSynchronize", &mut || stream.synchronize())?;
        expect("cuEventRecord", &mut || stream.record_timed().map(drop))?;
        expect("cuEventSynchronize", &mut || context.synchronize())?;
        expect("cuStreamWaitEvent", &mut || stream.wait_event(&event))?;
        expect("cuStreamBatchMemOp", &mut || stream.signal(&[flags.write(0, 1)]))?;
        expect("cuMemset", &mut || stream.fill(&mut a, 2))?;
        expect("cuMemcpyDtoD", &mut || stream.copy(&a, &mut b))?;
        expect("cuMemcpyHtoD", &mut || stream.upload_into(&[3; 5000], &mut a.slice_mut(..5000)?))?;
        expect("cuMemcpyDtoH", &mut || stream.download_into(&a.slice(..1 << 20)?, &mut bytes))?;
        expect("cuMemcpyPeer", &mut || stream.copy_across(&a.slice(..8)?, &mut elsewhere))?;
        expect("cuMemcpy2D", &mut || {
            stream.copy_2d(&a, &mut b, Copy2d::new(2, 9).source_pitch(4))
        })?;
        // SAFETY: the graph has only a fill.
        expect("cuGraphLaunch", &mut || unsafe { stream.replay(&graph) })?;
        let cooperative = Launch::new(1, 1).cooperative();
        expect("cuLaunchKernelEx", &mut || launch_bare(&stream, &nothing, cooperative))?;
        let capture = || context.capture(|_| Ok(()));
        expect("cuStreamBeginCapture", &mut || capture().map(drop))?;
        let (empty, ()) = capture()?;
        expect("cuGraphInstantiate", &mut || empty.instantiate().map(drop))?;
        expect("cuModuleLoad", &mut || context.compile(&format!("{SOURCE} ")).map(drop))?;
        expect("cuModuleGetFunction", &mut || module.kernel::<()>("trap").map(drop))?;
        expect("cuMemAlloc", &mut || context.alloc_uncached::<u8>(1).map(drop))?;
        expect("cuCtxSynchronize", &mut || interop::synchronize(&context))?;
        expect("cuCtxSetLimit", &mut || context.set_kernel_limit(KernelLimit::Stack, 2048))?;

        let driver = job.driver;
        let now = std::cell::Cell::new(0);
        let look = || now.set(driver.calls().len());
        let mut expect = |call: &dyn Fn() -> polygpu::Result<()>| {
            job.defer_some()?;
            call()?;
            job.expect_none_after(now.get())
        };
        expect(&|| interop::enqueue(&stream, &[], |_| look()))?;
        expect(&|| interop::enqueue_kernels(&stream, &[], |_| Ok(()).map(|()| look())))?;
        expect(&|| interop::with_current(&context, look))?;
        expect(&|| interop::stream_handle(&stream).map(|_| look()))?;
        job.check()
    })
}

fn a_launch_that_is_not_deferred_follows_those_that_are() -> Result<()> {
    with_bursts(|mut job| {
        job.defer_some()?;
        job.launch_as(Launch::new(1, 64))?;
        job.check()?;
        assert_eq!(job.driver.launched().last().map(|launch| launch.block), Some([64, 1, 1]));
        Ok(())
    })
}

fn a_query_says_busy_until_the_driver_has_the_launches() -> Result<()> {
    with_bursts(|mut job| {
        job.defer_some()?;
        while !job.stream.is_idle()? {
            thread::sleep(Duration::from_micros(100));
        }
        assert_eq!(job.driver.launched().len(), job.launches);
        Ok(())
    })
}

fn a_fork_and_an_exit_find_the_launches_with_the_driver() -> Result<()> {
    static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn at_exit() {
        let driver = Standin::driver();
        if driver.launches_taken() != LAUNCHES.load(SeqCst) {
            // SAFETY: it ends the process.
            unsafe { libc::_exit(1) };
        }
    }
    with_bursts(|mut job| {
        job.defer_some()?;
        // SAFETY: the child only exits.
        unsafe {
            if libc::fork() == 0 {
                libc::_exit(0);
            }
        }
        assert_eq!(job.driver.launches_taken(), job.launches);
        Ok(())
    })?;
    isolated(|| {
        set_variable(SETTING, "1");
        CUDA.force()?;
        fork(|| {
            // SAFETY: the handler is a function of this program. Being first, it runs last.
            unsafe { libc::atexit(at_exit) };
            let mut job = Job::of(&Context::gpu()?.compile(SOURCE)?)?;
            job.defer_some()?;
            LAUNCHES.store(job.launches, SeqCst);
            std::process::exit(0)
        })
    })
}

fn launches_are_sent_with_no_further_call_and_then_the_sender_sleeps() -> Result<()> {
    /// The senders' states, and how often each has been given a core.
    fn sender() -> Result<String> {
        let tasks = fs::read_dir("/proc/self/task")?.flatten();
        let all = tasks.flat_map(|task| fs::read_to_string(task.path().join("status")));
        let status: String = all.filter(|it| it.contains("polygpu-sender")).collect();
        let lines = status.lines().filter(|it| it.starts_with("State") || it.contains("switches"));
        Ok(lines.collect())
    }
    with_bursts(|mut job| {
        job.defer_some()?;
        let mut before = String::new();
        while before.matches("sleeping").count() < 2 || before != sender()? {
            before = sender()?;
            thread::sleep(Duration::from_millis(100));
        }
        job.expect_none_after(job.driver.calls().len())?;
        job.check()
    })
}

fn lone_launches_are_not_deferred() -> Result<()> {
    with_bursts(|mut job| {
        job.send_a_chain()?;
        for turn in 0..100 {
            match turn {
                ..50 => job.stream.synchronize()?,
                _ => while !job.stream.is_idle()? {},
            }
            let (launched, calls) = job.driver.calls_during(|| job.launch());
            assert_eq!((launched?, count(&calls, "cuLaunchKernel")), ((), 1));
        }
        job.check()
    })
}

fn fills_and_small_copies_join_a_burst() -> Result<()> {
    with_bursts(|mut job| {
        let stream = job.stream.clone();
        let (mut a, mut b) = (stream.zeros::<u16>(4)?, stream.zeros::<u16>(4)?);
        for round in 1.. {
            let before = job.driver.calls().len();
            job.defer_some()?;
            stream.fill(&mut a, round)?;
            stream.upload_into(&[7], &mut a.slice_mut(1..2)?)?;
            stream.copy(&a, &mut b)?;
            job.launch()?;
            let calls = job.driver.calls().split_off(before);
            assert_eq!(stream.download(&b)?, [round, 7, round, round]);
            if count(&calls, "cuMem") == 0 {
                break;
            }
        }
        job.check()
    })
}

fn nothing_is_deferred_while_another_library_can_look() -> Result<()> {
    with_bursts(|mut job| {
        let (context, stream) = (job.context().clone(), job.stream.clone());
        let (other, memory) = (context.stream()?, stream.zeros::<f32>(2)?);
        job.send_a_chain()?;
        interop::enqueue(&stream, &[], |_| job.expect_no_burst())?;
        job.send_a_chain()?;

        let tensor = dlpack::export(&other, &memory, &[2], dlpack::Abi::Versioned)?;
        job.expect_no_burst();
        // SAFETY: the tensor has just been made, and this takes it over.
        let imported = unsafe { dlpack::import::<f32>(&other, tensor, dlpack::Abi::Versioned) }?;
        drop(imported);
        context.trim()?;
        job.send_a_chain()?;

        // SAFETY: `memory` outlives the result.
        let borrowed = unsafe { interop::borrow_memory(&other, memory.device_ptr(), 2, ()) }?;
        job.expect_no_burst();
        drop(borrowed);
        context.trim()?;
        job.send_a_chain()?;

        interop::stream_handle(&stream)?;
        job.expect_no_burst();
        job.stream = context.stream()?;
        job.stream.context().synchronize()?;
        job.send_a_chain()?;
        interop::context_handle(&context)?;
        job.expect_no_burst();
        job.check()
    })
}

fn a_refused_launch_is_refused_by_its_own_call() -> Result<()> {
    with_bursts(|mut job| {
        let new_shapes = [Launch::new(1, 64), Launch::new(1, 32).shared_bytes(16)];
        for launch in new_shapes {
            job.send_a_chain()?;
            job.driver.fail_every(&["cuLaunchKernel"], 701);
            refused(job.launch_as(launch), ErrorKind::InvalidLaunch, &["cuLaunchKernel"]);
            job.driver.fail_every(&[], 0);
        }
        job.check()
    })
}

fn a_chain_that_fails_goes_one_launch_at_a_time() -> Result<()> {
    with_bursts(|mut job| {
        for symbol in ["cuGraphExecKernelNodeSetParams_v2", "cuGraphLaunch"] {
            job.driver.fail_every(&[symbol], 1);
            while count(&job.driver.calls(), symbol) == 0 {
                job.defer_some()?;
                job.check()?;
            }
        }
        job.driver.fail_every(&[], 0);
        job.send_a_chain()?;
        job.check()
    })
}

fn a_launch_that_is_refused_late_kills_the_context() -> Result<()> {
    with_bursts(|mut job| {
        let error = loop {
            job.defer_some()?;
            job.driver.fail_every(&["cuLaunchKernel", "cuGraphLaunch"], 1);
            match job.stream.record() {
                Ok(_) => job.driver.fail_every(&[], 0),
                Err(error) => break error,
            }
        };
        refused::<()>(Err(error), ErrorKind::DeviceFault, &["refused", "`saxpy`", SETTING]);
        refused(job.stream.download(&job.y), ErrorKind::DeviceFault, &["earlier fault"]);
        // The stand-in holds work that nobody waits for any more.
        std::process::exit(0)
    })
}

fn a_fault_in_a_burst_names_its_kernel() -> Result<()> {
    with_bursts(|mut job| {
        let trap = job.kernel.module().kernel("trap")?;
        for _ in 0..3 {
            job.defer_some()?;
            launch_bare(&job.stream, &trap, Launch::new(1, 1))?;
        }
        refused(job.stream.synchronize(), ErrorKind::DeviceFault, &["719", "`trap`"]);
        Ok(())
    })
}

fn a_kernel_with_its_own_cluster_is_never_a_node() -> Result<()> {
    with_bursts(|mut job| {
        let source = r#"extern "C" __global__ void clustered() {}"#;
        let clustered = job.context().compile(source)?.kernel("clustered")?;
        for _ in 0..3 {
            job.defer_some()?;
            (0..8)
                .try_for_each(|_| launch_bare(&job.stream, &clustered, Launch::new([3, 4], 32)))?;
        }
        job.check()
    })
}

fn a_cache_preference_reaches_nodes_that_hold_the_same_launch() -> Result<()> {
    with_bursts(|mut job| {
        (0..8).try_for_each(|_| job.send_a_chain())?;
        job.stream.synchronize()?;
        let before = job.launches;
        job.kernel.set_cache_preference(CachePreference::L1)?;
        (0..8).try_for_each(|_| job.send_a_chain())?;
        job.stream.synchronize()?;
        assert!(job.driver.launched()[before..].iter().all(|launch| launch.cache == 2));
        Ok(())
    })
}

fn a_module_is_unloaded_after_bursts_of_its_kernels() -> Result<()> {
    with_bursts(|mut job| {
        let context = job.context().clone();
        job.send_a_chain()?;
        job.kernel = context.compile(&format!("{SOURCE} "))?.kernel("saxpy")?;
        context.trim()?;
        assert_eq!(count(&job.driver.calls(), "cuModuleUnload"), 1);
        job.send_a_chain()?;
        job.check()
    })
}

fn a_chain_that_recurs_is_made_anew_while_idle_and_goes_before_its_module() -> Result<()> {
    with_bursts(|mut job| {
        let (context, driver) = (job.context().clone(), job.driver);
        let made = || count(&driver.calls(), "Instantiate");
        let at_first = made();
        while count(&driver.calls(), "cuGraphUpload") == 0 {
            let before = made();
            (0..500).try_for_each(|_| job.launch())?;
            assert_eq!(made(), before);
            job.check()?;
        }
        let tailored = made() - at_first;
        job.kernel = context.compile(&format!("{SOURCE} "))?.kernel("saxpy")?;
        let (trimmed, calls) = driver.calls_during(|| context.trim());
        let unload = calls.iter().position(|it| it == "cuModuleUnload").expect("it is unloaded");
        assert!(
            trimmed.is_ok() && (1..=tailored).contains(&count(&calls[..unload], "GraphDestroy"))
        );
        job.send_a_chain()?;
        job.check()
    })
}

fn chains_of_a_stuck_stream_hold_up_no_other_and_no_more_are_made() -> Result<()> {
    with_bursts(|mut stuck| {
        let (module, driver) = (stuck.kernel.module().clone(), stuck.driver);
        let mut others = [Job::of(&module)?, Job::of(&module)?];
        let (outcome, calls) = driver.calls_during(|| {
            while_held(&stuck.stream.clone(), || {
                (0..4).try_for_each(|_| stuck.send_a_chain())?;
                for turn in 0..6 {
                    others[turn % 2].send_a_chain()?;
                    others[turn % 2].check()?;
                }
                Ok(())
            })
        });
        outcome?;
        assert_eq!(count(&calls, "Instantiate") + count(&calls, "cuModuleLoad"), 0);
        stuck.check()
    })
}

fn a_setting_or_a_tool_turns_bursts_off() -> Result<()> {
    let has_spare_core = thread::available_parallelism()?.get() > 1;
    let cases = [
        ("", None, has_spare_core),
        ("0", None, false),
        ("", Some("CUDA_INJECTION64_PATH"), false),
        ("", Some("NV_NSIGHT_INJECTION_PORT_BASE"), false),
        ("", Some("NV_SANITIZER_INJECTION_PORT_BASE"), false),
        ("", Some("CUDA_LAUNCH_BLOCKING"), false),
        ("1", Some("CUDA_INJECTION64_PATH"), true),
    ];
    for (setting, tool, is_on) in cases {
        isolated(|| {
            let driver = CUDA.force()?.driver;
            set_variable(SETTING, setting);
            tool.into_iter().for_each(|name| set_variable(name, "1"));
            let _context = Context::gpu()?;
            assert_eq!(driver.live_objects().contains(&"executable"), is_on, "{setting} {tool:?}");
            Ok(())
        })?;
    }
    CUDA.force()?;
    set_variable(SETTING, "yes");
    refused(Context::gpu(), ErrorKind::InvalidArgument, &["POLYGPU_BURSTS=yes"]);
    Ok(())
}

fn failing_to_make_the_chains_leaks_nothing_and_leaves_plain_launches() -> Result<()> {
    for symbol in ["cuModuleLoadDataEx", "cuGraphAddKernelNode_v2", "cuGraphInstantiateWithFlags"] {
        isolated(|| {
            set_variable(SETTING, "1");
            let driver = CUDA.force()?.driver;
            driver.fail_every(&[symbol], 2);
            let context = Context::gpu()?;
            driver.fail_every(&[], 0);
            assert_eq!(driver.live_objects(), ["context"]);
            let mut job = Job::of(&context.compile(SOURCE)?)?;
            job.expect_no_burst();
            job.check()
        })?;
    }
    Ok(())
}
