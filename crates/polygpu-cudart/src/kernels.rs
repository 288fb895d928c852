//! Kernels: finding one by its stub, compiling it when it is first needed, and its attributes.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, RwLock};

use polygpu::{Backend, CachePreference, Dynamic, Error, ErrorKind, Kernel};
use rustc_hash::FxHashMap;

use crate::attributes::PLAIN_SHARED_BYTES;
use crate::devices::Device;
use crate::errors::{Code, Out, Outcome, call, give};
use crate::files::File;
use crate::{read, spill, write};

/// What a stub tells of its kernel. It is a constant of the program.
#[repr(C)]
pub(crate) struct Description {
    file: File,
    stub: usize,
    record: extern "C" fn() -> *const c_char,
    parameters: *const Parameter,
    count: usize,
}

// SAFETY: it never changes, and neither does what it points to.
unsafe impl Sync for Description {}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Parameter {
    pub kind: Kind,
    pub size: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[allow(dead_code, reason = "C++ makes these")]
pub(crate) enum Kind {
    Float,
    PointerToConst,
    Pointer,
    /// A struct or an integer, which may hold addresses.
    Other,
    /// A class without members, to which compilers give different sizes.
    Empty,
}

static BY_STUB: RwLock<BTreeMap<usize, &Description>> = RwLock::new(BTreeMap::new());

/// Whether the program has linked any kernel of a [`Library`](polygpu::build::Library).
pub fn has_kernels() -> bool {
    !read(&BY_STUB).is_empty()
}

impl Description {
    pub fn of(stub: usize) -> Outcome<&'static Self> {
        let found = read(&BY_STUB).get(&stub).copied();
        found.ok_or_else(|| {
            Code::INVALID_FUNCTION.because(format!("there is no kernel at {stub:#x}"))
        })
    }

    pub fn parameters(&self) -> &[Parameter] {
        // SAFETY: the stub has an array of that length.
        unsafe { slice::from_raw_parts(self.parameters, self.count) }
    }
}

/// One kernel on one device.
pub(crate) struct Function {
    device: &'static Device,
    description: &'static Description,
    /// A source that does not compile is not tried again.
    kernel: OnceLock<Outcome<Kernel<Dynamic>>>,
    /// The same kernel, for launches that [`spill`].
    spilling: OnceLock<Outcome<Kernel<Dynamic>>>,
    /// The attributes that have been set, or -1.
    dynamic_shared_bytes: AtomicI32,
    carveout: AtomicI32,
}

/// One device's, by their stubs.
#[derive(Default)]
pub(crate) struct Kernels(RwLock<FxHashMap<usize, Arc<Function>>>);

impl Kernels {
    pub fn clear(&self) {
        write(&self.0).clear();
    }
}

impl Function {
    #[inline]
    pub fn of(device: &'static Device, description: &'static Description) -> Arc<Self> {
        let known = read(&device.kernels.0).get(&description.stub).cloned();
        known.unwrap_or_else(|| {
            let (dynamic_shared_bytes, carveout) = (AtomicI32::new(-1), AtomicI32::new(-1));
            let function = Self {
                device,
                description,
                kernel: OnceLock::new(),
                spilling: OnceLock::new(),
                dynamic_shared_bytes,
                carveout,
            };
            write(&device.kernels.0).entry(description.stub).or_insert(Arc::new(function)).clone()
        })
    }

    fn current(stub: usize) -> Outcome<Arc<Self>> {
        Ok(Self::of(Device::current()?, Description::of(stub)?))
    }

    #[inline]
    pub fn kernel(&self) -> Outcome<&Kernel<Dynamic>> {
        self.loaded(false)
    }

    /// If it `spills`, it has [`spill::PARAMETERS`] ahead of its own.
    #[inline]
    pub fn loaded(&self, spills: bool) -> Outcome<&Kernel<Dynamic>> {
        let slot = if spills { &self.spilling } else { &self.kernel };
        let known = slot.get_or_init(|| self.load(spills));
        known.as_ref().map_err(|failure| {
            // Memory may be free by the next launch.
            if !matches!(failure.error.kind(), ErrorKind::Compile | ErrorKind::Unsupported) {
                write(&self.device.kernels.0).remove(&self.description.stub);
            }
            failure.clone()
        })
    }

