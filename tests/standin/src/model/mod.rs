//! What the libraries do. Each file has one concept, and a table of the calls on it.
//!
//! A row lists the symbols that share a signature, and a library exports those with its prefix.

mod addresses;
mod args;
mod blas;
mod capture;
mod compiler;
mod context;
mod copies;
mod device;
mod graph;
mod image;
mod kernels;
mod launch;
mod linker;
mod loading;
mod memory;
mod module;
mod nccl;
mod nvml;
mod objects;
mod sharing;
mod signal;
mod stream;
mod tensor_map;
mod vmm;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

pub(crate) use args::Args;
pub use launch::Launched;
use objects::Objects;

use crate::{Product, Spec};

/// Symbols, separated by spaces, and what they do.
type Row = (&'static str, fn(&mut State, &Args) -> Done);
const TABLES: &[&[Row]] = &[
    device::CALLS,
    context::CALLS,
    stream::CALLS,
    memory::CALLS,
    copies::CALLS,
    vmm::CALLS,
    sharing::CALLS,
    signal::CALLS,
    loading::CALLS,
    capture::CALLS,
    graph::CALLS,
    tensor_map::CALLS,
    linker::CALLS,
    launch::CALLS,
    module::CALLS,
    compiler::CALLS,
    nvml::CALLS,
    blas::CALLS,
    nccl::CALLS,
];

/// How a call ends if it does not return success.
enum Stop {
    Status(i32),
    /// It returns this in place of a status.
    Value(u64),
    /// The real library would crash, hang or corrupt something, at least in some release.
    Violation(String),
}

type Done<T = ()> = Result<T, Stop>;

const INVALID_VALUE: i32 = 1;
const ILLEGAL_STATE: i32 = 401;
const NOT_READY: i32 = 600;
const NOT_SUPPORTED: i32 = 801;

fn require(condition: bool, status: i32) -> Done {
    if condition { Ok(()) } else { Err(Stop::Status(status)) }
}

fn forbid(condition: bool, what: &str) -> Done {
    if condition { Err(Stop::Violation(what.into())) } else { Ok(()) }
}

/// Whether `symbol` destroys an object.
pub(crate) fn gives_back(symbol: &str) -> bool {
    ["Destroy", "destroy", "Free", "Unload", "Release", "Unregister", "Unmap", "Close"]
        .iter()
        .any(|verb| symbol.contains(verb))
}

/// The entry point that `symbol` replaces, and that the real library still exports.
fn replaced_by(symbol: &str) -> Option<&str> {
    symbol.strip_suffix("_v2").or(symbol.strip_suffix("R0600"))
}

/// The symbols of the library `spec`.
pub(crate) fn exports(spec: &Spec) -> Vec<&'static str> {
    let is_own = |symbol: &&str| match spec.product {
        Product::Cuda => symbol.starts_with("cu") && !symbol.starts_with("cublas"),
        Product::Cublas => symbol.starts_with("cublas"),
        Product::Rocblas => {
            symbol.starts_with("rocblas")
                || cfg!(target_arch = "x86_64") && symbol.contains("rocblas")
        }
        Product::Nccl | Product::Rccl => symbol.starts_with("nccl"),
        Product::Hip => symbol.starts_with('h') && !symbol.starts_with("hiprtc"),
        Product::Nvrtc => symbol.starts_with("nvrtc"),
        Product::Hiprtc => symbol.starts_with("hiprtc"),
        Product::Nvml => symbol.starts_with("nvml"),
        Product::Comgr => symbol.starts_with("amd_comgr"),
    };
    let is_released = |symbol: &&str| {
        let declared = polygpu_sys::cuda::ABI.functions.iter().find(|row| row.symbol == *symbol);
        let declared = declared.or(polygpu_sys::hip::ABI.function(symbol));
        // A release too old to use keeps the basics, so that its version alone is against it.
        declared.is_none_or(|row| row.required || row.since <= spec.version)
    };
    let rows = TABLES.iter().copied().flatten();
    let mut symbols: Vec<_> = (rows.flat_map(|row| row.0.split(' ')).filter(is_own))
        .flat_map(|symbol| replaced_by(symbol).into_iter().chain([symbol]))
        .filter(|symbol| is_released(symbol) && !spec.without.contains(symbol))
        .collect();
    symbols.sort_unstable();
    symbols.dedup();
    symbols
}

