//! A module's variables.

use std::any::type_name;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::Module;
use crate::alloc::{Need, Owners};
use crate::backend::Address;
use crate::memory::{Allocation, Buffer};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// One allocation for each variable that was looked up, so that all its buffers are ordered as one.
pub(super) type Globals = Mutex<HashMap<Address, Arc<Allocation>>>;

impl Module {
    /// Keeps the code loaded for a graph's executable, which may outlast the module's handles.
    pub(crate) fn code(&self) -> impl Send + 'static {
        self.keep_loaded()
    }

    /// The `__device__` or `__constant__` variable `name`, as a buffer of as many `T` as fill it.
    /// The buffer keeps the module loaded.
    ///
    /// The name may have namespaces, as in `model::weights`. A `static` or `const` variable is not
    /// found on every backend.
    ///
    /// Operations on the buffer are ordered as on any other. But polygpu cannot see a kernel use
    /// the variable by name: launch it on the same stream, or declare the use with
    /// [`Indirect`](crate::Indirect).
    ///
    /// ```
    /// let context = polygpu::Context::gpu_or_host()?;
    /// let module = context.compile("__constant__ float weights[3] = {1, 2, 3};")?;
    /// let weights = module.global::<f32>("weights")?;
    /// assert_eq!(context.stream()?.download(&weights)?, [1.0, 2.0, 3.0]);
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let absent = || {
            Error::new(ErrorKind::NotFound, format!("the module has no variable named `{name}`"))
                .with_advice(
                    "declare it `__device__` or `__constant__`, without `static` or `const`",
                )
        };
        let (context, symbol) = (self.context(), mangled(self.symbol(name)).ok_or_else(absent)?);
        if let Some(parts) = self.parts() {
            return parts.global(context, name, &symbol);
        }
        let found = context.allocator().with_memory(Need::Unknown, Owners::Drop, || {
            // SAFETY: the module is loaded.
            context.native().call(|driver| unsafe { driver.global(self.handle(), &symbol) })
        });
        let (address, bytes) = found
            .map_err(|error| if error.kind() == ErrorKind::NotFound { absent() } else { error })?;

        let (element, size, alignment) = (type_name::<T>(), size_of::<T>(), align_of::<T>());
        let problem = if bytes.checked_rem(size) != Some(0) {
            format!("has {bytes} bytes, which is no whole number of `{element}` of {size} bytes")
        } else if address % alignment as Address != 0 {
            format!("is not aligned to the {alignment} bytes that `{element}` needs")
        } else {
            let mut globals = lock(self.globals());
            let allocation = (globals.entry(address))
                .or_insert_with(|| Allocation::variable(context, address, self.keep_loaded()));
            return Ok(Buffer::new(allocation.clone(), bytes / size));
        };
        Err(Error::new(ErrorKind::SignatureMismatch, format!("the variable `{name}` {problem}")))
    }
}

/// The symbol of a variable, which C++ mangles only within a namespace. `None` if it is no name.
fn mangled(name: &str) -> Option<String> {
    let parts: Vec<_> = name.trim_start_matches("::").split("::").collect();
    let is_identifier = |part: &&str| {
        !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '$'))
    };
    parts.iter().all(is_identifier).then(|| match parts[..] {
        [only] => only.into(),
        _ => {
            parts.iter().fold("_ZN".into(), |all: String, it| format!("{all}{}{it}", it.len()))
                + "E"
        }
    })
}