    #[cold]
    fn load(&self, spills: bool) -> Outcome<Kernel<Dynamic>> {
        let Description { file, record, .. } = *self.description;
        // SAFETY: the function gives its own name, which is a literal.
        let (contents, record) =
            (file.contents()?, unsafe { CStr::from_ptr(record()) }.to_string_lossy());
        let name = contents.kernel(&record).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidImage,
                format!("the build did not find the kernel {record}"),
            )
        })?;
        let (module, added) = match spills {
            true => (spill::compile(self.device, &contents, name)?, spill::PARAMETERS),
            false => (self.device.module_with(file, name)?, 0),
        };
        let kernel = module.kernel::<Dynamic>(name)?;
        let own = self.description.parameters();
        let theirs = kernel.argument_sizes().get(added..).unwrap_or_default();
        let agrees = |(own, &size): (&Parameter, &usize)| {
            own.size as usize == size || own.kind == Kind::Empty && size == 0
        };
        if own.len() != theirs.len() || !own.iter().zip(theirs).all(agrees) {
            let own = Vec::from_iter(own.iter().map(|it| it.size));
            let message = format!(
                "`{name}` has parameters of {own:?} bytes on the host, and of {theirs:?} on the device"
            );
            return Err(Error::new(ErrorKind::SignatureMismatch, message)
                .with_advice("a type must not depend on `__CUDA_ARCH__`")
                .into());
        }
        if self.carveout.load(Relaxed) >= 0 {
            self.prefer_cache(&kernel)?;
        }
        Ok(kernel)
    }

    /// Whether the kernel has been granted `bytes` of dynamic shared memory, and the device lacks them.
    #[inline]
    pub fn spills(&self, bytes: usize) -> Outcome<bool> {
        let (device, granted) =
            (self.device.context.device(), self.dynamic_shared_bytes.load(Relaxed));
        Ok((1..=granted.max(0) as usize).contains(&bytes)
            && device.backend() != Backend::Cuda
            && (bytes > device.limits().max_shared_bytes_per_block
                || bytes > self.kernel()?.max_dynamic_shared_bytes()))
    }

    fn prefer_cache(&self, kernel: &Kernel<Dynamic>) -> Outcome {
        Ok(kernel.set_cache_preference(match self.carveout.load(Relaxed) {
            ..0 => CachePreference::Automatic,
            0..25 => CachePreference::L1,
            25..75 => CachePreference::Equal,
            _ => CachePreference::SharedMemory,
        })?)
    }
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_register_kernel(description: &'static Description) {
    write(&BY_STUB).insert(description.stub, description);
}

/// A `cudaFuncAttributes`.
#[repr(C)]
struct Attributes {
    shared_bytes: usize,
    constant_bytes: usize,
    local_bytes: usize,
    max_threads: i32,
    registers: i32,
    ptx_version: i32,
    binary_version: i32,
    cache_mode: i32,
    dynamic_shared_bytes: i32,
    carveout: i32,
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_kernel_attributes(
    attributes: Out<'_, Attributes>,
    stub: usize,
) -> Code {
    give(attributes, || {
        let function = Function::current(stub)?;
        let (kernel, (major, minor)) =
            (function.kernel()?, function.device.context.device().compute_capability());
        let plain = PLAIN_SHARED_BYTES.saturating_sub(kernel.static_shared_bytes()) as i32;
        Ok(Attributes {
            shared_bytes: kernel.static_shared_bytes(),
            constant_bytes: 0,
            local_bytes: kernel.local_bytes_per_thread().unwrap_or(0),
            max_threads: kernel.max_threads_per_block() as i32,
            registers: kernel.registers_per_thread().unwrap_or(0) as i32,
            ptx_version: (major * 10 + minor) as i32,
            binary_version: (major * 10 + minor) as i32,
            cache_mode: 0,
            dynamic_shared_bytes: Some(function.dynamic_shared_bytes.load(Relaxed))
                .filter(|&it| it >= 0)
                .unwrap_or(plain),
            carveout: function.carveout.load(Relaxed),
        })
    })
}

/// A `cudaFuncAttribute`.
const DYNAMIC_SHARED_BYTES: i32 = 8;
const CARVEOUT: i32 = 9;
const LARGE_CLUSTERS: i32 = 14;
const CLUSTER_POLICY: i32 = 15;

/// It compiles nothing, since launchers set attributes of kernels that they then pass over.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_kernel_set_attribute(stub: usize, attribute: i32, value: i32) -> Code {
    call(|| {
        let function = Function::current(stub)?;
        let most = spill::most_shared_bytes(function.device.context.device());
        match attribute {
            DYNAMIC_SHARED_BYTES if (0..=most as i32).contains(&value) => {
                function.dynamic_shared_bytes.store(value, Relaxed)
            }
            CARVEOUT if (-1..=100).contains(&value) => {
                if function.carveout.swap(value, Relaxed) != value
                    && let Some(Ok(kernel)) = function.kernel.get()
                {
                    function.prefer_cache(kernel)?;
                }
            }
            LARGE_CLUSTERS | CLUSTER_POLICY => {}
            _ => {
                return Err(Code::INVALID_VALUE
                    .because(format!("attribute {attribute} of a kernel cannot be {value}")));
            }
        }
        Ok(())
    })
}

/// How many such blocks a multiprocessor runs at once. That is 0 for one that could not be launched.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_occupancy(
    blocks: Out<'_, i32>,
    stub: usize,
    threads: i32,
    shared_bytes: usize,
) -> Code {
    give(blocks, || {
        let function = Function::current(stub)?;
        let spills = function.spills(shared_bytes)?;
        let shared_bytes = if spills { 0 } else { shared_bytes };
        match function.loaded(spills)?.occupancy(threads.max(0) as u32, shared_bytes) {
            _ if threads <= 0 => {
                Err(Code::INVALID_VALUE.because(format!("a block cannot have {threads} threads")))
            }
            Err(error) if error.kind() == ErrorKind::InvalidLaunch => Ok(0),
            found => Ok(found?.blocks_per_multiprocessor as i32),
        }
    })
}
