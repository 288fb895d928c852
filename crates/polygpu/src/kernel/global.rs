//! A module's variables.
//!
//! Kernels use them by name, which no launch has to declare. So one token stands for all of a module's
//! variables, and each variable is a part of it. A launch shares the whole token, and any other use
//! has its variable to itself, even a read. That orders the two kinds, and no two launches.

use std::any::type_name;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Pod;

use super::{Bound, Module};
use crate::alloc::{Demand, Owners};
use crate::backend::Address;
use crate::memory::{Access, Buffer, Token};
use crate::order::{Effect, Label, Usage};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Variables {
    token: OnceLock<Token>,
    /// Set by the first look-up of a variable. Until then, launches are spared the token.
    are_in_use: OnceLock<()>,
    /// Of the kernels that have been looked up, by which their earlier launches are found then.
    kernels: Mutex<HashSet<Label>>,
}

impl Variables {
    pub fn note_kernel(&self, label: Label) {
        lock(&self.kernels).insert(label);
    }
}

impl Module {
    /// Keeps the code loaded for a graph's executable, which may outlast the module's handles.
    pub(crate) fn code(&self) -> impl Send + 'static {
        self.keep_loaded()
    }

    fn token(&self) -> &Token {
        let (context, token) = (self.context(), &self.variables().token);
        let cost = context.allocator().upstream.freeing;
        token.get_or_init(|| Token::of_module(context, cost, self.keep_loaded()))
    }

    /// Whether the program has a buffer over any of its variables, or has had.
    #[inline(always)]
    pub(crate) fn has_variables_in_use(&self) -> bool {
        self.variables().are_in_use.get().is_some()
    }

    fn owns(&self, access: Access<'_>) -> bool {
        access.allocation.is_variable
            && Arc::ptr_eq(access.allocation.root().0, self.token().shared().allocation)
    }

    /// A launch's use of the variables by name, unless it takes their order upon itself.
    pub(crate) fn use_by_name(&self, bound: Bound<'_>) -> Option<Access<'_>> {
        let is_unordered = |access: Access<'_>| access.usage == Usage::Keep && self.owns(access);
        (!bound.accesses().any(is_unordered)).then(|| self.token().shared())
    }

    /// `access`, as one of this module's own kernels makes it. Those may read a variable side by side.
    pub(crate) fn own_use<'a>(&self, access: Access<'a>) -> Access<'a> {
        match access.effect == Effect::None && self.owns(access) {
            true => Access { usage: Usage::Read, ..access },
            false => access,
        }
    }

    /// The `__device__` or `__constant__` variable `name`, as a buffer of as many `T` as fill it.
    /// The buffer keeps the module loaded.
    ///
    /// The name may have namespaces, as in `model::weights`. A `static` or `const` variable is not
    /// found on every backend.
    ///
    /// Any kernel of the module may use the variable by name. So work on the buffer is ordered with
    /// all their launches, on any stream. To reach it while a kernel runs, declare it in that launch
    /// with [`Indirect::unordered`](crate::Indirect::unordered). Two launches are ordered with each
    /// other only if one declares that it [writes](crate::Indirect::writes) the variable.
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
        let found = context.allocator().with_memory(Demand::Unknown, Owners::Drop, || {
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
            self.variables().are_in_use.get_or_init(|| {
                let kernels = lock(&self.variables().kernels);
                self.token()
                    .tracker()
                    .add_readers(context.native().launch_log.launches_of(&kernels));
            });
            return Ok(Buffer::new(self.token().variable(address, bytes), bytes / size));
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
