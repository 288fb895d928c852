//! The checks. Each verifies its result, and answers with a `detail` and its figures.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use polygpu::{
    AsViewMut, Backend, Capabilities, CompileOptions, Context, ErrorKind, GrowOptions, In, InOut,
    JitOptions, Kernel, Launch, Runtime, Stream,
};
use serde_json::{Value, json};

#[cfg(unix)]
use super::pairs;
use super::{libraries, suspects};

pub const SOURCE: &str = include_str!("kernels.cu");

pub type Add = Kernel<(InOut<u32>, u32, u32)>;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Check {
    Compile,
    Link,
    Launch,
    Cooperative,
    Copies,
    Graphs,
    VirtualMemory,
    Sleep,
    Sharing,
    Signals,
    FreshMappings,
    GraphUpdates,
    GraphMemory,
    PeerSignals,
    Ipc,
    ManagedMemory,
    Products,
    Collectives,
}

impl Check {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

#[derive(clap::Args)]
pub struct Options {
    backend: Backend,
    ordinal: usize,
    check: Check,
    /// Be the second process of a check that takes two
    #[arg(long)]
    peer: bool,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let context = &Runtime::load(options.backend)?.device(options.ordinal)?.primary_context()?;
    let (needed, check): (_, fn(&Context, &Stream) -> Result<Value>) = match options.check {
        Check::Compile => (Capabilities::empty(), compile),
        Check::Link => (Capabilities::empty(), link),
        Check::Launch => (Capabilities::empty(), launch),
        Check::Cooperative => (Capabilities::COOPERATIVE_LAUNCH, cooperative),
        Check::Copies => (Capabilities::empty(), copies),
        Check::Graphs => (Capabilities::GRAPHS, graphs),
        Check::VirtualMemory => (Capabilities::VIRTUAL_MEMORY, virtual_memory),
        Check::Sleep => (Capabilities::VIRTUAL_MEMORY, sleep),
        #[cfg(unix)]
        Check::Sharing if options.peer => (Capabilities::FD_SHARING, pairs::sharing_peer),
        #[cfg(unix)]
        Check::Sharing => (Capabilities::FD_SHARING, pairs::sharing),
        #[cfg(unix)]
        Check::Ipc => (Capabilities::IPC, if options.peer { pairs::ipc_peer } else { pairs::ipc }),
        #[cfg(not(unix))]
        Check::Sharing | Check::Ipc => {
            (Capabilities::empty(), |_, _| Ok(skipped("it needs Unix sockets")))
        }
        Check::Signals => (Capabilities::SIGNALS, signals),
        Check::FreshMappings => (Capabilities::VIRTUAL_MEMORY, suspects::fresh_mappings),
        Check::GraphUpdates => (Capabilities::GRAPHS, suspects::graph_updates),
        Check::GraphMemory => (Capabilities::GRAPHS, suspects::graph_memory),
        Check::PeerSignals => {
            (Capabilities::SIGNALS | Capabilities::FD_SHARING, suspects::peer_signals)
        }
        Check::ManagedMemory => (Capabilities::MANAGED_MEMORY, suspects::managed_memory),
        Check::Products => (Capabilities::empty(), libraries::products),
        Check::Collectives => (Capabilities::empty(), libraries::collectives),
    };
    let answer = match needed.difference(context.device().capabilities()).iter_names().next() {
        Some((name, _)) => skipped(&format!("the device has no {}", name.to_lowercase())),
        None => check(context, &context.stream()?)?,
    };
    Ok(writeln!(out, "{answer}")?)
}

pub fn skipped(reason: &str) -> Value {
    json!({ "skipped": true, "detail": reason })
}

pub fn numbers(len: usize) -> Vec<u32> {
    (0..len as u32).map(|index| index.wrapping_mul(2_654_435_761)).collect()
}

pub fn same(found: &[u32], expected: &[u32]) -> Result<()> {
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        anyhow::bail!(
            "element {at} of {} is {:?}, not {:?}",
            expected.len(),
            found.get(at),
            expected.get(at)
        );
    }
    Ok(())
}

