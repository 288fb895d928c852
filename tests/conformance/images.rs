//! Code that was compiled ahead of time, and a module's variables.

use polygpu::{
    Backend, Bundle, CompileOptions, DiskCache, ErrorKind, Image, In, InOut, JitOptions, Launch,
    Module,
};

use crate::harness::*;

tests![
    a_saved_bundle_loads_and_its_variables_work,
    the_stored_bundle_runs_without_a_compiler_or_names_its_targets,
    the_stored_host_bundle_runs,
    stored_files_list_their_kernels,
    nvccs_cubin_fatbin_and_ptx_run,
    stored_compressed_fatbins_run,
    ptx_takes_options_and_gives_its_log,
    ptx_that_is_too_new_yields_to_a_cubin_or_names_both_versions,
    an_empty_cut_or_corrupt_image_is_an_error,
    a_file_past_the_limits_is_refused,
    a_variable_must_exist_and_fit_its_type,
    a_cached_result_runs_like_a_new_one,
];

const SOURCE: &str = include_str!("../images/kernels.cu");
/// Built on a machine without a GPU. Every later release has to open it.
const BUNDLE: &[u8] = include_bytes!("../images/sm_90-gfx942.bundle");
const FATBINS: [&[u8]; 2] =
    [include_bytes!("../images/nvcc-lz4.fatbin"), include_bytes!("../images/nvcc-zstd.fatbin")];

fn load(fx: &Fixture, bytes: &[u8]) -> polygpu::Result<Module> {
    // SAFETY: these are compilers' outputs, or damaged in a way that is refused.
    unsafe { fx.context.load(bytes) }
}

fn own_image(fx: &Fixture) -> Outcome<Image> {
    Ok(Image::compile(
        SOURCE,
        &fx.device().target(),
        &CompileOptions::new().instantiate("put<short>"),
    )?)
}

/// `module` is of [`SOURCE`].
pub fn check(module: Module) -> Outcome {
    let stream = module.context().stream()?;
    let saxpy = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("saxpy")?;
    let (mut offsets, launches) =
        (module.global::<f32>("offsets")?, module.global::<u32>("launches")?);
    let (x, mut y) = (stream.upload(&[1.0; 2])?, stream.zeros(2)?);
    for expected in [[13.0, 23.0], [116.0, 126.0]] {
        // SAFETY: both have two elements.
        unsafe { stream.launch(&saxpy, Launch::linear(2), (3.0, &x, &mut y, 2))? };
        assert_eq!(stream.download(&y)?, expected);
        stream.fill(&mut offsets, 100.0)?;
    }
    drop((module, saxpy));
    assert_eq!(stream.download(&launches)?, [2]);
    Ok(())
}

/// The images of `bundle` and one for the fixture's device, as one part.
fn with_own_image(fx: &Fixture, bundle: &Bundle) -> Outcome<Bundle> {
    Ok(bundle.parts().flat_map(|part| part.images()).cloned().chain([own_image(fx)?]).collect())
}

fn a_saved_bundle_loads_and_its_variables_work(fx: &Fixture) -> Outcome {
    let (bundle, folder) =
        (with_own_image(fx, &Bundle::from_bytes(BUNDLE)?)?, tempfile::tempdir()?);
    let path = folder.path().join("mon café.bundle");
    bundle.save(&path)?;
    // SAFETY: it has just been compiled.
    let module = unsafe { fx.context.load_file(&path)? };
    module.kernel::<(i16, InOut<i16>)>("put<short>")?;
    check(module)
}

fn the_stored_bundle_runs_without_a_compiler_or_names_its_targets(fx: &Fixture) -> Outcome {
    let target = fx.device().target().to_string();
    if !target.starts_with("sm_90") && !target.starts_with("gfx942") {
        assert_error(load(fx, BUNDLE), ErrorKind::InvalidImage, &["sm_90, gfx942", &target]);
        return Ok(());
    }
    let absent = [("POLYGPU_NVRTC_LIB", "/nowhere"), ("POLYGPU_HIPRTC_LIB", "/nowhere")];
    fx.in_child(&absent, || check(load(fx, BUNDLE)?))?.outcome()
}

fn the_stored_host_bundle_runs(fx: &Fixture) -> Outcome {
    require(fx.device().architecture() == "x86_64", "it is for the host backend on x86-64")?;
    let module = load(fx, include_bytes!("../images/host.bundle"))?;
    module.kernel::<(i16, InOut<i16>)>("put<short>")?;
    check(module)
}

fn stored_files_list_their_kernels(_: &Fixture) -> Outcome {
    let saxpy = ("saxpy", &[4, 8, 8, 4][..]);
    let add = ("add", &[8, 4, 4, 8, 8][..]);
    for (bytes, targets, kernel) in [
        (BUNDLE, "sm_90 gfx942", saxpy),
        (FATBINS[0], "sm_90 compute_90", saxpy),
        (FATBINS[1], "sm_80 compute_80 sm_90a sm_100f", saxpy),
        (include_bytes!("../images/triton.cubin"), "sm_90a", add),
        (include_bytes!("../images/triton.ptx"), "compute_90a", add),
        (include_bytes!("../images/triton.hsaco"), "gfx942", add),
    ] {
        let bundle = Bundle::from_bytes(bytes)?;
        let found: Vec<_> = bundle
            .parts()
            .flat_map(|part| part.images())
            .map(|image| image.target().to_string())
            .collect();
        assert_eq!((&*found.join(" "), bundle.skipped().len()), (targets, 0));
        for image in bundle.parts().flat_map(|part| part.images()) {
            assert!(
                image.kernels().iter().any(|it| (it.name(), it.argument_sizes()) == kernel),
                "{image:?}"
            );
        }
    }
    Ok(())
}

