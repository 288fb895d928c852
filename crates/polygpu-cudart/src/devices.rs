//! Devices, and each thread's current one.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};

use polygpu::{Context, ErrorKind, KernelLimit};

use crate::errors::{Code, Failure, Out, Outcome, call, give, release};
use crate::files::Modules;
use crate::kernels::Kernels;
use crate::streams::DefaultStream;
use crate::{lock, memory};

/// What the runtime keeps for one context.
pub(crate) struct Device {
    pub context: Context,
    pub default_stream: DefaultStream,
    pub heap: memory::Heap,
    pub modules: Modules,
    pub kernels: Kernels,
    /// The ordinals of the peers that it has been given access to.
    pub peers: Mutex<BTreeSet<usize>>,
    fault: OnceLock<Failure>,
}

thread_local!(static CURRENT: Cell<Option<&'static Device>> = const { Cell::new(None) });

impl Device {
    pub fn of(context: &Context) -> &'static Self {
        static ALL: Mutex<Vec<&Device>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        all.iter().copied().find(|it| it.context == *context).unwrap_or_else(|| {
            let (default_stream, heap, modules, kernels, peers) = Default::default();
            let device = Box::leak(Box::new(Self {
                context: context.clone(),
                default_stream,
                heap,
                modules,
                kernels,
                peers,
                fault: OnceLock::new(),
            }));
            all.push(device);
            device
        })
    }

    /// The one that this thread has chosen, or else the first.
    #[inline]
    pub fn current() -> Outcome<&'static Self> {
        CURRENT.get().map_or_else(|| Ok(Self::of(&Context::gpu_or_host()?).make_current()), Ok)
    }

    pub fn make_current(&'static self) -> &'static Self {
        CURRENT.set(Some(self));
        self
    }

    pub fn ordinal(&self) -> usize {
        self.context.device().ordinal()
    }

    /// Waits for all of its work.
    pub fn synchronize(&self) -> Outcome {
        self.unless_faulted(|| Ok(self.context.synchronize()?))
    }

    /// After a kernel's fault, CUDA fails all of a device's work. In checked mode polygpu would go on.
    #[inline]
    pub fn unless_faulted<R>(&self, work: impl FnOnce() -> Outcome<R>) -> Outcome<R> {
        self.fault.get().cloned().map_or_else(work, Err).inspect_err(|failure| {
            if failure.error.kind() == ErrorKind::DeviceFault {
                self.fault.get_or_init(|| failure.clone());
            }
        })
    }
}

/// The device with this number, beside the current one.
pub(crate) fn numbered(ordinal: i32) -> Outcome<polygpu::Device> {
    let found = Device::current()?.context.device().runtime().device(ordinal as usize);
    found.map_err(|_| Code::INVALID_DEVICE.because(format!("there is no device {ordinal}")))
}

/// The value of `cell`, which `make` gives the first time that it succeeds.
pub(crate) fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Outcome<T>) -> Outcome<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_device_count(mut count: Out<'_, i32>) -> Code {
    if let Some(count) = &mut count {
        count.write(0);
    }
    give(count, || Ok(Device::current()?.context.device().runtime().devices().len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_device(ordinal: Out<'_, i32>) -> Code {
    give(ordinal, || Ok(Device::current()?.ordinal() as i32))
}

/// The current context stays if it is on that device, although it may not be the primary one.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_set_device(ordinal: i32) -> Code {
    call(|| {
        if Device::current()?.ordinal() != ordinal as usize {
            Device::of(&numbered(ordinal)?.primary_context()?).make_current();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_synchronize() -> Code {
    call(|| Device::current()?.synchronize())
}

/// Frees what C++ has allocated, and gives variables their first values. Rust's objects are not touched.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_reset() -> Code {
    release(|| {
        let device = Device::current()?;
        device.synchronize()?;
        memory::free_all(device);
        device.kernels.clear();
        device.modules.clear();
        lock(&device.peers).clear();
        Ok(())
    })
}

const STACK: i32 = 0;
const PRINTF: i32 = 1;
const HEAP: i32 = 2;

fn kernel_limit(limit: i32) -> Outcome<KernelLimit> {
    match limit {
        STACK => Ok(KernelLimit::Stack),
        HEAP => Ok(KernelLimit::Heap),
        _ => Err(Code::UNSUPPORTED_LIMIT
            .because(format!("the limit {limit} is not the stack's or the heap's"))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_limit(bytes: Out<'_, usize>, limit: i32) -> Code {
    give(bytes, || Ok(Device::current()?.context.kernel_limit(kernel_limit(limit)?)?))
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_set_limit(limit: i32, bytes: usize) -> Code {
    call(|| match limit {
        // The buffer of `printf` and the use of the L2 cache stay as the driver has them.
        PRINTF | 5 | 6 => Ok(()),
        _ => Ok(Device::current()?.context.set_kernel_limit(kernel_limit(limit)?, bytes)?),
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_can_access(can: Out<'_, i32>, device: i32, peer: i32) -> Code {
    give(can, || Ok(numbered(device)?.can_access(&numbered(peer)?)?.into()))
}

/// polygpu never takes access away, so disabling it only lets it be enabled again.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_peer_access(peer: i32, enables: bool) -> Code {
    call(|| {
        let (device, peer) = (Device::current()?, numbered(peer)?);
        let mut peers = lock(&device.peers);
        match (enables, peers.contains(&peer.ordinal())) {
            (true, true) => {
                Err(Code::PEER_ALREADY_ENABLED.because(format!("{peer} is a peer already")))
            }
            (false, false) => Err(Code::PEER_NOT_ENABLED.because(format!("{peer} is no peer"))),
            (false, true) => Ok(_ = peers.remove(&peer.ordinal())),
            _ if !device.context.device().can_access(&peer)? => {
                Err(Code::PEER_UNSUPPORTED.because(format!("{peer} cannot be a peer")))
            }
            (true, false) => {
                device.context.enable_peer_access(&Device::of(&peer.primary_context()?).context)?;
                Ok(_ = peers.insert(peer.ordinal()))
            }
        }
    })
}
