//! Entry points, devices and launches.

use std::thread;

use anyhow::Result;
use polygpu::{
    Capabilities, CompileOptions, Context, Dialect, ErrorKind, In, InOut, Launch, Priority, Runtime,
};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, scenarios};

use crate::jobs::*;
use crate::raw::Raw;

scenarios![
    a_missing_symbol_makes_only_its_feature_unsupported,
    an_old_entry_point_does_not_replace_a_missing_new_one,
    properties_come_from_the_current_layout,
    alternating_devices_and_a_drop_on_a_new_thread_see_their_own_context,
    the_threads_context_or_device_is_left_as_found,
    a_created_context_does_not_stay_current,
    a_warm_launch_is_one_context_query_and_the_launch,
    a_grid_past_a_limit_is_refused_before_the_driver,
    one_program_is_right_on_32_and_64_lanes,
];

fn a_missing_symbol_makes_only_its_feature_unsupported() -> Result<()> {
    let without = &[
        "cuMemGetInfo_v2",
        "cuDeviceGetPCIBusId",
        "cuCtxGetStreamPriorityRange",
        "hipMemGetInfo",
        "hipDeviceGetPCIBusId",
        "hipDeviceGetStreamPriorityRange",
    ];
    each(&VENDORS, |spec| {
        Spec { without, ..spec }.force()?;
        let context = Context::gpu()?;
        refused(context.free_memory(), ErrorKind::Unsupported, &["MemGetInfo", "comes with"]);
        assert_eq!(context.device().pci_address(), None);
        assert!(!context.device().capabilities().contains(Capabilities::STREAM_PRIORITIES));
        context.stream_with_priority(Priority::High)?;
        saxpy(&context)
    })
}

/// Every stand-in exports the old entry points too, and a call to one fails any scenario.
fn an_old_entry_point_does_not_replace_a_missing_new_one() -> Result<()> {
    each(&VENDORS, |spec| {
        let without = spec.by_vendor(&["cuMemAlloc_v2"], &["hipGetDevicePropertiesR0600"]);
        Spec { without, ..spec }.force()?;
        refused(Context::gpu(), ErrorKind::Unavailable, &["does not export", without[0]]);
        Ok(())
    })
}

fn properties_come_from_the_current_layout() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        spec.force()?;
        let runtime = Runtime::load(backend(spec))?;
        assert_eq!(runtime.devices().len(), 2);
        for (device, gpu) in runtime.devices().zip(spec.gpus) {
            assert_eq!((device.architecture(), device.wave_size()), (gpu.architecture, gpu.lanes));
            let address = format!("0000:0{}:00.0", 3 + device.ordinal());
            assert_eq!(device.pci_address(), Some(address.parse()?));
            assert_eq!(device.uuid().is_some(), spec.by_vendor(true, false));
            let shared = device.limits().shared_bytes_per_multiprocessor;
            assert_eq!(shared, spec.by_vendor(164 << 10, 64 << 10));
        }
        Ok(())
    })
}

fn alternating_devices_and_a_drop_on_a_new_thread_see_their_own_context() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        let driver = spec.force()?.driver;
        let [first, second] = both_contexts(spec)?.map(|context| Saxpy::new(&context));
        let mut jobs = [first?, second?];
        for value in [5.0, 8.0] {
            jobs.iter_mut().try_for_each(Saxpy::launch)?;
            jobs.iter().try_for_each(|job| job.expect(value))?;
        }
        for mut job in jobs {
            job.launch()?;
            assert!(driver.live_objects().contains(&"allocation"));
            thread::spawn(move || drop(job)).join().unwrap();
        }
        driver.audit()
    })
}

fn the_threads_context_or_device_is_left_as_found() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        let other_library = Raw::open(spec.force()?.driver)?;
        other_library.on_device(1, || {
            let found = other_library.current();
            let mut job = Saxpy::new(&Context::gpu()?)?;
            job.launch()?;
            refused(job.stream.alloc::<u8>(64 << 20), ErrorKind::OutOfMemory, &[]);
            assert_eq!(other_library.current(), found);
            drop(job);
            assert_eq!(other_library.current(), found);
            Ok(())
        })
    })
}

fn a_created_context_does_not_stay_current() -> Result<()> {
    let other_library = Raw::open(Spec::cuda(12, 0).force()?.driver)?;
    let context = Runtime::load(backend(other_library.spec))?.device(0)?.create_context()?;
    saxpy(&context)?;
    assert_eq!(other_library.current(), 0);
    Ok(())
}

fn a_warm_launch_is_one_context_query_and_the_launch() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let mut job = Saxpy::new(&Context::gpu()?)?;
        let (outcome, calls) = driver.calls_during(|| (0..100).try_for_each(|_| job.launch()));
        outcome?;
        let expected = spec.by_vendor(
            ["cuCtxGetCurrent", "cuLaunchKernel"],
            ["hipGetDevice", "hipModuleLaunchKernel"],
        );
        assert_eq!(calls, expected.repeat(100));
        job.expect(302.0)
    })
}

fn a_grid_past_a_limit_is_refused_before_the_driver() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let stream = Context::gpu()?.stream()?;
        let kernel = stream.context().compile(SOURCE)?.kernel("nothing")?;
        let launch = |launch| launch_bare(&stream, &kernel, launch);
        let refuses = |shape, words: &[&str]| {
            let (outcome, calls) = driver.calls_during(|| launch(shape));
            refused(outcome, ErrorKind::InvalidLaunch, words);
            assert!(calls.is_empty(), "{calls:?}");
        };
        let most: u32 = spec.by_vendor(65535, 65536);
        launch(Launch::new([1, most, most], 1))?;
        refuses(Launch::new([1, most + 1, 1], 1), &["grid y", &format!("to {most}")]);
        refuses(Launch::new([1, 1, most + 1], 1), &["grid z", &format!("to {most}")]);
        launch(Launch::new((1 << 22) - 1, 1024))?;
        // Only AMD counts an axis's threads in 32 bits.
        for shape in [Launch::new(1 << 22, 1024), Launch::linear(1 << 32)] {
            match backend(spec) {
                polygpu::Backend::Rocm => refuses(shape, &["grid × block on x", "4294967295"]),
                _ => launch(shape)?,
            }
        }
        Ok(())
    })
}

fn one_program_is_right_on_32_and_64_lanes() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        spec.force()?;
        for (context, gpu) in both_contexts(spec)?.iter().zip(spec.gpus) {
            for (dialect, lanes) in [(Dialect::Cuda, 32), (Dialect::Portable, gpu.lanes as usize)] {
                let module =
                    context.compile_with(SOURCE, &CompileOptions::new().dialect(dialect))?;
                let kernel = module.kernel::<(In<f32>, InOut<f32>)>("warp_sum")?;
                let stream = context.stream()?;
                let values = stream.upload(&[1.0f32; 256])?;
                let mut sums = stream.zeros::<f32>(256 / lanes)?;
                // SAFETY: there is a value for each thread, and a sum for each warp.
                unsafe { stream.launch(&kernel, Launch::new(1, 256), (&values, &mut sums)) }?;
                assert_eq!(stream.download(&sums)?, vec![lanes as f32; 256 / lanes]);
            }
        }
        Ok(())
    })
}
