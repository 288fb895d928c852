//! Modules. One that polygpu's `cudaforge` built is source, of which only the kernels that are asked
//! for get compiled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::{fmt, fs};

use polygpu::{Backend, Context, Dynamic, Error, ErrorKind, Kernel, Module};
use polygpu_compile::PackedSource;
use rustc_hash::FxHashMap;

use super::storage::{Memory, Storage};
use super::{CudaContext, CudaFunction, CudaStream, CudaView, CudaViewMut, Result};
use crate::nvrtc::{Code, Ptx};
use crate::{lock, once};

/// Kernels in a context.
pub struct CudaModule {
    kernels: Arc<Kernels>,
    /// The variables that have been asked for, by name. None is ever removed.
    globals: Mutex<HashMap<String, Arc<Storage>>>,
    context: Arc<CudaContext>,
}

/// A context's packed sources that have no variables, by their text. candle loads each again for every
/// `Device`.
#[derive(Default)]
pub(super) struct Modules(Mutex<FxHashMap<String, Arc<Kernels>>>);

#[derive(Default)]
struct Kernels {
    source: Option<PackedSource>,
    /// It is set from the start unless there is a `source`.
    whole: OnceLock<Module>,
    by_name: RwLock<FxHashMap<Box<str>, Kernel<Dynamic>>>,
    /// Threads that want the same kernel compile it once.
    compiling: Mutex<()>,
}

impl Kernels {
    fn loaded(module: Module) -> Arc<Self> {
        Arc::new(Self { whole: module.into(), ..Self::default() })
    }

    fn whole(&self, context: &Context) -> polygpu::Result<&Module> {
        let source = || self.source.as_ref().expect("one without a source is loaded");
        once(&self.whole, || context.compile_with("", &source().options(None)))
    }

    #[inline]
    fn known(&self, name: &str) -> Option<Kernel<Dynamic>> {
        self.by_name.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    #[cold]
    fn find(&self, context: &Context, name: &str) -> polygpu::Result<Kernel<Dynamic>> {
        let _turn = lock(&self.compiling);
        if let Some(kernel) = self.known(name) {
            return Ok(kernel);
        }
        // A mangled name does not say which declaration it belongs to.
        let is_plain = !name.starts_with("_Z")
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let source = self
            .source
            .as_ref()
            .filter(|it| is_plain && !it.shares_variables() && self.whole.get().is_none());
        let kernel = match source.map(|it| context.compile_with("", &it.options(Some(name)))) {
            Some(Ok(alone)) => alone.kernel(name)?,
            Some(Err(error)) if error.kind() != ErrorKind::Compile => return Err(error),
            // If there is no such kernel, the whole file's error says so and names those that are like it.
            Some(Err(error)) => self.whole(context).map_err(|_| error)?.kernel(name)?,
            None => self.whole(context)?.kernel(name)?,
        };
        self.by_name
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.into(), kernel.clone());
        Ok(kernel)
    }
}

impl CudaContext {
    /// Loads code for the device.
    pub fn load_module(self: &Arc<Self>, code: Ptx) -> Result<Arc<CudaModule>> {
        let kernels = match code.0 {
            Code::Source { source, options, .. } => {
                Kernels::loaded(self.inner.compile_with(&source, &options)?)
            }
            Code::Bytes(bytes) => self.load_bytes(&bytes)?,
            Code::File(path) => {
                let bytes = fs::read(&path)
                    .map_err(|error| Error::io(format_args!("read {}", path.display()), error))?;
                self.load_bytes(&bytes).map_err(|error| error.context(path.display()))?
            }
        };
        Ok(Arc::new(CudaModule { kernels, globals: Mutex::default(), context: self.clone() }))
    }

    fn load_bytes(&self, bytes: &[u8]) -> polygpu::Result<Arc<Kernels>> {
        let text = str::from_utf8(bytes).unwrap_or_default();
        if let Some(known) = lock(&self.modules.0).get(text) {
            return Ok(known.clone());
        }
        let Some(source) = PackedSource::from_text(text)? else { return self.load_image(bytes) };
        let is_shared = !source.shares_variables();
        let kernels = Arc::new(Kernels { source: Some(source), ..Kernels::default() });
        Ok(if is_shared {
            lock(&self.modules.0).entry(text.into()).or_insert(kernels).clone()
        } else {
            kernels
        })
    }

    fn load_image(&self, bytes: &[u8]) -> polygpu::Result<Arc<Kernels>> {
        // SAFETY: cudarc's API takes a program's code on trust.
        let loaded = unsafe { self.inner.load(bytes) };
        loaded.map(Kernels::loaded).map_err(|error| match self.inner.device().backend() {
            Backend::Cuda => error,
            _ => error.with_advice("PTX and cubins from nvcc run only on NVIDIA; patch `cudaforge` too, or give the source to `nvrtc::compile_ptx`"),
        })
    }
}

impl CudaModule {
    /// The kernel with this symbol. The first call for one may compile it.
    pub fn load_function(self: &Arc<Self>, name: &str) -> Result<CudaFunction> {
        let found = self
            .kernels
            .known(name)
            .map_or_else(|| self.kernels.find(&self.context.inner, name), Ok);
        Ok(CudaFunction(found?))
    }

    /// The bytes of a `__device__` or `__constant__` variable.
    pub fn get_global<'a>(
        self: &'a Arc<Self>,
        name: &str,
        stream: &'a Arc<CudaStream>,
    ) -> Result<CudaViewMut<'a, u8>> {
        let buffer = self.kernels.whole(&self.context.inner)?.global(name)?;
        let (len, mut globals) = (buffer.len(), lock(&self.globals));
        let storage = globals
            .entry(name.into())
            .or_insert_with(|| Arc::new(Storage::new(Memory::Device(buffer), stream)));
        // SAFETY: the module holds it for as long as it lives.
        Ok(CudaViewMut(CudaView::whole(unsafe { &*Arc::as_ptr(storage) }, len)))
    }
}

impl fmt::Debug for CudaModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaModule").field("context", &self.context).finish_non_exhaustive()
    }
}
