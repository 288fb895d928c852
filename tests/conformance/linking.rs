//! One module from several units.

use polygpu::{Backend, CompileOptions, ErrorKind, InOut, JitOptions, Launch, Module, Unit};

use crate::harness::*;

tests![
    units_share_functions_variables_and_barriers,
    nvccs_relocatable_output_links,
    a_unit_that_is_newer_than_the_driver_links_or_says_what_to_install,
    an_unresolved_symbol_is_an_error,
    what_is_no_unit_for_this_device_is_refused,
];

const LIBRARY: &str = "
__device__ int base = 100;
__device__ int mirrored(int value) {
    __shared__ int values[64];
    values[threadIdx.x] = value;
    __syncthreads();
    return values[blockDim.x - 1 - threadIdx.x];
}";

const USER: &str = "
extern __device__ int base;
extern __device__ int mirrored(int value);
template <int N> __global__ void run(int* out) { out[threadIdx.x] = base + mirrored(N * threadIdx.x); }";

fn link(fx: &Fixture, units: &[Unit]) -> polygpu::Result<Module> {
    // SAFETY: the units are compilers' outputs.
    unsafe { fx.context.link(units, &JitOptions::new()) }
}

fn user(fx: &Fixture) -> Outcome<Unit> {
    Ok(fx.context.compile_unit(USER, &CompileOptions::new().instantiate("run<2>"))?)
}

fn check(fx: &Fixture, library: Unit) -> Outcome {
    let run = link(fx, &[user(fx)?, library])?.kernel::<(InOut<i32>,)>("run<2>")?;
    let stream = fx.stream()?;
    let mut out = stream.zeros(64)?;
    // SAFETY: each of 64 threads writes one element.
    unsafe { stream.launch(&run, Launch::new(1, 64), (&mut out,))? };
    assert_same(&stream.download(&out)?, &(0..64).rev().map(|n| 100 + 2 * n).collect::<Vec<_>>());
    Ok(())
}

fn units_share_functions_variables_and_barriers(fx: &Fixture) -> Outcome {
    let file = tempfile::Builder::new().prefix("mon café").tempfile()?;
    std::fs::write(
        &file,
        Unit::compile(LIBRARY, &fx.device().target(), &CompileOptions::new())?.as_bytes(),
    )?;
    check(fx, Unit::open(&file)?)
}

fn nvccs_relocatable_output_links(fx: &Fixture) -> Outcome {
    ["-ptx", "-cubin", "-fatbin", "-c", "-lib"].into_iter().try_for_each(|form| {
        check(fx, Unit::open(nvcc(fx, LIBRARY, &format!("{form} -rdc=true -arch=sm_{{sm}}"))?)?)
    })
}

fn a_unit_that_is_newer_than_the_driver_links_or_says_what_to_install(fx: &Fixture) -> Outcome {
    require(fx.device().architecture() == "sm_90", "the unit is for sm_90")?;
    // It is `LIBRARY`, from NVRTC 13.5.
    let newer = Unit::from_bytes(include_bytes!("../images/nvrtc-13.5-rdc.cubin"))?;
    match link(fx, &[user(fx)?, newer.clone()]) {
        Err(error) if std::env::var_os("POLYGPU_NVJITLINK_LIB").is_none() => {
            assert!(error.advice().is_some_and(|it| it.contains("nvJitLink")), "{error}");
            Ok(())
        }
        _ => check(fx, newer),
    }
}

fn an_unresolved_symbol_is_an_error(fx: &Fixture) -> Outcome {
    // hipRTC's linker keeps no log.
    let named = if fx.backend == Backend::Rocm { "" } else { "mirrored" };
    assert_error(link(fx, &[user(fx)?]), ErrorKind::Compile, &["did not link", named]);
    fx.check_usable()
}

fn what_is_no_unit_for_this_device_is_refused(fx: &Fixture) -> Outcome {
    assert_error(link(fx, &[]), ErrorKind::InvalidArgument, &["at least one"]);
    let unit = user(fx)?;
    for len in [0, 10, unit.as_bytes().len() / 2, unit.as_bytes().len() - 40] {
        assert_error(Unit::from_bytes(&unit.as_bytes()[..len]), ErrorKind::InvalidImage, &[]);
    }
    let other = match (fx.backend, fx.device().wave_size()) {
        (Backend::Host, 32) => {
            Unit::compile(LIBRARY, &"host:warp64".parse()?, &CompileOptions::new())?
        }
        (Backend::Cuda, _) => Unit::from_bytes(b"BC\xc0\xde\x35\x14\0\0\0\0\0\0")?,
        _ => Unit::from_bytes(include_bytes!("../images/triton.cubin"))?,
    };
    assert_error(link(fx, &[unit, other]), ErrorKind::InvalidImage, &[" is for "]);
    Ok(())
}
