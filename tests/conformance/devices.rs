//! Runtimes, devices and contexts.

use polygpu::{
    Backend, Capabilities, Context, ErrorKind, HostOptions, Launch, PciAddress, Runtime, Version,
};

use crate::harness::*;

tests![
    every_device_describes_itself,
    the_compute_capability_is_what_kernels_see,
    a_device_past_the_last_is_not_found,
    the_primary_context_is_shared,
    the_loss_of_a_capability_is_no_expected_skip,
    a_separate_context_works_or_is_unsupported,
    objects_of_two_contexts_do_not_mix,
    two_runtimes_are_live_at_once_and_do_not_mix,
    the_environment_chooses_the_backend,
    the_host_presents_what_its_options_ask,
];

fn every_device_describes_itself(fx: &Fixture) -> Outcome {
    let runtime = fx.device().runtime();
    for (ordinal, device) in runtime.devices().enumerate() {
        assert_eq!((device.backend(), device.ordinal()), (fx.backend, ordinal));
        assert_eq!(runtime.device(ordinal)?, device);
        assert!(!device.name().is_empty() && device.to_string().contains(device.name()));
        assert!(matches!(device.wave_size(), 32 | 64));
        assert!(device.total_memory() >= 1 << 24);

        let (prefix, oldest) = match fx.backend {
            Backend::Cuda => ("sm_", Version::new(12, 0)),
            Backend::Rocm => ("gfx", Version::new(6, 0)),
            _ => (std::env::consts::ARCH, Version::new(0, 1)),
        };
        assert!(device.architecture().starts_with(prefix), "{device}");
        assert!(device.driver_version() >= oldest, "{}", device.driver_version());
        if fx.backend != Backend::Host {
            let address = device.pci_address().expect("a GPU has a PCI address");
            assert_eq!(address.to_string().parse::<PciAddress>()?, address);
            match device.uuid() {
                Some(uuid) => assert_ne!(uuid.as_bytes(), &[0; 16]),
                None => assert_eq!(fx.backend, Backend::Rocm, "only AMD cards may lack a UUID"),
            }
        }

        let limits = device.limits();
        assert!(limits.max_threads_per_block >= 256 && limits.multiprocessors >= 1, "{limits:?}");
        assert!(
            limits.max_threads_per_multiprocessor >= limits.max_threads_per_block,
            "{limits:?}"
        );
        assert!(limits.max_block.iter().all(|&extent| extent >= 64), "{limits:?}");
        assert!(limits.max_grid.iter().all(|&extent| extent >= 65535), "{limits:?}");
        let shared = 32 << 10..=limits.shared_bytes_per_multiprocessor;
        assert!(shared.contains(&limits.max_shared_bytes_per_block), "{limits:?}");
    }
    assert!((1..=fx.device().total_memory()).contains(&fx.context.free_memory()?));
    Ok(())
}

fn a_device_past_the_last_is_not_found(fx: &Fixture) -> Outcome {
    let runtime = fx.device().runtime();
    for ordinal in [runtime.devices().len(), usize::MAX] {
        assert_error(runtime.device(ordinal), ErrorKind::NotFound, &[&ordinal.to_string()]);
    }
    Ok(())
}

fn the_primary_context_is_shared(fx: &Fixture) -> Outcome {
    let again = Runtime::load(fx.backend)?.device(0)?.primary_context()?;
    assert_eq!(again, fx.context);
    fx.basic()?.check(&again.stream()?)
}

fn a_separate_context_works_or_is_unsupported(fx: &Fixture) -> Outcome {
    let created = fx.device().create_context();
    if !fx.device().capabilities().contains(Capabilities::SEPARATE_CONTEXTS) {
        assert_error(created, ErrorKind::Unsupported, &["context"]);
        return Ok(());
    }
    let context = created?;
    assert_ne!(context, fx.context);
    let (kernels, stream) = (Basic::new(&context.compile(BASIC)?)?, context.stream()?);
    // One thread goes to and fro between the two, and the primary one outlives the other.
    kernels.check(&stream)?;
    fx.check_usable()?;
    kernels.check(&stream)?;
    drop((kernels, stream, context));
    fx.check_usable()
}

