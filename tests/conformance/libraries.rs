//! Loading a file of several parts.

use polygpu::{Bundle, CompileOptions, Dynamic, ErrorKind, Image, InOut, JitOptions, Module};

use crate::files::{ARCHIVE, LIBRARY, SECOND, check_negate};
use crate::harness::*;

tests![
    every_parts_kernels_and_variables_are_found,
    a_name_in_two_parts_says_how_to_choose,
    copies_of_one_part_are_no_choice,
    a_missing_kernel_tells_of_parts_for_other_devices,
    threads_that_look_up_at_once_share_one_part,
    a_stored_library_runs_or_names_its_targets,
    nvccs_objects_archives_and_libraries_run,
];

const FIRST: &str = include_str!("../images/kernels.cu");

/// A bundle with a part for each source.
fn of(fx: &Fixture, sources: &[&str]) -> Outcome<Bundle> {
    let mut bundle = Bundle::new();
    for (index, source) in sources.iter().enumerate() {
        let mut options = CompileOptions::new();
        if *source == FIRST {
            options = options.instantiate("put<short>");
        }
        let image = Image::compile(source, &fx.device().target(), &options)?;
        bundle.append(&format!("file{index}.cu"), image.into());
    }
    Ok(bundle)
}

fn load(fx: &Fixture, bytes: &[u8]) -> polygpu::Result<Module> {
    // SAFETY: these are compilers' outputs.
    unsafe { fx.context.load(bytes) }
}

/// `module` has the parts [`FIRST`] and [`SECOND`].
fn check_both(module: Module) -> Outcome {
    let calls = module.global::<i32>("calls")?;
    check_negate(&module)?;
    let stream = module.context().stream()?;
    crate::images::check(module)?;
    assert_eq!(stream.download(&calls)?, [6]);
    Ok(())
}

fn every_parts_kernels_and_variables_are_found(fx: &Fixture) -> Outcome {
    let module = load(fx, &of(fx, &[FIRST, SECOND])?.to_bytes()?)?;
    assert_eq!(module.kernel_names().collect::<Vec<_>>(), ["_Z3putIsEvT_PS0_", "negate", "saxpy"]);
    module.kernel::<(i16, InOut<i16>)>("put<short>")?;
    assert_error(module.kernel::<Dynamic>("absent"), ErrorKind::NotFound, &["negate, saxpy"]);
    assert_error(module.global::<u8>("absent"), ErrorKind::NotFound, &["`absent`"]);
    assert_error(module.global::<u64>("calls"), ErrorKind::SignatureMismatch, &["4 bytes"]);
    check_both(module)
}

fn a_name_in_two_parts_says_how_to_choose(fx: &Fixture) -> Outcome {
    let bundle = of(fx, &[&SECOND.replace("-exchange", "exchange"), FIRST, SECOND])?;
    let module = load(fx, &bundle.to_bytes()?)?;
    let how = ["part 0 (file0.cu), part 2 (file2.cu)", ".part(number)"];
    assert_error(module.kernel::<Dynamic>("negate"), ErrorKind::NotFound, &how);
    assert_error(module.global::<i32>("calls"), ErrorKind::NotFound, &how);
    assert_eq!(bundle.suited_to(&fx.device().target())?.len(), 3);
    crate::images::check(module)?;

    let chosen = bundle.part(2).unwrap().to_bundle();
    // SAFETY: it has just been compiled.
    check_negate(&unsafe { fx.context.load_bundle(&chosen, &JitOptions::new())? })
}

fn copies_of_one_part_are_no_choice(fx: &Fixture) -> Outcome {
    check_both(load(fx, &of(fx, &[FIRST, SECOND])?.to_bytes()?.repeat(2))?)
}

fn a_missing_kernel_tells_of_parts_for_other_devices(fx: &Fixture) -> Outcome {
    let mut bundle = of(fx, &[FIRST, SECOND])?;
    let elsewhere = b".version 8.0\n.target sm_999\n.entry elsewhere() {}";
    bundle.append("future.ptx", Bundle::from_bytes(elsewhere)?);
    let missing = load(fx, &bundle.to_bytes()?)?.kernel::<Dynamic>("elsewhere");
    assert_error(missing, ErrorKind::NotFound, &["1 of the file's parts have no code"]);
    Ok(())
}

fn threads_that_look_up_at_once_share_one_part(fx: &Fixture) -> Outcome {
    let module = load(fx, &of(fx, &[FIRST, SECOND])?.to_bytes()?)?;
    let found = std::sync::Mutex::new(Vec::new());
    on_threads(|_| {
        let address = module.global::<i32>("calls")?.device_ptr().address();
        found.lock().expect("no holder panics").push(address);
        Ok(())
    })?;
    let found = found.into_inner().expect("no holder panics");
    assert!(found.iter().all(|address| *address == found[0]), "{found:x?}");
    Ok(())
}

fn a_stored_library_runs_or_names_its_targets(fx: &Fixture) -> Outcome {
    let architecture = fx.device().architecture();
    for (file, processors, targets) in [
        (ARCHIVE, ["sm_8", "sm_9"], "sm_90, sm_80"),
        (LIBRARY, ["gfx942", "gfx1201"], "gfx1201, gfx942"),
    ] {
        if processors.iter().any(|name| architecture.starts_with(name)) {
            check_both(load(fx, file)?)?;
        } else {
            assert_error(load(fx, file), ErrorKind::InvalidImage, &[targets, "build it for"]);
        }
    }
    Ok(())
}

fn nvccs_objects_archives_and_libraries_run(fx: &Fixture) -> Outcome {
    let second = nvcc(fx, SECOND, "-c -Xcompiler -fPIC -arch=sm_{sm}")?;
    // SAFETY: nvcc has just written it.
    let load = |file: &tempfile::TempPath| unsafe { fx.context.load_file(file) };
    check_negate(&load(&second)?)?;
    // nvcc goes by a file's extension.
    let object = tempfile::Builder::new().suffix(".o").tempfile()?;
    std::fs::copy(&second, &object)?;
    for kind in ["-lib", "-shared"] {
        let options =
            format!("{kind} -Xcompiler -fPIC -arch=sm_{{sm}} {}", object.path().display());
        check_both(load(&nvcc(fx, FIRST, &options)?)?)?;
    }
    Ok(())
}
