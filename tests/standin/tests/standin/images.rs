//! Loading code that was compiled ahead of time, and a module's variables.

use anyhow::Result;
use polygpu::{Bundle, CompileOptions, Context, ErrorKind, Image, JitOptions, Module};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Gpu, Spec, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    a_matching_cubin_is_preferred_to_ptx_that_is_too_new,
    ptx_that_is_too_new_gives_both_versions_and_the_log,
    older_ptx_is_tried_after_ptx_that_is_too_new,
    jit_options_reach_the_driver_and_its_log_comes_back,
    each_device_gets_its_own_image_without_the_compiler,
    a_compatible_cubin_runs_and_amds_features_must_match,
    a_cut_or_other_vendors_image_never_reaches_the_driver,
    a_variable_is_ordered_across_lookups_and_outlives_its_module,
    failing_each_call_of_loading_and_variables_gives_an_error_and_leaks_nothing,
];

const CUDA_12: Spec = Spec::cuda(12, 0);
const STORED: [&[u8]; 2] = [
    include_bytes!("../../../images/triton.cubin"),
    include_bytes!("../../../images/triton.hsaco"),
];

fn ptx(version: &str, target: &str) -> Result<Image> {
    let text = format!(
        ".version {version}\n.target {target}\n.entry saxpy(.param .f32 a, .param .u64 x, \
         .param .u64 y, .param .u32 n) {{ ret; }}"
    );
    Ok(Image::from_bytes(text.as_bytes())?)
}

fn compiled(targets: &[&str]) -> Result<Bundle> {
    let targets = targets.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?;
    Ok(Bundle::compile(SOURCE, &targets, &CompileOptions::new())?)
}

fn load(context: &Context, bytes: &[u8]) -> polygpu::Result<Module> {
    // SAFETY: a stand-in runs no code of an image.
    unsafe { context.load(bytes) }
}

fn a_matching_cubin_is_preferred_to_ptx_that_is_too_new() -> Result<()> {
    let (driver, context) = (CUDA_12.force()?.driver, Context::gpu()?);
    let cubin = Image::compile(SOURCE, &"sm_90".parse()?, &CompileOptions::new())?;
    let bytes = Bundle::from_iter([ptx("8.7", "sm_90")?, cubin]).to_bytes()?;
    let (module, calls) = driver.calls_during(|| load(&context, &bytes));
    assert_eq!(count(&calls, "ModuleLoad"), 1);
    saxpy_of(&module?)
}

fn ptx_that_is_too_new_gives_both_versions_and_the_log() -> Result<()> {
    CUDA_12.force()?;
    let context = Context::gpu()?;
    let outcome = load(&context, ptx("8.7", "sm_90")?.as_bytes());
    let words = ["PTX 8.7", "driver 12.0", "222", "upgrade the driver"];
    let error = refused(outcome, ErrorKind::InvalidImage, &words);
    assert_eq!(error.log(), Some("ptxas fatal: the newest is 8.0"));
    saxpy(&context)
}

fn older_ptx_is_tried_after_ptx_that_is_too_new() -> Result<()> {
    CUDA_12.force()?;
    let bundle = Bundle::from_iter([ptx("8.0", "sm_80")?, ptx("8.7", "sm_90")?]);
    let module = load(&Context::gpu()?, &bundle.to_bytes()?)?;
    assert!(module.log().contains("refused the PTX 8.7 for compute_90"), "{}", module.log());
    saxpy_of(&module)
}

fn jit_options_reach_the_driver_and_its_log_comes_back() -> Result<()> {
    CUDA_12.force()?;
    let (context, bundle) = (Context::gpu()?, Bundle::from(ptx("8.0", "sm_80")?));
    // SAFETY: a stand-in runs no code of an image.
    let load = |jit| unsafe { context.load_bundle(&bundle, &jit) };
    assert_eq!(load(JitOptions::new())?.log(), "");
    let jit = JitOptions::new().verbose(true).max_registers(40).optimization_level(0);
    assert_eq!(load(jit)?.log(), "registers Some(40), level Some(0)");
    refused(load(JitOptions::new().max_registers(0)), ErrorKind::InvalidArgument, &["1 to 255"]);
    refused(load(JitOptions::new().optimization_level(5)), ErrorKind::InvalidArgument, &["0 to 4"]);
    Ok(())
}

