//! The built-in intrinsics and small floats, held to what NVIDIA's own headers give on its card.
//!
//! The cases are in `tests/intrinsics`, and a digest of NVIDIA's results is stored beside them. On
//! an NVIDIA card with the toolkit, both sets of headers run and every result is compared.
//!
//! `POLYGPU_TEST_RESULTS` names a folder. On such a card, the tests write there the files to store,
//! and all of NVIDIA's results. Anywhere else they read those back, to name the first input that
//! differs.

mod inputs;
mod results;

use std::path::PathBuf;
use std::{env, fs};

use polygpu::{Backend, CompileOptions, F8E4M3, F8E5M2, In, InOut, Launch, Module};

use self::inputs::{BFLOAT16, DOUBLE, FLOAT, HALF, Inputs};
use self::results::Case;
use crate::dialects::toolkit;
use crate::harness::*;

tests![
    half_gives_nvidias_results,
    bfloat16_gives_nvidias_results,
    float8_gives_nvidias_results,
    floats_of_6_and_4_bits_give_nvidias_results,
    integer_intrinsics_give_nvidias_results,
    directed_rounding_gives_nvidias_results,
    warps_groups_and_atomics_give_nvidias_results,
    ptx_on_integers_gives_nvidias_results,
    ptx_on_floats_gives_nvidias_results,
    ptx_on_memory_and_warps_gives_nvidias_results,
    matrix_instructions_give_nvidias_results,
    cubs_primitives_give_nvidias_results,
    the_rust_float8_types_give_nvidias_results,
];

const BLOCK: usize = 128;
const MAX_CASES: usize = 512;

/// A file of cases, and its stored results.
struct Suite {
    name: &'static str,
    source: &'static str,
    stored: &'static str,
}

macro_rules! suite {
    ($name:literal) => {
        Suite {
            name: $name,
            source: include_str!(concat!("../../intrinsics/", $name, ".cu")),
            stored: include_str!(concat!("../../intrinsics/results/", $name, ".txt")),
        }
    };
}

fn half_gives_nvidias_results(fx: &Fixture) -> Outcome {
    suite!("half").check(fx, &float16_kernels(inputs::around_halves(), HALF.pairs()))
}

fn bfloat16_gives_nvidias_results(fx: &Fixture) -> Outcome {
    suite!("bfloat16").check(fx, &float16_kernels(inputs::around_bfloats(), BFLOAT16.pairs()))
}

