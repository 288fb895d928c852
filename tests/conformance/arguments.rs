//! Argument lists built at run time, and pointers inside structs.

use bytemuck::{Pod, Zeroable};
use polygpu::{
    Argument, Backend, Bool, Buffer, DevicePtr, Dynamic, ErrorKind, In, InOut, Indirect, Launch,
    Null, Optional, Stream,
};

use crate::harness::*;

tests![
    a_run_time_list_passes_scalars_of_every_size,
    a_run_time_list_passes_a_struct_as_bytes,
    a_run_time_list_is_checked_at_each_launch,
    a_run_time_list_orders_its_buffers,
    declared_pointers_are_ordered,
    declared_pointers_are_kept_alive,
    an_absent_buffer_is_null_and_a_bool_is_itself,
    an_optional_buffer_is_ordered,
];

fn a_run_time_list_passes_scalars_of_every_size(fx: &Fixture) -> Outcome {
    let (stream, scalars) = (fx.stream()?, fx.module(BASIC)?.kernel::<Dynamic>("scalars")?);
    assert_eq!(scalars.argument_sizes(), [1, 8, 2, 8, 4, 1, 8]);
    let out = stream.zeros::<f64>(7)?;
    let list = vec![
        Argument::value(200u8),
        Argument::value(0.5f64),
        Argument::value(-300i16),
        Argument::value(1u64 << 40),
        Argument::value(1.25f32),
        Argument::value(-7i8),
        Argument::writes(out.slice(1..)?),
    ];
    // SAFETY: the view has the six elements that the kernel writes.
    unsafe { stream.launch(&scalars, Launch::new(1, 1), &list)? };
    assert_eq!(stream.download(&out)?, [0.0, 200.0, 0.5, -300.0, 2f64.powi(40), 1.25, -7.0]);
    Ok(())
}

fn a_run_time_list_passes_a_struct_as_bytes(fx: &Fixture) -> Outcome {
    let (stream, evaluate) = (fx.stream()?, fx.module(BASIC)?.kernel::<Dynamic>("evaluate")?);
    let (x, y) = (stream.upload(&[2i32])?, stream.zeros::<i64>(1)?);
    // x³ + 2x² + 3x + 100, for one element, at an odd address.
    let mut bytes = vec![0];
    bytes.extend(100i64.to_ne_bytes());
    bytes.extend([1i32, 2, 3].map(i32::to_ne_bytes).as_flattened());
    bytes.extend([1u16.to_ne_bytes(), [1, 0]].as_flattened());
    let list = [
        Argument::value(5u8),
        Argument::bytes(&bytes[1..]),
        Argument::reads(&x),
        Argument::writes(&y),
    ];
    // SAFETY: the struct's count is 1, and both buffers have one element.
    unsafe { stream.launch(&evaluate, Launch::new(1, 1), &list)? };
    assert_eq!(stream.download(&y)?, [127]);
    Ok(())
}

fn a_run_time_list_is_checked_at_each_launch(fx: &Fixture) -> Outcome {
    let (stream, increment) = (fx.stream()?, fx.module(BASIC)?.kernel::<Dynamic>("increment")?);
    let values = stream.zeros::<u32>(1)?;
    let (buffer, count) = (Argument::writes(&values), Argument::value(1u32));
    // SAFETY: the one list that is accepted has a buffer of one element.
    let launch = |list: &[Argument]| unsafe { stream.launch(&increment, Launch::linear(1), list) };
    for list in [
        &[][..],
        &[buffer],
        &[buffer, count, count],
        &[buffer, Argument::value(1u64)],
        &[count, buffer],
    ] {
        assert_error(launch(list), ErrorKind::SignatureMismatch, &["increment", "[8, 4]"]);
    }
    launch(&[buffer, count])?;
    assert_eq!(stream.download(&values)?, [1]);
    Ok(())
}

fn a_run_time_list_orders_its_buffers(fx: &Fixture) -> Outcome {
    let (first, second, data) = (fx.stream()?, fx.stream()?, words(1, 100));
    let add = fx.module(BASIC)?.kernel::<Dynamic>("add")?;
    let (source, mut late, sum) =
        (first.upload(&data)?, first.zeros(100)?, first.zeros::<u32>(100)?);
    fx.basic()?.slow_copy(&first, &source, &mut late)?;
    let list = [
        Argument::reads(&late),
        Argument::reads(&late),
        Argument::writes(&sum),
        Argument::value(100u32),
    ];
    // SAFETY: each buffer has 100 elements.
    unsafe { second.launch(&add, Launch::linear(100), &list)? };
    let doubled: Vec<_> = data.iter().map(|word| word.wrapping_mul(2)).collect();
    assert_same(&fx.stream()?.download(&sum)?, &doubled);
    Ok(())
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    from: DevicePtr<u32>,
    to: DevicePtr<u32>,
    n: u64,
}

