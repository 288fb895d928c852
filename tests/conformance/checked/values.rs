//! Checked mode finds values that C++ leaves undefined, unless the kernel throws them away.

use polygpu::{Argument, Buffer, In, InOut, Launch, Stream, interop};

use super::{File, LEN, found, run};
use crate::harness::*;

tests![
    a_read_of_unwritten_shared_or_local_memory_is_found,
    a_read_of_unwritten_device_memory_is_found,
    any_writer_makes_device_memory_written,
    an_index_outside_its_array_is_found,
    a_shift_or_a_conversion_out_of_range_is_found,
    warp_operations_that_pair_up_across_branches_are_found,
    a_value_that_is_thrown_away_is_no_finding,
];

static VALUES: File = File::new("values.cu", include_str!("values.cu"));

fn planted(fx: &Fixture, name: &str, mentions: &[&str]) -> Outcome {
    VALUES.planted(&VALUES.module(fx)?, name, 2, mentions)
}

fn a_read_of_unwritten_shared_or_local_memory_is_found(fx: &Fixture) -> Outcome {
    let place = "offset 80 of a __shared__ variable (`tile`), which nothing has written";
    planted(fx, "unwritten_shared", &["block (1, 0, 0), thread (43, 0, 0)", place])?;
    planted(fx, "unwritten_dynamic_byte", &["offset 21 of dynamic shared memory"])?;
    planted(fx, "unwritten_counter", &["`count`), which nothing has written"])?;
    planted(fx, "unwritten_sum", &["local variable (`sum`), which nothing has written"])?;
    planted(fx, "unwritten_element", &["offset 0 of a local variable (`counts`)"])
}

/// Reads 32 elements of `from`, and uses the first `count`.
fn copy(
    fx: &Fixture,
    stream: &Stream,
    from: &Buffer<i32>,
    count: i32,
) -> Outcome<polygpu::Result<Vec<i32>>> {
    let kernel = VALUES.module(fx)?.kernel::<(In<i32>, InOut<i32>, i32)>("copy")?;
    let mut to = stream.zeros(32)?;
    // SAFETY: both buffers have an element for each thread.
    unsafe { stream.launch(&kernel, Launch::new(1, 32), (from, &mut to, count))? };
    Ok(stream.download(&to))
}

fn a_read_of_unwritten_device_memory_is_found(fx: &Fixture) -> Outcome {
    let module = VALUES.module(fx)?;
    let stream = module.context().stream()?;
    // Later rounds get memory that has been written before.
    for _ in 0..3 {
        let mut fresh = stream.alloc(32)?;
        stream.fill(&mut fresh.slice_mut(..31)?, -1)?;
        assert_eq!(copy(fx, &stream, &fresh, 31)??[..31], [-2; 31]);
        let other = module.context().stream()?;
        found(copy(fx, &other, &fresh, 32)?, &["offset 124 of argument 0", "nothing has written"]);
        stream.fill(&mut fresh, 1)?;
    }
    let (count, mut total) = (module.kernel::<(InOut<i32>,)>("count")?, stream.alloc(1)?);
    // SAFETY: the kernel uses one element.
    unsafe { stream.launch(&count, Launch::new(1, 1), (&mut total,))? };
    found(stream.synchronize(), &["offset 0 of argument 0", "nothing has written"]);
    Ok(())
}

/// Each writes the very bytes that a new buffer has.
fn any_writer_makes_device_memory_written(fx: &Fixture) -> Outcome {
    let module = VALUES.module(fx)?;
    let (context, stream) = (module.context(), module.context().stream()?);
    let source = r#"extern "C" __global__ void set_all_bits(int* to) { to[threadIdx.x] = -1; }"#;
    let image = polygpu::Image::compile(source, &context.device().target(), &Default::default())?;
    // SAFETY: it is the compiler's output.
    let unchecked = unsafe { context.load(image.as_bytes())? };
    let mut buffers = Vec::new();
    for module in [&module, &unchecked] {
        let (kernel, mut fresh) =
            (module.kernel::<(InOut<i32>,)>("set_all_bits")?, stream.alloc(32)?);
        // SAFETY: the buffer has an element for each thread.
        unsafe { stream.launch(&kernel, Launch::new(1, 32), (&mut fresh,))? };
        buffers.push(fresh);
    }
    let fresh = stream.alloc(32)?;
    let start = fresh.device_ptr().address() as usize;
    // SAFETY: the buffer has that many bytes, and is declared.
    let write = move || unsafe { (start as *mut u8).write_bytes(0xff, 128) };
    interop::enqueue_on_cpu(&stream, &[Argument::writes(&fresh)], write)?;
    buffers.extend([fresh, stream.upload(&[-1; 32])?]);
    for buffer in &buffers {
        assert_eq!(copy(fx, &stream, buffer, 32)??, [-2; 32]);
    }
    Ok(())
}

fn an_index_outside_its_array_is_found(fx: &Fixture) -> Outcome {
    let place = "offset 16 of a local variable (`own`), which has 16 bytes";
    planted(fx, "past_local_array", &["out of bounds", place])?;
    planted(fx, "before_local_array", &["offset -4 of a local variable (`own`)"])?;
    planted(fx, "past_local_array_in_a_function", &[place])?;
    planted(fx, "past_constant_table", &["outside the array"])
}

fn a_shift_or_a_conversion_out_of_range_is_found(fx: &Fixture) -> Outcome {
    planted(fx, "shift_by_the_width", &["a shift", "the width"])?;
    planted(fx, "float_too_large", &["an integer that cannot hold it"])
}

fn warp_operations_that_pair_up_across_branches_are_found(fx: &Fixture) -> Outcome {
    planted(fx, "shuffles_in_two_branches", &["another branch", "AMD"])?;
    planted(fx, "one_function_in_two_branches", &["another branch"])?;
    let values = run(&VALUES.module(fx)?, "shuffle_between_two_branches", 2, false)??;
    assert_eq!(values, [[0.0, 1.0]; LEN / 2].concat());
    Ok(())
}

fn a_value_that_is_thrown_away_is_no_finding(fx: &Fixture) -> Outcome {
    let module = VALUES.module(fx)?;
    // A block that is tried again must leave no trace.
    let sums = run(&module, "lanes_thrown_away", 100, false)??;
    assert_eq!((&sums[..100], sums[100]), (&[34.0; 100][..], 3400.0));
    assert_eq!(run(&module, "padding_is_copied", 2, false)??[1], 1.875);
    assert_eq!(run(&module, "result_of_a_function", 2, false)??, [3.0; LEN]);
    assert_eq!(run(&module, "other_declarations", 2, false)??, [264.0; LEN]);
    Ok(())
}