pub fn add(
    stream: &Stream,
    kernel: &Add,
    values: &mut impl AsViewMut<Element = u32>,
    step: u32,
) -> polygpu::Result<()> {
    let len = values.as_view().len();
    // SAFETY: the kernel touches only the first `len` elements.
    unsafe { stream.launch(kernel, Launch::linear(len), (values, step, len as u32)) }
}

/// The median seconds of five runs, after one to warm up.
fn median(mut work: impl FnMut() -> polygpu::Result<()>) -> Result<f64> {
    work()?;
    let mut times = [0.0; 5];
    for time in &mut times {
        let start = Instant::now();
        *time = work().map(|()| start.elapsed().as_secs_f64())?;
    }
    times.sort_by(f64::total_cmp);
    Ok(times[2])
}

fn compile(context: &Context, stream: &Stream) -> Result<Value> {
    let start = Instant::now();
    let module = context.compile_with(SOURCE, &CompileOptions::new().disk_cache(false))?;
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;
    let sum = module.kernel::<(In<u32>, InOut<u32>)>("sum")?;
    let (values, mut total) = (stream.upload(&(0..256).collect::<Vec<_>>())?, stream.zeros(1)?);
    // SAFETY: each of 256 threads reads one element.
    unsafe { stream.launch(&sum, Launch::new(1, 256), (&values, &mut total))? };
    same(&stream.download(&total)?, &[255 * 128])?;
    Ok(
        json!({ "detail": format!("{milliseconds:.0} ms; warps and shared memory work"), "compile_ms": milliseconds }),
    )
}

fn link(context: &Context, stream: &Stream) -> Result<Value> {
    let user = "extern __device__ unsigned seven(); __global__ void get(unsigned* out) { *out = seven(); }";
    let [user, library] = [user, "__device__ unsigned seven() { return 7; }"]
        .map(|source| context.compile_unit(source, &CompileOptions::new()));
    let mut out = stream.zeros(1)?;
    // SAFETY: the units have just been compiled, and the kernel writes one element.
    unsafe {
        let get =
            context.link(&[user?, library?], &JitOptions::new())?.kernel::<(InOut<u32>,)>("get")?;
        stream.launch(&get, Launch::new(1, 1), (&mut out,))?;
    }
    same(&stream.download(&out)?, &[7]).map(|()| json!({ "detail": "two units" }))
}

fn launch(context: &Context, stream: &Stream) -> Result<Value> {
    let (kernel, mut values) = (context.compile(SOURCE)?.kernel("add")?, stream.zeros(100)?);
    let queued = median(|| (0..100).try_for_each(|_| add(stream, &kernel, &mut values, 1)))? * 1e7;
    let whole =
        median(|| add(stream, &kernel, &mut values, 1).and_then(|()| stream.synchronize()))? * 1e9;
    same(&context.stream()?.download(&values)?, &[606; 100])?;
    let detail = format!("{:.1} µs to queue, {:.1} µs to finish", queued / 1e3, whole / 1e3);
    Ok(json!({ "detail": detail, "queue_ns": queued, "finish_ns": whole }))
}

fn cooperative(context: &Context, stream: &Stream) -> Result<Value> {
    let kernel = context.compile(SOURCE)?.kernel::<(InOut<u32>,)>("count_blocks")?;
    let (blocks, mut counts) = (kernel.occupancy(64, 0)?.blocks, stream.zeros(2)?);
    // SAFETY: the kernel touches two elements.
    unsafe { stream.launch(&kernel, Launch::new(blocks, 64).cooperative(), (&mut counts,))? };
    same(&stream.download(&counts)?, &[blocks; 2])
        .map(|()| json!({ "detail": format!("{blocks} blocks met") }))
}

