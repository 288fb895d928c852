//! The host backend in a process that is short of address space, processes or file descriptors.

use polygpu::{Backend, Bundle, CompileOptions, Error, ErrorKind, InOut, Kernel, Launch, Stream};

use crate::harness::*;

tests![
    blocks_share_the_stacks_that_fit_and_a_larger_one_is_an_error,
    without_file_descriptors_the_error_says_so,
    without_processes_the_error_says_so,
];

const COUNT: &str = r#"
extern "C" __global__ void count(unsigned* out) { out[blockIdx.x] = __syncthreads_count(1); }"#;
const PLAIN: &str = r#"
extern "C" __global__ void count(unsigned* out) { out[blockIdx.x] = blockDim.x; }"#;

/// Sets the soft limit, and gives the earlier one.
macro_rules! set_limit {
    ($resource:ident, $value:expr) => {{
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it writes only the local.
        assert_eq!(unsafe { libc::getrlimit(libc::$resource, &mut limit) }, 0);
        let earlier = std::mem::replace(&mut limit.rlim_cur, $value);
        // SAFETY: it only reads the local.
        assert_eq!(unsafe { libc::setrlimit(libc::$resource, &limit) }, 0);
        earlier
    }};
}

fn mapped_bytes() -> Outcome<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmSize:")).expect("Linux has it");
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? << 10)
}

fn run(stream: &Stream, kernel: &Kernel<(InOut<u32>,)>, threads: u32) -> polygpu::Result<()> {
    let mut out = stream.zeros(200)?;
    // SAFETY: the buffer has an element for each block.
    unsafe { stream.launch(kernel, Launch::new(200, threads), (&mut out,))? };
    assert_eq!(stream.download(&out)?, [threads; 200]);
    Ok(())
}

fn blocks_share_the_stacks_that_fit_and_a_larger_one_is_an_error(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend maps stacks")?;
    fx.isolated(|| {
        let (stream, count) = (fx.stream()?, fx.module(COUNT)?.kernel("count")?);
        let plain = fx.module(PLAIN)?.kernel("count")?;
        // Every thread is running before the limit is measured.
        run(&stream, &plain, 64)?;
        // There is room for the 20 MiB of one block of 64, and not for two.
        set_limit!(RLIMIT_AS, mapped_bytes()? + 30 * MIB as u64);
        run(&stream, &count, 64)?;
        let too_large = run(&stream, &count, 1024);
        assert_error(too_large, ErrorKind::OutOfMemory, &["1024 threads", "ulimit -v"]);
        run(&stream, &plain, 1024)?;
        Ok(run(&stream, &count, 33)?)
    })
}

/// The error of this process's first compilation.
fn first_compilation() -> Outcome<Error> {
    let options = CompileOptions::new().disk_cache(false);
    let outcome = Bundle::compile(PLAIN, &["host".parse()?], &options);
    let error = assert_error(outcome, ErrorKind::Io, &[]);
    assert!(!error.to_string().contains("install"), "{error}");
    Ok(error)
}

fn without_file_descriptors_the_error_says_so(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend runs its compiler")?;
    fx.isolated(|| {
        let earlier = set_limit!(RLIMIT_NOFILE, 3);
        assert!(first_compilation()?.to_string().contains("ulimit -n"));
        set_limit!(RLIMIT_NOFILE, earlier);
        fx.check_usable()
    })
}

fn without_processes_the_error_says_so(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend runs its compiler")?;
    fx.isolated(|| {
        // SAFETY: it only gives up root, to which the limit does not apply, if this is root.
        unsafe { libc::setuid(65534) };
        set_limit!(RLIMIT_NPROC, 0);
        assert!(first_compilation()?.to_string().contains("ulimit -u"));
        assert_error(fx.context.stream(), ErrorKind::Io, &["ulimit -u"]);
        Ok(())
    })
}