/// All that one library remembers.
pub(crate) struct State {
    pub spec: Spec,
    file: PathBuf,
    pub calls: Vec<String>,
    /// What every call gives on HIP once a kernel has faulted, whichever device that was on.
    pub sticky_fault: Option<i32>,
    /// How often ROCr has been started, beyond HIP's own once.
    hsa_references: usize,
    /// The index of the call to fail, and its status.
    pub failure: Option<(usize, i32)>,
    /// Symbols whose every call fails, and their status.
    pub refused: (Vec<&'static str>, i32),
    /// Collects violations, in place of ending the process.
    pub tolerated: Option<Vec<String>>,
    pub freed_addresses_are_taken: bool,
    pub replay_seed: Option<u64>,
    pub sharing: sharing::Sharing,
    pub launched: Vec<Launched>,
    pub launches_taken: usize,
    /// The core and memory clocks that were set, by bus.
    clocks: HashMap<u64, [u32; 2]>,
    graphs: graph::Graphs,
    vmm: vmm::Virtual,
    initialised_in: Option<u32>,
    threads: HashMap<libc::pid_t, context::Thread>,
    contexts: context::Contexts,
    streams: Objects<stream::Stream>,
    events: Objects<stream::Event>,
    memory: Objects<memory::Allocation>,
    modules: Objects<image::Code>,
    variables: loading::Variables,
    functions: Objects<module::Function>,
    links: Objects<linker::Link>,
    programs: Objects<compiler::Program>,
    /// A driver's: the live objects of other libraries, which its work may use.
    foreign: HashSet<u64>,
    handles: Objects<blas::Handle>,
    communicators: Objects<nccl::Communicator>,
    /// By id.
    jobs: HashMap<u64, nccl::SharedJob>,
}

impl State {
    pub fn new(spec: Spec, file: PathBuf) -> Self {
        Self {
            spec,
            file,
            calls: Vec::new(),
            sticky_fault: None,
            hsa_references: 0,
            failure: None,
            refused: (Vec::new(), 0),
            tolerated: None,
            freed_addresses_are_taken: false,
            replay_seed: None,
            sharing: sharing::Sharing::default(),
            launched: Vec::new(),
            launches_taken: 0,
            clocks: HashMap::new(),
            graphs: graph::Graphs::new(),
            vmm: vmm::Virtual::new(&spec),
            initialised_in: None,
            threads: HashMap::new(),
            contexts: context::Contexts::default(),
            streams: Objects::new("stream"),
            events: Objects::new("event"),
            memory: Objects::new("allocation"),
            modules: Objects::new("module"),
            variables: HashMap::new(),
            functions: Objects::new("function"),
            links: Objects::new("link"),
            programs: Objects::new("program"),
            foreign: HashSet::new(),
            handles: Objects::new("handle"),
            communicators: Objects::new("communicator"),
            jobs: HashMap::new(),
        }
    }

    pub fn live_objects(&self) -> Vec<&'static str> {
        let Self { contexts, streams, events, memory, modules, programs, .. } = self;
        let kinds = [streams.kinds(), events.kinds(), modules.kinds(), self.vmm.kinds()];
        let allocations = memory.live.values().filter(|(_, it)| it.kind != memory::Kind::Mapped);
        [
            contexts.kinds(),
            kinds.concat(),
            self.graphs.kinds(),
            vec!["allocation"; allocations.count()],
            programs.kinds(),
            self.links.kinds(),
            self.handles.kinds(),
            self.communicators.kinds(),
        ]
        .concat()
    }

    /// What `hipGetLastError` would still report, on any thread.
    pub fn unread(&self) -> Vec<i32> {
        self.threads.values().map(|thread| thread.last_error).filter(|&code| code != 0).collect()
    }

    pub fn call(&mut self, symbol: &str, args: &Args) -> u64 {
        let injected = self.failure.filter(|&(index, _)| index == self.calls.len());
        self.calls.push(symbol.into());
        let outcome = match injected {
            _ if self.spec.stub => Err(Stop::Status(34)),
            _ if self.refused.0.contains(&symbol) => Err(Stop::Status(self.refused.1)),
            Some((_, status)) if symbol.ends_with("Unmap") || symbol.ends_with("AddressFree") => {
                self.vmm.excuse(args.word(0));
                Err(Stop::Status(status))
            }
            Some((_, status)) if gives_back(symbol) => {
                self.dispatch(symbol, args).and(Err(Stop::Status(status)))
            }
            // These cannot fail: one returns the earlier error, and the other only counts.
            Some((_, status)) if !["hipGetLastError", "hsa_init"].contains(&symbol) => {
                Err(Stop::Status(status))
            }
            _ => self.dispatch(symbol, args),
        };
        let status = match outcome {
            Ok(()) => 0,
            Err(Stop::Status(status)) => status,
            Err(Stop::Value(value)) => return value,
            Err(Stop::Violation(what)) => return self.violated(symbol, &what),
        };
        device::note_state_for_exit(self);
        // From 7.0 an error stays until it is read, and "not ready" is none.
        let is_kept = self.spec.version < (7, 0) || ![0, NOT_READY].contains(&status);
        if self.spec.is_hip() && is_kept {
            self.thread().last_error = status;
        }
        status as u64
    }

    fn dispatch(&mut self, symbol: &str, args: &Args) -> Done {
        if let Some(process) = self.initialised_in {
            forbid(process != std::process::id(), "called in a forked child")?;
            device::refuse_after_shutdown(self)?;
        }
        if let Some(status) = self.sticky_fault.filter(|_| !symbol.starts_with("hipGetError")) {
            return Err(Stop::Status(status));
        }
        let is_named = |row: &&Row| row.0.split(' ').any(|name| name == symbol);
        match TABLES.iter().copied().flatten().find(is_named) {
            Some((_, run)) => run(self, args),
            None => forbid(true, "an old entry point, with another signature"),
        }
    }

    fn violated(&mut self, symbol: &str, what: &str) -> u64 {
        let violation = format!("{}: {symbol}: {what}", self.spec);
        let Some(tolerated) = &mut self.tolerated else {
            eprintln!("violation: {violation}");
            // SAFETY: it ends the process, without the exit handlers that may be running now.
            unsafe { libc::_exit(1) }
        };
        tolerated.push(violation);
        999
    }
}
