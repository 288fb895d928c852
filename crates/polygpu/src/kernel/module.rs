//! Loaded code.

use std::fmt;
use std::sync::{Arc, Mutex};

use polygpu_base::listed;
use rustc_hash::FxHashMap;

use super::Function;
use super::global::Variables;
use super::submodules::Submodules;
use crate::alloc::{Demand, Owners};
use crate::backend::ModuleHandle;
use crate::order::OnDrop;
use crate::{Context, Error, ErrorKind, Image, JitOptions, KernelInfo, Result};

/// Kernels loaded into a context. Clones share them.
///
/// It is unloaded after its last [`Kernel`](crate::Kernel) and [global](Self::global) are gone, and
/// the work that uses them has finished.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let module = context.compile(r#"extern "C" __global__ void clear(int* x) { *x = 0; }"#)?;
/// assert_eq!(module.kernel_names().collect::<Vec<_>>(), ["clear"]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Module(Arc<Shared>, Option<Arc<Functions>>);

/// The kernels that have been looked up, by the name that was asked for. They hold the module, so
/// it is only the user's handles that hold these.
pub(super) type Functions = Mutex<FxHashMap<Box<str>, Arc<Function>>>;

/// A module with more kernels is a library of which a program uses few, so each is loaded on demand.
const MOST_KERNELS_LOADED_AT_ONCE: usize = 1024;

struct Shared {
    /// Null if there are `parts`. Look-ups then go to the module of one of those.
    handle: ModuleHandle,
    parts: Option<Submodules>,
    kernels: Vec<KernelInfo>,
    log: String,
    symbols: Vec<(String, String)>,
    variables: Variables,
    has_writable_variables: bool,
    warp_size: u32,
    /// Unloads the code when its last clone goes. Only a retired clone may be the last.
    code: Option<Arc<dyn Send + Sync>>,
    context: Context,
}

impl Module {
    /// Its log starts with `notes`.
    ///
    /// # Safety
    /// The image's code is trusted.
    pub(super) unsafe fn load_image(
        context: &Context,
        image: &Image,
        jit: &JitOptions,
        notes: &str,
    ) -> Result<Self> {
        let (handle, jit_log) =
            context.allocator().with_memory(Demand::Unknown, Owners::Drop, || {
                // SAFETY: the caller vouches for the code, and an `Image` has had its bounds checked.
                context.native().call(|driver| unsafe { driver.load_module(image.as_bytes(), jit) })
            })?;
        // SAFETY: this is dropped only after the last use of the module's kernels and globals.
        let unload =
            OnDrop::new(context.native(), move |driver| unsafe { driver.unload_module(handle) });
        let module = Self::new(Shared {
            handle,
            parts: None,
            kernels: image.kernels().to_vec(),
            log: [notes, image.log(), &jit_log].concat(),
            symbols: image.symbols().map(|(name, symbol)| (name.into(), symbol.into())).collect(),
            variables: Variables::default(),
            has_writable_variables: image.has_writable_variables(),
            warp_size: image.warp_size(),
            code: Some(Arc::new(unload)),
            context: context.clone(),
        });
        if image.kernels().len() <= MOST_KERNELS_LOADED_AT_ONCE {
            let symbols = Vec::from_iter(module.kernel_names());
            // SAFETY: the module is loaded.
            context.native().call(|driver| unsafe { driver.load_kernels(handle, &symbols) })?;
        }
        Ok(module)
    }

    fn new(shared: Shared) -> Self {
        Self(Arc::new(shared), Some(Arc::default()))
    }

    /// A handle for one of its own kernels to keep.
    pub(super) fn without_functions(&self) -> Self {
        Self(self.0.clone(), None)
    }

    #[inline]
    pub(super) fn functions(&self) -> Option<&Functions> {
        self.1.as_deref()
    }