/// A slow copy whose pointers are inside a struct.
fn run_job(fx: &Fixture, stream: &Stream, from: &Buffer<u32>, to: &Buffer<u32>) -> Outcome {
    let kernel = fx.module(ADVANCED)?.kernel::<(In<u32>, u32, Job)>("run_job")?;
    let rounds = if fx.backend == Backend::Host { 20_000_000 } else { sized(100_000, 2_000) };
    let n = from.len().min(to.len()) as u64;
    let (stall, job) = (stream.zeros(1)?, Job { from: from.device_ptr(), to: to.device_ptr(), n });
    let arguments = Indirect::new((&stall, rounds, job)).reads(from).writes(to);
    // SAFETY: `stall` holds a zero, and both buffers are declared and have `n` elements.
    Ok(unsafe { stream.launch(&kernel, Launch::new(1, 1), arguments) }?)
}

fn declared_pointers_are_ordered(fx: &Fixture) -> Outcome {
    let (stream, data) = (fx.stream()?, words(2, 100));
    let (mut from, to) = (stream.upload(&data)?, stream.zeros(100)?);
    let (writer, reader) = (fx.stream()?, fx.stream()?);
    run_job(fx, &stream, &from, &to)?;
    writer.fill(&mut from, 0)?;
    assert_same(&reader.download(&to)?, &data);
    Ok(())
}

fn declared_pointers_are_kept_alive(fx: &Fixture) -> Outcome {
    let (stream, other, data) = (fx.stream()?, fx.stream()?, words(3, 100));
    let (from, to) = (other.upload(&data)?, stream.zeros(100)?);
    run_job(fx, &stream, &from, &to)?;
    drop(from);
    let _overwritten = other.zeros::<u32>(100)?;
    assert_same(&stream.download(&to)?, &data);
    Ok(())
}

const BIASED: &str = r#"
extern "C" __global__ void biased(bool negate, const unsigned* bias, bool twice, int* out) {
    int value = (bias ? *bias : 1) << twice;
    if (out) *out = negate ? -value : value;
}"#;

type Biased = (Bool, Optional<In<u32>>, Bool, Optional<InOut<i32>>);

fn an_absent_buffer_is_null_and_a_bool_is_itself(fx: &Fixture) -> Outcome {
    let (stream, module, one) = (fx.stream()?, fx.module(BIASED)?, Launch::new(1, 1));
    let (typed, untyped) =
        (module.kernel::<Biased>("biased")?, module.kernel::<Dynamic>("biased")?);
    let (ten, mut out) = (stream.upload(&[10u32])?, stream.zeros::<i32>(2)?);
    for (negate, bias, twice, expected) in
        [(false, None, false, 1), (true, None, true, -2), (false, Some(&ten), true, 20)]
    {
        // SAFETY: the kernel looks for null, and uses one element of each buffer.
        unsafe {
            stream.launch(&typed, one, (negate, bias, twice, Some(&mut out)))?;
            stream.launch(&typed, one, (true, Null, true, Null))?;
            let bias = bias.map_or(Argument::null(), Argument::reads);
            let out = Argument::writes(out.slice(1..)?);
            stream.launch(
                &untyped,
                one,
                &[Argument::bool(negate), bias, Argument::bool(twice), out],
            )?;
        }
        assert_eq!(stream.download(&out)?, [expected; 2]);
    }
    let wrong = module.kernel::<(Bool, Bool, Bool, Optional<In<u32>>)>("biased");
    assert_error(wrong, ErrorKind::SignatureMismatch, &["Bool, Optional<In<u32>>"]);
    Ok(())
}

fn an_optional_buffer_is_ordered(fx: &Fixture) -> Outcome {
    let (first, second, biased) = (fx.stream()?, fx.stream()?, fx.module(BIASED)?);
    let biased = biased.kernel::<Biased>("biased")?;
    let (mut bias, mut out) = (first.zeros(1)?, second.zeros(1)?);
    fx.basic()?.slow_copy(&first, &first.upload(&[7])?, &mut bias)?;
    // SAFETY: each buffer has one element.
    unsafe {
        second.launch(&biased, Launch::new(1, 1), (false, Some(&bias), false, Some(&mut out)))?
    };
    assert_eq!(fx.stream()?.download(&out)?, [7]);
    Ok(())
}