fn each_device_gets_its_own_image_without_the_compiler() -> Result<()> {
    each(&VENDORS.map(Spec::with_two_gpus), |spec| {
        let compiler = spec.force()?.compiler;
        let targets = spec.by_vendor(["sm_80", "sm_90"], ["gfx1100", "gfx942"]);
        let (bytes, calls) = (compiled(&targets)?.to_bytes()?, compiler.calls());
        both_contexts(spec)?.iter().try_for_each(|context| saxpy_of(&load(context, &bytes)?))?;
        assert_eq!(compiler.calls(), calls);
        Ok(())
    })
}

fn a_compatible_cubin_runs_and_amds_features_must_match() -> Result<()> {
    let nvidia = Spec { gpus: &[Gpu { architecture: "sm_89", lanes: 32 }], ..CUDA_12 };
    each(&[nvidia, Spec::hip(6, 4)], |spec| {
        spec.force()?;
        let [wrong, right] = spec.by_vendor(["sm_90", "sm_80"], ["gfx942:xnack+", "gfx942:xnack-"]);
        let context = Context::gpu()?;
        let outcome = load(&context, &compiled(&[wrong])?.to_bytes()?);
        refused(outcome, ErrorKind::InvalidImage, &[wrong, spec.gpus[0].architecture]);
        saxpy_of(&load(&context, &compiled(&[wrong, right])?.to_bytes()?)?)
    })
}

fn a_cut_or_other_vendors_image_never_reaches_the_driver() -> Result<()> {
    each(&VENDORS, |spec| {
        let (driver, context) = (spec.force()?.driver, Context::gpu()?);
        let [own, other] = spec.by_vendor([STORED[0], STORED[1]], [STORED[1], STORED[0]]);
        for len in (0..own.len() - 7).rev().step_by(61).chain([0]) {
            refused(load(&context, &own[..len]), ErrorKind::InvalidImage, &[]);
        }
        refused(load(&context, other), ErrorKind::InvalidImage, &["gfx942", "sm_90"]);
        assert_eq!(count(&driver.calls(), "ModuleLoad"), 0);
        Ok(())
    })
}

fn variables(context: &Context, module: Module) -> Result<()> {
    let (first, second) = (context.stream()?, context.stream()?);
    let (mut words, bytes) = (module.global::<u32>("table")?, module.global::<u8>("table")?);
    drop(module);
    first.fill(&mut words.slice_mut(1..)?, 0)?;
    assert_eq!(second.download(&bytes.slice(..6)?)?, [1, 2, 3, 4, 0, 0]);
    // This is still queued when the last buffer goes.
    Ok(first.fill(&mut words, 7)?)
}

fn a_variable_is_ordered_across_lookups_and_outlives_its_module() -> Result<()> {
    each(&DRIVERS, |spec| {
        let (driver, context) = (spec.force()?.driver, Context::gpu()?);
        let module = context.compile(SOURCE)?;
        refused(module.global::<u8>("absent"), ErrorKind::NotFound, &["`absent`"]);
        variables(&context, module)?;
        context.trim()?;
        assert!(!driver.live_objects().contains(&"module"));
        Ok(())
    })
}

fn failing_each_call_of_loading_and_variables_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&VENDORS, |spec| {
        fail_each_call(spec, PINNED_ALLOCATION, || {
            let context = Context::gpu()?;
            let bytes = compiled(&[spec.by_vendor("sm_90", "gfx942")])?.to_bytes()?;
            variables(&context, load(&context, &bytes)?)
        })
    })
}
