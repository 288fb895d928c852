//! A kernel whose arguments have been checked.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Module, Signature};
use crate::alloc::{Demand, Owners};
use crate::backend::{CachePreference, FunctionHandle, FunctionInfo};
use crate::order::Label;
use crate::sync::lock;
use crate::{Capabilities, Error, ErrorKind, Limits, Result};

/// A kernel that takes the parameters `P`, from [`Module::kernel`]. It keeps its module loaded.
///
/// ```
/// use polygpu::{Context, InOut, Kernel, Launch};
///
/// let context = Context::gpu_or_host()?;
/// let module = context.compile(r#"extern "C" __global__ void add(int* x, int y) { *x += y; }"#)?;
/// let add: Kernel<(InOut<i32>, i32)> = module.kernel("add")?;
/// let stream = context.stream()?;
/// let mut x = stream.upload(&[1])?;
/// // SAFETY: one thread touches one element.
/// unsafe { stream.launch(&add, Launch::new(1, 1), (&mut x, 2))? };
/// assert_eq!(stream.download(&x)?, [3]);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct Kernel<P> {
    pub(crate) function: Arc<Function>,
    parameters: PhantomData<fn(P)>,
}

/// A kernel without its parameter types.
pub(crate) struct Function {
    pub handle: FunctionHandle,
    pub info: FunctionInfo,
    /// From `__cluster_dims__`.
    pub cluster: Option<[u8; 3]>,
    /// The device's, kept here because every launch reads them.
    pub limits: Limits,
    pub name: String,
    pub label: Label,
    pub argument_sizes: Vec<usize>,
    pub module: Module,
}

impl Module {
    /// Looks up the kernel `name`, and checks the number and sizes of its parameters against `P`.
    ///
    /// `P` is a tuple with a [`Parameter`](crate::Parameter) for each: `(f32, In<f32>, InOut<f32>, u32)`
    /// for `(float, const float*, float*, unsigned)`. Images record only sizes, so an `i32`
    /// declared for a `float` goes unnoticed outside [checked mode](crate::HostOptions::checked).
    /// [`Dynamic`](crate::Dynamic) puts the check off until each launch.
    ///
    /// A name that has been looked up before costs no call of the driver's.
    pub fn kernel<P: Signature>(&self, name: &str) -> Result<Kernel<P>> {
        self.context().native().check()?;
        let known = self.functions().and_then(|functions| lock(functions).get(name).cloned());
        let function = known.map_or_else(|| self.look_up(name), Ok)?;
        match P::SIZES {
            Some(declared) if declared != function.argument_sizes => {
                Err(function.mismatch("declared with", declared, &P::names()))
            }
            _ => Ok(Kernel { function, parameters: PhantomData }),
        }
    }

    #[cold]
    fn look_up(&self, name: &str) -> Result<Arc<Function>> {
        let module = self.home_of(name)?;
        let found = module.find(name)?;
        let (context, device) = (self.context(), self.context().device());
        let (handle, info) =
            context.allocator().with_memory(Demand::Unknown, Owners::Drop, || {
                // SAFETY: the module is loaded, and listed this kernel.
                context
                    .native()
                    .call(|driver| unsafe { driver.function(module.handle(), found.name()) })
            })?;
        let cluster = match device.capabilities().contains(Capabilities::CLUSTERS) {
            // SAFETY: the module is loaded.
            true => context.native().call(|driver| unsafe { driver.own_cluster(handle) })?,
            false => None,
        };
        let function = Arc::new(Function {
            handle,
            info,
            cluster,
            limits: device.limits().clone(),
            name: name.into(),
            label: context.native().launch_log.label(format!("`{name}`")),
            argument_sizes: found.argument_sizes().to_vec(),
            module: module.without_functions(),
        });
        module.variables().note_kernel(function.label);
        if let Some(functions) = self.functions() {
            let _spare = lock(functions).insert(name.into(), function.clone());
        }
        Ok(function)
    }
}