fn check_no_mixing(fx: &Fixture, other: &Context) -> Outcome {
    let (kernels, ours, theirs) = (fx.basic()?, fx.stream()?, other.stream()?);
    let (mut own, mut foreign) = (ours.upload(&[1u32; 4])?, theirs.upload(&[2u32; 4])?);
    let (own_event, foreign_event) = (ours.record_timed()?, theirs.record_timed()?);
    let nothing = fx.module(BASIC)?.kernel::<()>("nothing")?;
    let attempts = [
        ours.download(&foreign).map(drop),
        ours.download(&foreign.slice(..0)?).map(drop),
        ours.upload_into(&[0; 4], &mut foreign),
        ours.fill(&mut foreign, 0),
        ours.copy(&foreign, &mut own),
        ours.copy(&own, &mut foreign),
        ours.wait_event(&foreign_event),
        own_event.elapsed_since(&foreign_event).map(drop),
        kernels.increment(&ours, &mut foreign),
        // SAFETY: the kernel does nothing.
        unsafe { theirs.launch(&nothing, Launch::new(1, 1), ()) },
    ];
    let kinds = attempts.map(|attempt| attempt.map_err(|error| error.kind()));
    assert_same(&kinds, &[Err(ErrorKind::WrongContext); 10]);
    assert_eq!(ours.download(&own)?, [1; 4]);
    assert_eq!(theirs.download(&foreign)?, [2; 4]);
    Ok(())
}

fn objects_of_two_contexts_do_not_mix(fx: &Fixture) -> Outcome {
    check_no_mixing(fx, &fx.other_context()?)
}

fn two_runtimes_are_live_at_once_and_do_not_mix(fx: &Fixture) -> Outcome {
    let others = Backend::ALL.iter().filter(|&&backend| backend != fx.backend);
    let loaded = others.filter_map(|&backend| Runtime::load(backend).ok());
    for runtime in loaded.chain([Runtime::host(&HostOptions::new())?]) {
        check_no_mixing(fx, &runtime.device(0)?.primary_context()?)?;
    }
    Ok(())
}

fn the_environment_chooses_the_backend(fx: &Fixture) -> Outcome {
    let body = || {
        assert_eq!(Context::gpu()?, fx.context);
        assert_eq!(Context::gpu_or_host()?, fx.context);
        Ok(())
    };
    fx.in_child(&[("POLYGPU_BACKEND", fx.backend.name())], body)?.outcome()
}

fn the_host_presents_what_its_options_ask(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend has options")?;
    let runtime =
        Runtime::host(&HostOptions::new().devices(3).warp_size(64).memory_bytes(1 << 20))?;
    let described = runtime.devices().map(|device| (device.wave_size(), device.total_memory()));
    assert_eq!(described.collect::<Vec<_>>(), [(64, 1 << 20); 3]);
    for bad in [HostOptions::new().devices(0), HostOptions::new().warp_size(48)] {
        assert_error(Runtime::host(&bad), ErrorKind::InvalidArgument, &[]);
    }
    Ok(())
}

fn the_compute_capability_is_what_kernels_see(fx: &Fixture) -> Outcome {
    let source = r#"extern "C" __global__ void get(unsigned* out) { *out = __CUDA_ARCH__; }"#;
    let options = polygpu::CompileOptions::new().dialect(polygpu::Dialect::Cuda);
    let get = fx.context.compile_with(source, &options)?.kernel::<(polygpu::InOut<u32>,)>("get")?;
    let (stream, (major, minor)) = (fx.stream()?, fx.device().compute_capability());
    let mut seen = stream.zeros(1)?;
    // SAFETY: the kernel writes one word.
    unsafe { stream.launch(&get, Launch::new(1, 1), (&mut seen,))? };
    assert_eq!(stream.download(&seen)?, [100 * major + 10 * minor]);
    Ok(())
}

fn the_loss_of_a_capability_is_no_expected_skip(fx: &Fixture) -> Outcome {
    for lost in [Capabilities::GRAPHS, Capabilities::SIGNALS, Capabilities::VIRTUAL_MEMORY] {
        let is_missing = !fx.device().capabilities().contains(lost);
        let reason = format!("the device lacks {lost:?}");
        assert!(is_missing || !skips::is_declared(fx.device(), &reason), "{reason}");
    }
    Ok(())
}