fn copies(context: &Context, stream: &Stream) -> Result<Value> {
    let values = numbers((context.free_memory()? / 16).min(128 << 20) / 4);
    for len in [1, 1001, 100_003, 1_000_003].map(|len| len.min(values.len())) {
        same(&stream.download(&stream.upload(&values[..len])?)?, &values[..len])?;
    }
    let (mut buffer, mut back) = (stream.alloc(values.len())?, vec![0; values.len()]);
    let mut pinned = context.alloc_pinned(values.len())?;
    let [up, down, link] = [
        median(|| stream.upload_into(&values, &mut buffer).and_then(|()| stream.synchronize()))?,
        median(|| stream.download_into(&buffer, &mut back))?,
        median(|| stream.copy(&buffer, &mut pinned).and_then(|()| stream.synchronize()))?,
    ]
    .map(|seconds| size_of_val(&values[..]) as f64 / seconds / 1e9);
    same(&back, &values).and(same(&pinned.read()?, &values))?;
    let detail = format!("{up:.1} GB/s up, {down:.1} down, {link:.1} down to pinned memory");
    Ok(json!({ "detail": detail, "upload_gb_s": up, "download_gb_s": down, "pinned_gb_s": link }))
}

fn graphs(context: &Context, stream: &Stream) -> Result<Value> {
    let kernel: Add = context.compile(SOURCE)?.kernel("add")?;
    let (mut values, launch) = (stream.zeros(100)?, Launch::linear(100));
    let (graph, last) = context.capture(|capture| {
        let mut temporary = capture.upload(&[5; 100])?;
        add(&*capture.fork()?, &kernel, &mut temporary, 1)?;
        capture.copy(&temporary, &mut values)?;
        // SAFETY: there are 100 elements.
        unsafe { capture.launch_with_token(&kernel, launch, (&mut values, 0, 100)) }
    })?;
    let mut executable = graph.instantiate()?;
    for step in [10, 20] {
        // SAFETY: as above.
        unsafe {
            executable
                .update(&last, launch, (&mut values, step, 100))
                .and_then(|()| stream.replay(&executable))?
        };
        same(&stream.download(&values)?, &[6 + step; 100])?;
    }
    Ok(json!({ "detail": format!("{} nodes from two streams, updated", graph.nodes()?.len()) }))
}

fn virtual_memory(context: &Context, stream: &Stream) -> Result<Value> {
    let (values, mut buffer) =
        (numbers(5_000_000), context.alloc_growable(1 << 28, &GrowOptions::new())?);
    let start = buffer.device_ptr();
    for end in [1000, 600_000, values.len()] {
        let from = buffer.len();
        buffer.resize(end)?;
        stream.upload_into(&values[from..end], &mut buffer.slice_mut(from..)?)?;
    }
    same(&stream.download(&buffer)?, &values)?;
    ensure!(buffer.device_ptr() == start, "the buffer moved");
    Ok(json!({ "detail": format!("grew in place to {} MiB", buffer.mapped_bytes() >> 20) }))
}

fn sleep(context: &Context, stream: &Stream) -> Result<Value> {
    let (values, pool) =
        (numbers((context.free_memory()? / 16).min(64 << 20) / 4), context.sleeping_pool()?);
    let mut weights = pool.alloc("weights", values.len())?;
    stream.upload_into(&values, &mut weights)?;
    let awake = context.free_memory()?;
    pool.sleep(&["weights"])?;
    // Other processes change this too, so it is reported and not judged.
    let returned = context.free_memory()?.saturating_sub(awake);
    ensure!(
        stream.download(&weights).is_err_and(|error| error.kind() == ErrorKind::InvalidState),
        "it was usable in its sleep"
    );
    pool.wake_all()?;
    same(&stream.download(&weights)?, &values)?;
    let detail =
        format!("{} of {} MiB came back, and woke whole", returned >> 20, values.len() >> 18);
    Ok(json!({ "detail": detail, "returned_bytes": returned }))
}

fn signals(context: &Context, ping: &Stream) -> Result<Value> {
    let (pong, turns) = (context.stream()?, context.signals::<u64>(2)?);
    for turn in 1..=100 {
        pong.signal(&[turns.wait_at_least(0, turn), turns.write(1, turn)])?;
        ping.signal(&[turns.write(0, turn), turns.wait_at_least(1, turn)])?;
    }
    ping.synchronize()?;
    ensure!(turns.load(1)? == 100, "the last turn was {}, not 100", turns.load(1)?);
    Ok(json!({ "detail": "two streams took 100 turns" }))
}