fn float16_kernels(floats: Inputs, pairs: Inputs) -> [(&'static str, Inputs); 4] {
    [
        ("every_value", inputs::every_value()),
        ("from_floats", floats),
        ("from_integers", inputs::integers()),
        ("arithmetic", pairs),
    ]
}

fn float8_gives_nvidias_results(fx: &Fixture) -> Outcome {
    let kernels =
        [("every_value", inputs::every_value()), ("from_floats", inputs::around_bfloats())];
    suite!("float8").check(fx, &kernels)
}

fn floats_of_6_and_4_bits_give_nvidias_results(fx: &Fixture) -> Outcome {
    let kernels =
        [("every_value", inputs::every_value()), ("from_floats", inputs::around_bfloats())];
    suite!("microscaling").check(fx, &kernels)
}

fn integer_intrinsics_give_nvidias_results(fx: &Fixture) -> Outcome {
    suite!("integers").check(fx, &["words", "packed"].map(|name| (name, inputs::integers())))
}

fn directed_rounding_gives_nvidias_results(fx: &Fixture) -> Outcome {
    suite!("rounding").check(fx, &[("floats", FLOAT.values()), ("doubles", DOUBLE.values())])
}

fn warps_groups_and_atomics_give_nvidias_results(fx: &Fixture) -> Outcome {
    let mut inputs = inputs::integers();
    let seeded = inputs.split_off(inputs.len() / 2);
    let kernels = [("warps", seeded.clone()), ("groups", seeded), ("memory", inputs)];
    suite!("threads").check(fx, &kernels)
}

fn ptx_on_integers_gives_nvidias_results(fx: &Fixture) -> Outcome {
    let kernels = ["arithmetic", "fields", "statements"].map(|name| (name, inputs::integers()));
    suite!("ptx_integers").check(fx, &kernels)
}

fn ptx_on_floats_gives_nvidias_results(fx: &Fixture) -> Outcome {
    let kernels = [
        ("floats", FLOAT.values()),
        ("doubles", DOUBLE.values()),
        ("halves", HALF.pairs()),
        ("bfloats", BFLOAT16.pairs()),
    ];
    suite!("ptx_floats").check(fx, &kernels)
}

fn ptx_on_memory_and_warps_gives_nvidias_results(fx: &Fixture) -> Outcome {
    suite!("ptx_threads").check(fx, &["memory", "warps"].map(|name| (name, seeded_blocks(8))))
}

fn matrix_instructions_give_nvidias_results(fx: &Fixture) -> Outcome {
    let kernels = ["products", "tiles", "fragments"].map(|name| (name, seeded_blocks(1)));
    suite!("ptx_matrices").check(fx, &kernels)
}

fn cubs_primitives_give_nvidias_results(fx: &Fixture) -> Outcome {
    suite!("cub").check(fx, &[("primitives", seeded_blocks(8))])
}

fn seeded_blocks(count: usize) -> Inputs {
    inputs::integers().into_iter().rev().take(count * BLOCK).collect()
}

fn the_rust_float8_types_give_nvidias_results(_: &Fixture) -> Outcome {
    let stored = suite!("float8").stored;
    let check = |expression: &str, inputs: &Inputs, convert: &dyn Fn([u64; 3]) -> u64| {
        let results = inputs.iter().copied().map(convert).collect();
        let case = Case { expression: expression.into(), steps: 0, results };
        let line = stored.lines().find(|line| line.starts_with(expression)).expect("it is stored");
        assert_eq!(case.against_line(line), None);
    };
    let (values, floats) = (inputs::every_value(), inputs::around_bfloats());
    let bits = |x: f32| if x.is_nan() { 0x7fff_ffff } else { x.to_bits().into() };
    macro_rules! check_type {
        ($type:ident, $wrapper:literal, $name:literal) => {
            let byte = |x: $type| if x.is_nan() { 0xff } else { x.to_bits().into() };
            check(concat!("(float)", $name), &values, &|[a, ..]| {
                bits($type::from_bits(a as u8).to_f32())
            });
            check(concat!($wrapper, "(__nv_fp8_", $name, "(f).__x)"), &floats, &|[a, ..]| {
                byte($type::from_f32(f32::from_bits(a as u32)))
            });
            check(concat!($wrapper, "(__nv_fp8_", $name, "(d).__x)"), &floats, &|[_, b, _]| {
                byte($type::from_f64(f64::from_bits(b)))
            });
        };
    }
    check_type!(F8E4M3, "E4", "e4m3");
    check_type!(F8E5M2, "E5", "e5m2");
    Ok(())
}

impl Suite {
    fn check(&self, fx: &Fixture, kernels: &[(&str, Inputs)]) -> Outcome {
        let architecture = fx.device().architecture().trim_start_matches("sm_");
        let is_old = fx.backend == Backend::Cuda && architecture.parse().is_ok_and(|n: u32| n < 90);
        let is_recent = self.name == "threads" || self.name.starts_with("ptx");
        require(!is_old || !is_recent, "it uses the atomics or instructions of sm_90")?;
        let options = (CompileOptions::new().name(self.name))
            .header("cases.h", include_str!("../../intrinsics/cases.h"))
            .header("ptx.h", include_str!("../../intrinsics/ptx.h"))
            .header("float16.h", include_str!("../../intrinsics/float16.h"));
        let folder = env::var_os("POLYGPU_TEST_RESULTS").map(PathBuf::from);
        let file = |extension| Some(folder.as_ref()?.join(self.name).with_extension(extension));

        let mut nvidias = None;
        if let Ok(toolkit) = toolkit(fx, &options) {
            let cases = run(&fx.context.compile_with(self.source, &toolkit)?, kernels)?;
            let results: Vec<u64> =
                cases.iter().flat_map(|(case, _)| &case.results).copied().collect();
            if let (Some(short), Some(whole)) = (file("txt"), file("bin")) {
                fs::write(short, cases.iter().map(|(case, _)| case.line()).collect::<String>())?;
                fs::write(whole, bytemuck::cast_slice(&results))?;
            }
            nvidias = Some(results);
        } else if let Some(whole) = file("bin") {
            nvidias = Some(fs::read(whole)?.chunks(8).map(bytemuck::pod_read_unaligned).collect());
        }

        let cases = run(&fx.context.compile_with(self.source, &options)?, kernels)?;
        let (mut nvidias, mut lines) = (nvidias.as_deref(), self.stored.lines());
        let differences = cases.iter().filter_map(|(case, inputs)| {
            let whole = nvidias.as_mut().and_then(|rest| rest.split_off(..inputs.len()));
            let line = lines.next().unwrap_or_default();
            whole.and_then(|whole| case.against(whole, inputs)).or_else(|| case.against_line(line))
        });
        let differences: Vec<_> = differences.collect();
        assert!(
            differences.is_empty(),
            "{} cases differ:\n{}",
            differences.len(),
            differences.join("\n")
        );
        assert_eq!(lines.next(), None, "a stored case did not run");
        Ok(())
    }
}

/// The cases of each kernel in turn, with their inputs.
fn run<'a>(module: &Module, kernels: &'a [(&str, Inputs)]) -> Outcome<Vec<(Case, &'a Inputs)>> {
    let (stream, mut cases) = (module.context().stream()?, Vec::new());
    for (name, inputs) in kernels {
        let kernel =
            module.kernel::<(In<[u64; 3]>, InOut<u64>, InOut<u8>, InOut<u64>, u32)>(name)?;
        let launch = |inputs: &[[u64; 3]], cases: usize| -> Outcome<(Vec<u64>, String)> {
            let n = inputs.len();
            let (inputs, mut results) = (stream.upload(inputs)?, stream.zeros(cases * n)?);
            let (mut names, mut memory) = (stream.zeros(MAX_CASES * 512)?, stream.zeros(4 * n)?);
            let arguments = (&inputs, &mut results, &mut names, &mut memory, n as u32);
            // SAFETY: the inputs fill whole blocks, and there is room for every case and its name.
            unsafe {
                stream.launch(&kernel, Launch::new((n / BLOCK) as u32, BLOCK as u32), arguments)?
            };
            let names = String::from_utf8(stream.download(&names)?)?;
            Ok((stream.download(&results)?, names.trim_end_matches('\0').into()))
        };
        let (_, names) = launch(&inputs[..BLOCK], MAX_CASES)?;
        let (results, _) = launch(inputs, names.lines().count())?;
        for (line, results) in names.lines().zip(results.chunks(inputs.len())) {
            // The compilers space the text of a macro's argument differently.
            let (steps, expression) = (line[..1].parse()?, line[1..].replace(' ', ""));
            cases.push((Case { expression, steps, results: results.into() }, inputs));
        }
    }
    Ok(cases)
}