    /// One that has the kernels of all of `parts`, and no code of its own.
    pub(super) fn of_parts(context: &Context, parts: Submodules) -> Self {
        let mut kernels: Vec<_> = parts.best_images().flat_map(Image::kernels).cloned().collect();
        kernels.sort_by(|a, b| a.name().cmp(b.name()));
        kernels.dedup_by(|a, b| a.name() == b.name());
        let symbols = parts.best_images().flat_map(Image::symbols);
        Self::new(Shared {
            handle: ModuleHandle(std::ptr::null_mut()),
            kernels,
            log: String::new(),
            symbols: symbols.map(|(name, symbol)| (name.into(), symbol.into())).collect(),
            parts: Some(parts),
            variables: Variables::default(),
            has_writable_variables: false,
            warp_size: context.device().warp_size(),
            code: None,
            context: context.clone(),
        })
    }

    pub(super) fn parts(&self) -> Option<&Submodules> {
        self.0.parts.as_ref()
    }

    /// The module whose code has the kernel `name`: this one, or that of one of its parts.
    pub(super) fn home_of(&self, name: &str) -> Result<&Self> {
        let Some(parts) = self.parts() else { return Ok(self) };
        let found = self.find(name).map_err(|error| match parts.without_code {
            0 => error,
            count => error.with_advice(format!(
                "{count} of the file's parts have no code for {}; `polygpu inspect` shows their kernels",
                self.context().device()
            )),
        })?;
        parts.with_kernel(self.context(), found.name())
    }

    /// The context that it is loaded into.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The symbols of its kernels, sorted. They are mangled, unless declared `extern "C"`.
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.kernels.iter().map(|kernel| kernel.name())
    }

    /// The compiler's warnings, what the driver's JIT said, and why a better image was passed over.
    pub fn log(&self) -> &str {
        &self.0.log
    }

    pub(super) fn warp_size(&self) -> u32 {
        self.0.warp_size
    }

    pub(super) fn handle(&self) -> ModuleHandle {
        self.0.handle
    }

    /// A number that names its variables, if it has any that kernels can write.
    pub(crate) fn shared_state(&self) -> Option<usize> {
        self.0.has_writable_variables.then(|| Arc::as_ptr(&self.0).addr())
    }

    #[inline]
    pub(super) fn variables(&self) -> &Variables {
        &self.0.variables
    }

    /// Keeps the code loaded, but not the context alive. Its holder must retire it.
    pub(super) fn keep_loaded(&self) -> impl Send + Sync + 'static {
        self.0.code.clone()
    }

    /// The symbol of a name expression that the compiler was given, or else `name` itself.
    pub(super) fn symbol<'a>(&'a self, name: &'a str) -> &'a str {
        let instance = self.0.symbols.iter().find(|(expression, _)| expression == name);
        instance.map_or(name, |(_, symbol)| symbol)
    }

    /// The kernel with the symbol `name`, or else the only C++ kernel at file scope of that name.
    pub(super) fn find(&self, name: &str) -> Result<&KernelInfo> {
        let (kernels, name) = (&self.0.kernels, self.symbol(name));
        if let Ok(index) = kernels.binary_search_by(|kernel| kernel.name().cmp(name)) {
            return Ok(&kernels[index]);
        }
        let mangled = format!("_Z{}{name}", name.len());
        let overloads: Vec<_> =
            kernels.iter().filter(|kernel| kernel.name().starts_with(&mangled)).collect();
        let problem = match overloads[..] {
            [only] => return Ok(only),
            [] => "no kernel is",
            _ => "several kernels are",
        };
        let known = match overloads.len() {
            _ if kernels.is_empty() => "none".into(),
            // Among thousands of names, only these are of interest.
            2.. => listed(overloads.iter().map(|kernel| kernel.name())),
            _ => listed(self.kernel_names()),
        };
        Err(Error::new(
            ErrorKind::NotFound,
            format!("{problem} named `{name}`; the module has: {known}"),
        ))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Waiting for everything queued so far spares each launch the tracking of its module.
        self.context.retire_after_all(0, self.code.take());
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernels: Vec<_> = self.kernel_names().collect();
        f.debug_struct("Module")
            .field("device", self.context().device())
            .field("kernels", &kernels)
            .finish()
    }
}
