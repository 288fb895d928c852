//! The disk cache and the linkers.

use anyhow::Result;
use polygpu::{CompileOptions, Context, ErrorKind, JitOptions, Module};
use polygpu_standin::scenario::{each, folder, fork, set_variable};
use polygpu_standin::{DRIVERS, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    a_cached_result_loads_no_compiler_until_the_compiler_changes,
    each_device_has_entries_of_its_own,
    a_link_error_is_one_of_compiling,
    failing_each_call_of_linking_gives_an_error_and_leaks_nothing,
    failing_each_call_of_instantiating_gives_an_error_and_leaks_nothing,
];

fn a_cached_result_loads_no_compiler_until_the_compiler_changes() -> Result<()> {
    each(&VENDORS, |spec| {
        let compiler = spec.force()?.compiler;
        set_variable("POLYGPU_CACHE_DIR", folder("cache")?.join("new"));
        let run = |compiles| {
            fork(|| saxpy(&Context::gpu()?).map(|()| assert_eq!(compiler.is_mapped(), compiles)))
        };
        run(true).and_then(|()| run(false))?;
        damage(compiler, |bytes| bytes.push(0))?;
        run(true).and_then(|()| run(false))
    })
}

fn each_device_has_entries_of_its_own() -> Result<()> {
    each(&VENDORS, |spec| {
        let compiler = spec.with_two_gpus().force()?.compiler;
        set_variable("POLYGPU_CACHE_DIR", folder("cache")?.join("new"));
        (0..2).try_for_each(|_| both_contexts(spec)?.iter().try_for_each(saxpy))?;
        assert_eq!(count(&compiler.calls(), "CompileProgram"), 2);
        Ok(())
    })
}

fn link(context: &Context, sources: [&str; 2]) -> polygpu::Result<Module> {
    let compile = |source| context.compile_unit(source, &CompileOptions::new());
    // SAFETY: a stand-in runs no code of an image.
    unsafe { context.link(&[compile(sources[0])?, compile(sources[1])?], &JitOptions::new()) }
}

fn a_link_error_is_one_of_compiling() -> Result<()> {
    each(&DRIVERS, |spec| {
        spec.force()?;
        let detail = spec.by_vendor("multiple definition of 'saxpy'", "hiprtcLinkComplete");
        refused(link(&Context::gpu()?, [SOURCE; 2]), ErrorKind::Compile, &["did not link", detail]);
        Ok(())
    })
}

fn failing_each_call_of_linking_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&VENDORS, |spec| {
        fail_each_call(spec, PINNED_ALLOCATION, || saxpy_of(&link(&Context::gpu()?, ["", SOURCE])?))
    })
}

fn failing_each_call_of_instantiating_gives_an_error_and_leaks_nothing() -> Result<()> {
    let options = CompileOptions::new().instantiate("&saxpy");
    let job = || saxpy_of(&Context::gpu()?.compile_with(SOURCE, &options)?);
    each(&VENDORS, |spec| fail_each_call(spec, PINNED_ALLOCATION, job))
}