impl Function {
    /// The error for arguments of these `sizes`, which it was "given" or "declared with".
    #[cold]
    pub(super) fn mismatch(&self, how: &str, sizes: &[usize], names: &[String]) -> Error {
        let Self { name, argument_sizes: actual, .. } = self;
        let names =
            if names.is_empty() { String::new() } else { format!(": ({})", names.join(", ")) };
        let message = format!(
            "kernel `{name}` takes {} arguments of {actual:?} bytes, but was {how} {} of {sizes:?} bytes{names}",
            actual.len(),
            sizes.len(),
        );
        Error::new(ErrorKind::SignatureMismatch, message)
    }

    #[inline]
    pub fn max_dynamic_shared_bytes(&self) -> usize {
        self.limits.max_shared_bytes_per_block.saturating_sub(self.info.static_shared_bytes)
    }

    /// How many such blocks the whole device runs at once, alone or in clusters. All three are
    /// within the kernel's limits.
    pub fn resident_blocks(
        &self,
        threads: u32,
        shared_bytes: u32,
        cluster: Option<[u8; 3]>,
    ) -> Result<u32> {
        let native = self.module.context().native();
        // SAFETY: the module is loaded.
        native.call(|driver| unsafe {
            // A cluster stays within one group of multiprocessors, so some of those may go unused.
            let (count, each) = match cluster.or(self.cluster) {
                Some(blocks) => (
                    driver.resident_clusters(self.handle, blocks, threads, shared_bytes)?,
                    blocks.map(u32::from).iter().product(),
                ),
                None => (
                    self.limits.multiprocessors,
                    driver.resident_blocks(self.handle, threads, shared_bytes)?,
                ),
            };
            Ok(count.saturating_mul(each))
        })
    }
}

impl<P> Kernel<P> {
    /// The name that it was looked up by.
    pub fn name(&self) -> &str {
        &self.function.name
    }

    /// The module that it is in. In one of several [parts](crate::BundlePart), that is its own part.
    pub fn module(&self) -> &Module {
        &self.function.module
    }

    /// The lanes in its warps: 32, or the device's [`wave_size`](crate::Device::wave_size) if it was
    /// compiled in [`Dialect::Portable`](crate::Dialect::Portable) or by AMD's own tools.
    pub fn warp_size(&self) -> u32 {
        self.module().warp_size()
    }

    /// The largest block that its registers and `__launch_bounds__` allow.
    pub fn max_threads_per_block(&self) -> u32 {
        self.function.info.max_threads_per_block
    }

    /// The blocks on each axis of its `__cluster_dims__`, if it has those. Every grid is then a
    /// multiple of them.
    pub fn cluster(&self) -> Option<[u32; 3]> {
        self.function.cluster.map(|blocks| blocks.map(u32::from))
    }

    /// The size of its `__shared__` variables.
    pub fn static_shared_bytes(&self) -> usize {
        self.function.info.static_shared_bytes
    }

    /// The most that [`Launch::shared_bytes`](crate::Launch::shared_bytes) may ask for.
    pub fn max_dynamic_shared_bytes(&self) -> usize {
        self.function.max_dynamic_shared_bytes()
    }

    /// The size of each of its parameters, in bytes.
    pub fn argument_sizes(&self) -> &[usize] {
        &self.function.argument_sizes
    }

    /// The registers that each thread uses. The host backend has no such figure.
    pub fn registers_per_thread(&self) -> Option<u32> {
        self.function.info.registers
    }

    /// Each thread's stack and spilled registers, in bytes. The host backend has no such figure.
    pub fn local_bytes_per_thread(&self) -> Option<usize> {
        self.function.info.local_bytes
    }

    /// Says how to split the on-chip memory for its later launches, through any look-up.
    ///
    /// It is a hint that changes no result. Only NVIDIA devices have a split to choose.
    pub fn set_cache_preference(&self, preference: CachePreference) -> Result<()> {
        let native = self.module().context().native();
        // SAFETY: the module is loaded.
        native.call(|driver| unsafe { driver.prefer_cache(self.function.handle, preference) })
    }
}

impl<P> Clone for Kernel<P> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), parameters: PhantomData }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name(), self.module().context().device())
    }
}
