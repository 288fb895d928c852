//! Checked mode finds races in any order of the threads, and passes what only looks like one.

use std::sync::OnceLock;

use polygpu::{HostOptions, In, InOut, Launch, Module};

use super::{File, found, run, start};
use crate::harness::*;

tests![
    realistic_bugs_are_found_and_correct_kernels_pass,
    a_race_within_a_block_is_found,
    a_race_between_blocks_is_found,
    only_a_fence_and_a_flag_put_threads_in_order,
    a_grid_barrier_puts_blocks_in_order,
    what_only_looks_like_a_race_passes,
    a_race_through_two_arguments_is_found,
];

static RACES: File = File::new("races.cu", include_str!("races.cu"));

/// The kernels of `file` with each of a few seeds, and with the default one on all cores.
fn in_several_orders(fx: &Fixture, file: &File) -> Outcome<Vec<Module>> {
    let seeded = (2..6).map(|seed| file.compile(HostOptions::new().seed(seed)));
    [file.module(fx)].into_iter().chain(seeded).collect()
}

fn modules(fx: &Fixture) -> Outcome<Vec<Module>> {
    static MODULES: OnceLock<Outcome<Vec<Module>>> = OnceLock::new();
    RACES.module(fx)?;
    MODULES.get_or_init(|| in_several_orders(fx, &RACES)).clone()
}

fn planted(fx: &Fixture, name: &str, mentions: &[&str]) -> Outcome {
    modules(fx)?.iter().try_for_each(|module| RACES.planted(module, name, 2, mentions))
}

fn realistic_bugs_are_found_and_correct_kernels_pass(fx: &Fixture) -> Outcome {
    static REALISTIC: File = File::new("realistic.cu", include_str!("realistic.cu"));
    const BUGS: [(&str, &str); 12] = [
        ("bug_scratch_reused", "`partial`"),
        ("bug_shared_histogram", "data race"),
        ("bug_clear_races_atomics", "`bins`"),
        ("bug_shared_two_writers", "had written"),
        ("bug_global_sum", "offset 0 of argument 1"),
        ("bug_global_scatter", "data race"),
        ("bug_shared_uninitialised", "`tile`), which nothing has written"),
        ("bug_global_uninitialised", "argument 3, which nothing has written"),
        ("bug_static_overrun", "offset 512 of a __shared__ variable"),
        ("bug_local_overrun", "offset 16 of a local variable (`best`)"),
        ("bug_vector_tail", "offset 2000 of argument 0"),
        ("bug_warp_synchronous", "__syncwarp()"),
    ];
    const CORRECT: [&str; 6] = [
        "right_last_block",
        "right_byte_buffers",
        "right_atomic_slots",
        "right_half_warps",
        "right_chained_scan",
        "right_vote_loop",
    ];
    REALISTIC.module(fx)?;
    for module in in_several_orders(fx, &REALISTIC)? {
        let run = |name| -> Outcome<polygpu::Result<()>> {
            let kernel =
                module.kernel::<(In<f32>, InOut<f32>, InOut<i32>, InOut<f32>, i32)>(name)?;
            let stream = module.context().stream()?;
            let input = Vec::from_iter((0..500u16).map(|it| f32::from(1 + it * 7 % 101)));
            let (input, mut fresh) = (stream.upload(&input)?, stream.alloc(512)?);
            let (mut out, mut counts) = (stream.zeros(512)?, stream.zeros(64)?);
            let arguments = (&input, &mut out, &mut counts, &mut fresh, 500);
            // SAFETY: checked mode stops a kernel before it leaves its memory.
            unsafe { stream.launch(&kernel, Launch::new(4, 128), arguments)? };
            Ok(stream.synchronize())
        };
        for (name, mention) in BUGS {
            found(run(name)?, &[name, "at realistic.cu:", mention]);
        }
        CORRECT.into_iter().try_for_each(|name| -> Outcome { Ok(run(name)??) })?;
    }
    Ok(())
}

