//! Loaded code.

use std::fmt;
use std::sync::Arc;

use crate::backend::{Compiled, KernelInfo, ModuleHandle};
use crate::native::OnDrop;
use crate::{Context, Error, ErrorKind, Result};

/// Kernels loaded into a context. Clones share them.
///
/// It is unloaded after its last [`Kernel`](crate::Kernel) is gone and their launches have finished.
#[derive(Clone)]
pub struct Module(Arc<Shared>);

struct Shared {
    handle: ModuleHandle,
    kernels: Vec<KernelInfo>,
    log: String,
    symbols: Vec<(String, String)>,
    context: Context,
}

impl Module {
    /// # Safety
    /// `image` is well formed, and its code is trusted.
    pub(crate) unsafe fn load(context: &Context, compiled: Compiled) -> Result<Self> {
        let Compiled { image, log, symbols } = compiled;
        // SAFETY: the caller vouches for the image.
        let (handle, mut kernels) =
            context.acquire(|driver| unsafe { driver.load_module(&image) })?;
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self(Arc::new(Shared { handle, kernels, log, symbols, context: context.clone() })))
    }

    /// The context that it is loaded into.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The symbols of its kernels, sorted. They are mangled, unless declared `extern "C"`.
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// The compiler's warnings.
    pub fn log(&self) -> &str {
        &self.0.log
    }

    pub(super) fn handle(&self) -> ModuleHandle {
        self.0.handle
    }

    /// The kernel with the symbol `name`, or else the only C++ kernel at file scope of that name.
    pub(super) fn find(&self, name: &str) -> Result<&KernelInfo> {
        let Shared { kernels, symbols, .. } = &*self.0;
        let instance = symbols.iter().find(|(expression, _)| expression == name);
        let name = instance.map_or(name, |(_, symbol)| symbol);
        if let Ok(index) = kernels.binary_search_by(|kernel| kernel.name.as_str().cmp(name)) {
            return Ok(&kernels[index]);
        }
        let mangled = format!("_Z{}{name}", name.len());
        let overloads: Vec<_> =
            kernels.iter().filter(|kernel| kernel.name.starts_with(&mangled)).collect();
        let problem = match overloads[..] {
            [only] => return Ok(only),
            [] => "no kernel is",
            _ => "several kernels are",
        };
        let known = if kernels.is_empty() {
            "none".into()
        } else {
            self.kernel_names().collect::<Vec<_>>().join(", ")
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
        let handle = self.handle;
        // SAFETY: this is dropped only after the module's last launch has finished.
        let unload = OnDrop::new(self.context.native(), move |driver| unsafe {
            driver.unload_module(handle)
        });
        self.context.retire_after_all(0, unload);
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
