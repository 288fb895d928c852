//! Compiling source, and looking kernels up.

use polygpu::{Backend, CompileOptions, ErrorKind, In, InOut, Launch, Module};

use crate::harness::*;

tests![
    host_code_that_would_run_on_loading_is_refused,
    a_compile_error_has_the_users_line_numbers,
    an_error_uses_the_name_given_to_the_source,
    a_nul_byte_is_a_compile_error,
    defines_reach_the_source,
    a_malformed_define_is_refused,
    cpp_kernels_are_found_by_their_plain_names,
    a_source_without_kernels_compiles,
    a_wrong_name_lists_the_kernels,
    a_wrong_signature_shows_both,
    a_missing_cpp_compiler_is_explained,
    a_wrong_cxx_variable_is_explained,
];

const BROKEN_ON_LINE_3: &str = r#"// One
extern "C" __global__ void broken(int* out) {
    *out = undeclared_name;
}"#;

/// NVRTC writes `name(line)`, and the other compilers `name:line:`.
fn names_line(log: &str, name: &str, line: u32) -> bool {
    log.contains(&format!("{name}({line})")) || log.contains(&format!("{name}:{line}:"))
}

/// Runs the kernel `name`, which writes one `int`.
pub fn answer(module: &Module, name: &str) -> Outcome<i32> {
    let (kernel, stream) = (module.kernel::<(InOut<i32>,)>(name)?, module.context().stream()?);
    let mut out = stream.zeros::<i32>(1)?;
    // SAFETY: each caller's kernel writes one element.
    unsafe { stream.launch(&kernel, Launch::new(1, 1), (&mut out,))? };
    Ok(stream.download(&out)?[0])
}

fn a_compile_error_has_the_users_line_numbers(fx: &Fixture) -> Outcome {
    let compiled = fx.context.compile(BROKEN_ON_LINE_3);
    let error = assert_error(compiled, ErrorKind::Compile, &["undeclared_name"]);
    assert!(error.log().is_some_and(|log| names_line(log, "kernel.cu", 3)), "{error}");
    fx.check_usable()
}

fn an_error_uses_the_name_given_to_the_source(fx: &Fixture) -> Outcome {
    let options = CompileOptions::new().name("ops/my kernel.cu").define("UNUSED", 1);
    let compiled = fx.context.compile_with(BROKEN_ON_LINE_3, &options);
    let error = assert_error(compiled, ErrorKind::Compile, &[]);
    assert!(error.log().is_some_and(|log| names_line(log, "ops/my kernel.cu", 3)), "{error}");
    Ok(())
}

fn a_nul_byte_is_a_compile_error(fx: &Fixture) -> Outcome {
    assert_error(fx.context.compile("\n\0 the rest"), ErrorKind::Compile, &[":2", "NUL"]);
    Ok(())
}

fn defines_reach_the_source(fx: &Fixture) -> Outcome {
    let source = r#"extern "C" __global__ void get(int* out) { *out = SUM * FACTOR; }"#;
    // Two modules with one kernel name are live at once.
    let compile = |factor| {
        let options = CompileOptions::new().define("SUM", "(4 + 2)").define("FACTOR", factor);
        fx.context.compile_with(source, &options)
    };
    let (first, second) = (compile(7)?, compile(-1)?);
    assert_eq!((answer(&first, "get")?, answer(&second, "get")?), (42, -6));
    Ok(())
}

fn a_malformed_define_is_refused(fx: &Fixture) -> Outcome {
    for (name, value) in [("", "1"), ("1st", "1"), ("A B", "1"), ("A", "1\n2")] {
        let compiled = fx.context.compile_with("", &CompileOptions::new().define(name, value));
        assert_error(compiled, ErrorKind::InvalidArgument, &["macro"]);
    }
    Ok(())
}

fn cpp_kernels_are_found_by_their_plain_names(fx: &Fixture) -> Outcome {
    let module = fx.context.compile(include_str!("../kernels/names.cu"))?;
    assert_eq!(answer(&module, "plain")?, 1);
    assert_eq!(answer(&module, "_Z10overloadedPi")?, 2);
    assert_error(module.kernel::<()>("overloaded"), ErrorKind::NotFound, &["several"]);
    assert_error(module.kernel::<()>("helper"), ErrorKind::NotFound, &["plain"]);
    Ok(())
}

fn a_source_without_kernels_compiles(fx: &Fixture) -> Outcome {
    let module = fx.context.compile("")?;
    assert_eq!(module.kernel_names().len(), 0);
    assert_error(module.kernel::<()>("any"), ErrorKind::NotFound, &["any", "none"]);
    Ok(())
}

fn a_wrong_name_lists_the_kernels(fx: &Fixture) -> Outcome {
    let module = fx.module(BLOCK)?;
    let names = ["atomics", "block_votes", "histogram", "matmul", "reverse"];
    assert_eq!(module.kernel_names().collect::<Vec<_>>(), names);
    for wrong in ["matmull", "", "matmul\0"] {
        assert_error(module.kernel::<()>(wrong), ErrorKind::NotFound, &names);
    }
    Ok(())
}

fn a_wrong_signature_shows_both(fx: &Fixture) -> Outcome {
    let module = fx.module(BASIC)?;
    let attempts = [
        (module.kernel::<(f64, In<f32>, InOut<f32>, u32)>("saxpy").map(drop), "[8, 8, 8, 4]"),
        (module.kernel::<(f32, In<f32>, InOut<f32>)>("saxpy").map(drop), "[4, 8, 8]"),
        (
            module.kernel::<(f32, In<f32>, InOut<f32>, u32, u8)>("saxpy").map(drop),
            "[4, 8, 8, 4, 1]",
        ),
        (module.kernel::<()>("saxpy").map(drop), "[]"),
    ];
    for (attempt, declared) in attempts {
        assert_error(attempt, ErrorKind::SignatureMismatch, &["saxpy", "[4, 8, 8, 4]", declared]);
    }
    Ok(())
}

fn check_no_compiler(fx: &Fixture, variables: &[(&str, &str)], mention: &str) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend uses the system's compiler")?;
    let body = || {
        assert_error(fx.context.compile(BASIC), ErrorKind::Unavailable, &["C++ compiler", mention]);
        // Memory needs no compiler.
        let stream = fx.stream()?;
        assert_eq!(stream.download(&stream.upload(&[1u8, 2])?)?, [1, 2]);
        Ok(())
    };
    fx.in_child(variables, body)?.outcome()
}

fn a_missing_cpp_compiler_is_explained(fx: &Fixture) -> Outcome {
    require(target_runner().is_none(), "the target runner may need PATH")?;
    check_no_compiler(fx, &[("PATH", "/no/such/folder"), ("CXX", "")], "install")
}

fn a_wrong_cxx_variable_is_explained(fx: &Fixture) -> Outcome {
    check_no_compiler(fx, &[("CXX", "/no/such/compiler")], "/no/such/compiler")
}

fn host_code_that_would_run_on_loading_is_refused(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend loads code into the process")?;
    let source = r#"extern "C" void* resolve() { __builtin_trap(); }
        void chosen() __attribute__((ifunc("resolve")));
        __global__ void k() { chosen(); }"#;
    assert_error(fx.context.compile(source), ErrorKind::Compile, &["on loading"]);
    Ok(())
}