fn nvccs_cubin_fatbin_and_ptx_run(fx: &Fixture) -> Outcome {
    for options in ["-cubin -arch=sm_{sm}", "-fatbin -arch=sm_{sm}", "-ptx -arch=compute_{sm}"] {
        // SAFETY: nvcc has just written it.
        check(unsafe { fx.context.load_file(nvcc(fx, SOURCE, options)?)? })?;
    }
    Ok(())
}

fn stored_compressed_fatbins_run(fx: &Fixture) -> Outcome {
    require(fx.device().architecture() == "sm_90", "they are for sm_90")?;
    FATBINS.iter().try_for_each(|bytes| check(load(fx, bytes)?))
}

fn ptx(fx: &Fixture, version: &str, body: &str) -> Outcome<Bundle> {
    require(fx.backend == Backend::Cuda, "PTX is NVIDIA's")?;
    let text = format!(
        "\u{feff}.version {version} // é\r\n.target sm_75\r\n.address_size 64\r\n.visible .entry k() {{ {body} }}"
    );
    Ok(Bundle::from_bytes(text.as_bytes())?)
}

fn ptx_takes_options_and_gives_its_log(fx: &Fixture) -> Outcome {
    // The driver's own cache keeps no log.
    let child = fx.in_child(&[("CUDA_CACHE_DISABLE", "1")], || {
        let jit = JitOptions::new().verbose(true).max_registers(32).optimization_level(2);
        // SAFETY: the kernels do nothing.
        let load = |bundle| unsafe { fx.context.load_bundle(&bundle, &jit) };
        let module = load(ptx(fx, "8.0", "ret;")?)?;
        assert!(module.log().contains("registers"), "{}", module.log());
        assert_error(load(ptx(fx, "8.0", "nonsense;")?), ErrorKind::InvalidImage, &["nonsense"]);
        Ok(())
    });
    child?.outcome()
}

fn ptx_that_is_too_new_yields_to_a_cubin_or_names_both_versions(fx: &Fixture) -> Outcome {
    let bundle = ptx(fx, "19.9", "ret;")?;
    let driver = format!("driver {}", fx.device().driver_version());
    let error = assert_error(
        load(fx, &bundle.to_bytes()?),
        ErrorKind::InvalidImage,
        &["PTX 19.9", &driver],
    );
    assert!(error.log().is_some(), "{error}");
    check(load(fx, &with_own_image(fx, &bundle)?.to_bytes()?)?)
}

fn an_empty_cut_or_corrupt_image_is_an_error(fx: &Fixture) -> Outcome {
    let image = own_image(fx)?;
    let mut bundled = Bundle::from(image.clone()).to_bytes()?;
    for whole in [image.as_bytes(), &bundled, FATBINS[0], FATBINS[1]] {
        // A GPU's image may lack up to seven final zeros.
        for len in (0..whole.len() - 7).rev().step_by(whole.len() / 100).chain([0]) {
            assert_error(load(fx, &whole[..len]), ErrorKind::InvalidImage, &[]);
        }
    }
    let middle = bundled.len() - image.as_bytes().len() / 2;
    bundled[middle] ^= 1;
    assert_error(load(fx, &bundled), ErrorKind::InvalidImage, &["checksum"]);
    assert_error(load(fx, SOURCE.as_bytes()), ErrorKind::InvalidImage, &["compile it first"]);
    fx.check_usable()
}

fn a_file_past_the_limits_is_refused(fx: &Fixture) -> Outcome {
    let many = [&BUNDLE[..24], &u64::MAX.to_le_bytes()].concat();
    assert_error(load(fx, &many), ErrorKind::InvalidImage, &["1048576 entries"]);
    let sparse = tempfile::NamedTempFile::new()?;
    sparse.as_file().set_len(Bundle::MAX_BYTES as u64 + 1)?;
    assert_error(Bundle::open(&sparse), ErrorKind::InvalidImage, &["34359738368 bytes"]);
    Ok(())
}

fn a_variable_must_exist_and_fit_its_type(fx: &Fixture) -> Outcome {
    let module = fx.context.compile("namespace model { __device__ char name[3] = {1, 2, 3}; }")?;
    assert_eq!(fx.stream()?.download(&module.global::<u8>("model::name")?)?, [1, 2, 3]);
    assert_error(module.global::<u16>("model::name"), ErrorKind::SignatureMismatch, &["3 bytes"]);
    assert_error(module.global::<u8>("name"), ErrorKind::NotFound, &["`name`"]);
    fx.check_usable()
}

fn a_cached_result_runs_like_a_new_one(fx: &Fixture) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("cache").display().to_string();
    let child = fx.in_child(&[("POLYGPU_CACHE_DIR", &path), ("POLYGPU_CACHE_BYTES", "")], || {
        let cache = DiskCache::from_env()?.expect("it is on");
        let options = CompileOptions::new().instantiate("put<short>");
        for (uses_cache, entries) in [(false, 0), (true, 1), (true, 1)] {
            let module =
                fx.context.compile_with(SOURCE, &options.clone().disk_cache(uses_cache))?;
            module.kernel::<(i16, InOut<i16>)>("put<short>")?;
            check(module)?;
            assert_eq!(cache.usage()?.entries, entries);
        }
        Ok(())
    });
    child?.outcome()
}