fn a_race_within_a_block_is_found(fx: &Fixture) -> Outcome {
    planted(fx, "write_after_many_reads", &["data race", "`cell`"])?;
    planted(fx, "write_after_the_other_half_read", &["it wrote", "had read"])?;
    planted(fx, "two_writers", &["thread (40, 0, 0)", "it wrote", "had written"])?;
    planted(fx, "no_barrier_for_device_memory", &["thread (0, 0, 0)", "thread (50, 0, 0)"])?;
    planted(fx, "sum_read_too_early", &["`total`", "an atomic"])?;
    planted(fx, "maximum_read_too_early", &["`most`", "an atomic"])?;
    planted(fx, "reduction_that_reads_past_its_warp", &["data race", "`cells`"])?;
    planted(fx, "flag_read_too_early", &["`found`"])?;
    planted(fx, "volatile_sum", &["data race"])
}

fn a_race_between_blocks_is_found(fx: &Fixture) -> Outcome {
    let both = ["between blocks", "block (0, 0, 0)", "block (1, 0, 0)"];
    planted(fx, "write_after_another_block_read", &both)?;
    planted(fx, "two_blocks_write", &both)?;
    planted(fx, "two_blocks_write_a_struct", &["offset 12 of argument 1"])?;
    planted(fx, "two_blocks_write_a_byte", &["thread (2, 0, 0)", "thread (63, 0, 0)"])
}

fn only_a_fence_and_a_flag_put_threads_in_order(fx: &Fixture) -> Outcome {
    planted(fx, "result_without_fence", &["between blocks", "__threadfence()"])?;
    planted(fx, "volatile_result_without_fence", &["between blocks"])?;
    planted(fx, "fence_of_the_block_only", &["between blocks"])?;
    planted(fx, "data_after_the_flag", &["thread (0, 0, 0)", "thread (40, 0, 0)"])?;
    planted(fx, "no_barrier_after_the_wait", &["`data`"])?;
    planted(fx, "two_locks", &["between blocks"])
}

fn a_grid_barrier_puts_blocks_in_order(fx: &Fixture) -> Outcome {
    let module = RACES.module(fx)?;
    let blocks = module.context().device().limits().multiprocessors.min(2);
    let launch = Launch::new(blocks, 64).cooperative();
    found(start(&module, "no_grid_sync", launch, true)?.0.synchronize(), &["data race"]);
    let (stream, output) = start(&module, "no_grid_sync", launch, false)?;
    assert_eq!(stream.download(&output)?[..64], [6.0; 64]);
    Ok(())
}

fn what_only_looks_like_a_race_passes(fx: &Fixture) -> Outcome {
    for module in modules(fx)? {
        let passed =
            |name, blocks| -> Outcome<Vec<f32>> { Ok(run(&module, name, blocks, false)??) };
        assert_eq!(passed("maximum_by_swapping", 100)?[0].to_bits(), 6399);
        assert_eq!(passed("search_that_ends_early", 100)?[0].to_bits(), 1);
        assert_eq!(passed("same_value_from_each_warp", 100)?[..2], [3.0; 2]);
        assert_eq!(passed("sum_and_flag_in_one_word", 100)?[100].to_bits(), 100);
        assert_eq!(passed("reduction_with_syncwarp", 100)?[..100], [2016.0; 100]);
        assert_eq!(passed("reduction_that_reads_past_its_warp", 100)?[0], 6400.0);
        assert_eq!(passed("two_locks", 20)?[0], 1280.0);
    }
    Ok(())
}

fn a_race_through_two_arguments_is_found(fx: &Fixture) -> Outcome {
    let context = RACES.module(fx)?.context().clone();
    let source = "__global__ void add(const int* from, int* to, int step) {
        to[threadIdx.x] = from[threadIdx.x + step] + 1;
    }";
    let add = context.compile(source)?.kernel::<polygpu::Dynamic>("add")?;
    for step in [0, 1] {
        let stream = context.stream()?;
        let values = stream.zeros::<i32>(65)?;
        let (from, to) = (polygpu::Argument::reads(&values), polygpu::Argument::writes(&values));
        // SAFETY: the buffer has an element for each thread, and one more.
        unsafe {
            stream.launch(&add, Launch::new(1, 64), &[from, to, polygpu::Argument::value(step)])?
        };
        match step {
            0 => stream.synchronize()?,
            _ => drop(found(stream.synchronize(), &["data race"])),
        }
    }
    Ok(())
}
