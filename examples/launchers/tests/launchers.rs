//! Launchers that Rust calls, with its streams and buffers.

use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use launchers::{launch_scale, scale};
use polygpu::{Argument, Context, Result, interop};
use polygpu_base::child::Child;
use polygpu_cudart::{StreamHandle, address, take_error};

/// Long enough that a reader which fails to wait for the kernel gets ahead of it.
const LEN: usize = 1 << 20;

#[test]
fn a_launcher_is_ordered_with_other_streams_by_its_buffers() -> Result<()> {
    let context = Context::gpu_or_host()?;
    let [writer, own, reader] = [context.stream()?, context.stream()?, context.stream()?];
    let (handle, mut y) = (StreamHandle::new(&own), own.zeros(LEN)?);
    for round in 1..5u8 {
        let mut x = writer.alloc(LEN)?;
        writer.fill(&mut x, f32::from(round))?;
        scale(&handle, &x, &mut y, 2.0)?;
        writer.fill(&mut x, -1.0)?;
        drop(x);
        assert!(reader.download(&y)?.iter().all(|&it| it == 2.0 * f32::from(round)));
    }
    Ok(())
}

#[test]
fn a_launcher_on_stream_0_is_ordered_by_its_buffers_too() -> Result<()> {
    let stream = Context::gpu_or_host()?.stream()?;
    let (x, y) = (stream.upload(&vec![3.0f32; LEN])?, stream.zeros::<f32>(LEN)?);
    // SAFETY: both have that many elements.
    unsafe { launch_scale(address(&x).cast(), address(&y).cast(), 2.0, LEN as i32, null_mut()) };
    take_error()?;
    assert!(stream.download(&y)?.iter().all(|&it| it == 6.0));
    Ok(())
}

#[test]
fn a_launcher_takes_the_drivers_own_stream() -> Result<()> {
    let stream = Context::gpu_or_host()?.stream()?;
    let (x, y) = (stream.upload(&vec![3.0f32; LEN])?, stream.zeros::<f32>(LEN)?);
    let (from, to) = (address(&x).cast(), address(&y).cast());
    // SAFETY: both have that many elements.
    let launch = |native| unsafe { launch_scale(from, to, 2.0, LEN as i32, native) };
    launch(interop::stream_handle(&stream)?);
    take_error()?;
    interop::enqueue(&stream, &[Argument::reads(&x), Argument::writes(&y)], launch)?;
    take_error()?;
    assert!(stream.download(&y)?.iter().all(|&it| it == 6.0));
    Ok(())
}

#[test]
fn a_launcher_can_be_captured() -> Result<()> {
    let context = Context::gpu_or_host()?;
    let stream = context.stream()?;
    let (mut x, mut y) = (stream.zeros(4)?, stream.zeros(4)?);
    let (graph, ()) =
        context.capture(|capture| scale(&StreamHandle::new(capture), &x, &mut y, 2.0))?;
    stream.fill(&mut x, 4.0)?;
    assert_eq!(stream.download(&y)?, [0.0; 4]);
    // SAFETY: the kernel stays within its buffers.
    unsafe { stream.replay(&graph.instantiate()?)? };
    assert_eq!(stream.download(&y)?, [8.0; 4]);
    Ok(())
}

#[test]
fn an_error_that_the_launcher_ignores_reaches_rust_once() -> Result<()> {
    let stream = Context::gpu_or_host()?.stream()?;
    let (handle, x, mut y) = (StreamHandle::new(&stream), stream.zeros(0)?, stream.zeros(0)?);
    assert!(
        scale(&handle, &x, &mut y, 2.0)
            .unwrap_err()
            .to_string()
            .contains("grid [0, 1, 1] is empty")
    );
    take_error()
}

#[test]
fn a_named_target_needs_no_compiler_and_any_other_says_what_is_missing() {
    let run = |lanes: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_launchers"));
        let variables = [
            ("POLYGPU_BACKEND", "host"),
            ("POLYGPU_CACHE_BYTES", "0"),
            ("POLYGPU_HOST_CHECK", "0"),
        ];
        command.envs(variables).env("CXX", "/nowhere/c++").env("POLYGPU_HOST_WARP_SIZE", lanes);
        Child::spawn(command).unwrap().wait(Duration::from_secs(120)).unwrap()
    };
    assert_eq!(run("32").stdout, "[10.0, 20.0, 30.0]\n");
    let other = run("64");
    assert!(other.stdout.is_empty() && other.stderr.contains("needs a C++ compiler"), "{other:?}");
}
