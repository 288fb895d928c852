//! What earlier releases stored still opens. Their own builds wrote the files of `tests/released`, so
//! those are never made again.

use polygpu::share::{IpcHandle, SharedDescriptor, SharedOptions};
use polygpu::vmm::Transport;
use polygpu::{
    Backend, Bundle, Capabilities, CompileOptions, ErrorKind, InOut, JitOptions, Launch, Module,
    Unit,
};

use crate::harness::*;

tests![
    its_bundle_opens_whole,
    its_bundle_runs,
    its_descriptors_open_whole,
    a_host_image_with_a_barrier_runs,
    host_units_link_only_with_their_own_release
];

/// Of `tests/images/kernels.cu`, with `put<short>`.
const BUNDLE: &[u8] = include_bytes!("../released/0.1.0/kernels.bundle");

/// A shared buffer of 1001 `u32` and one signal, an IPC buffer of as many, and an IPC event.
macro_rules! descriptors {
    ($backend:literal) => {
        [
            include_bytes!(concat!("../released/0.1.0/", $backend, "-shared.descriptor")),
            include_bytes!(concat!("../released/0.1.0/", $backend, "-ipc-buffer.descriptor")),
            include_bytes!(concat!("../released/0.1.0/", $backend, "-ipc-event.descriptor")),
        ]
    };
}

fn its_bundle_opens_whole(_: &Fixture) -> Outcome {
    require(cfg!(target_arch = "x86_64"), "its host images are for x86-64")?;
    let bundle = Bundle::from_bytes(BUNDLE)?;
    let targets: Vec<_> =
        bundle.parts().flat_map(|part| part.images()).map(|it| it.target().to_string()).collect();
    assert_eq!(targets, ["sm_90", "compute_80", "gfx942", "host", "host:warp64"]);
    for image in bundle.parts().flat_map(|part| part.images()) {
        assert_eq!(image.symbols().collect::<Vec<_>>(), [("put<short>", "_Z3putIsEvT_PS0_")]);
        let sizes: Vec<_> = image.kernels().iter().map(|it| it.argument_sizes()).collect();
        assert_eq!(sizes, [&[2, 8][..], &[4, 8, 8, 4]]);
    }
    assert!(bundle.to_bytes()? == BUNDLE, "it is written back differently");
    Ok(())
}

fn its_bundle_runs(fx: &Fixture) -> Outcome {
    let architecture = fx.device().architecture();
    let has_code = ["sm_8", "sm_9", "sm_1", "gfx942", "x86_64"];
    require(
        has_code.iter().any(|it| architecture.starts_with(it)),
        "it has no code for the device",
    )?;
    // SAFETY: the release compiled it.
    let module = unsafe { fx.context.load(BUNDLE)? };
    module.kernel::<(i16, InOut<i16>)>("put<short>")?;
    crate::images::check(module)
}

fn its_descriptors_open_whole(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::FD_SHARING)?;
    let stream = fx.stream()?;
    // The memory of that process has gone, so memory of the same layout stands in for it.
    let options = SharedOptions::new().transport(Transport::Fd).signals(1);
    let mut memory = fx.context.alloc_shared(1001, &options)?;
    stream.upload_into(&words(170, 1001), &mut memory)?;
    stream.synchronize()?;
    let stored = [(Backend::Host, descriptors!("host")), (Backend::Cuda, descriptors!("cuda"))];
    for (backend, [shared, buffer, event]) in stored {
        for handle in [buffer, event] {
            assert_eq!(IpcHandle::from_bytes(handle)?.to_bytes(), handle);
        }
        let fd = memory.export()?.fd().expect("it has one").try_clone_to_owned()?;
        let descriptor = SharedDescriptor::from_bytes_and_fd(shared, fd)?;
        assert_eq!((descriptor.backend(), descriptor.bytes()), (backend, 2 << 20));
        assert_eq!(descriptor.to_bytes(), shared);
        if backend == fx.backend {
            let imported = fx.context.import_shared::<u32>(&descriptor)?;
            assert_same(&stream.download(&imported)?, &words(170, 1001));
        }
    }
    Ok(())
}

fn require_stored_host_code(fx: &Fixture) -> Outcome {
    let is_for_it = fx.backend == Backend::Host && cfg!(target_arch = "x86_64");
    require(is_for_it, "it is for the host backend on x86-64")
}

/// The kernel mirrors `100 + 2 * threadIdx.x` through shared memory.
fn check_mirror(module: Module) -> Outcome {
    let (run, stream) = (module.kernel::<(InOut<i32>,)>("run")?, module.context().stream()?);
    let mut out = stream.zeros(64)?;
    // SAFETY: each of 64 threads writes one element.
    unsafe { stream.launch(&run, Launch::new(1, 64), (&mut out,))? };
    assert_eq!(stream.download(&out)?, Vec::from_iter((0..64).rev().map(|it| 100 + 2 * it)));
    Ok(())
}

fn a_host_image_with_a_barrier_runs(fx: &Fixture) -> Outcome {
    require_stored_host_code(fx)?;
    // SAFETY: the release compiled it.
    check_mirror(unsafe {
        fx.context.load(include_bytes!("../released/be465a2/host-barrier.bundle"))?
    })
}

fn host_units_link_only_with_their_own_release(fx: &Fixture) -> Outcome {
    require_stored_host_code(fx)?;
    let context = host_context(&polygpu::HostOptions::new())?;
    let user = Unit::from_bytes(include_bytes!("../released/be465a2/host-user.unit"))?;
    let library = Unit::from_bytes(include_bytes!("../released/be465a2/host-library.unit"))?;
    let new = context.compile_unit("__device__ int other;", &CompileOptions::new())?;
    // SAFETY: the units are compilers' outputs.
    let link = |units: &[Unit]| unsafe { context.link(units, &JitOptions::new()) };
    let units = [user, library, new];
    assert_error(link(&units), ErrorKind::Compile, &["different releases", "rebuild"]);
    check_mirror(link(&units[..2])?)
}
