//! A module of several parts, such as a library with a fatbin for each of its source files.
//!
//! A library can have thousands, so none is loaded until a kernel or a variable is looked up in it.
//! Each then becomes an ordinary module, which stays loaded for as long as the whole does.

use std::collections::HashMap;
use std::sync::OnceLock;

use polygpu_base::listed;

use super::Module;
use crate::{Buffer, BundlePart, Context, Error, ErrorKind, Image, JitOptions, Pod, Result};

pub(super) struct Submodules {
    parts: Vec<Submodule>,
    /// The parts that have each kernel.
    homes: HashMap<String, Vec<usize>>,
    jit: JitOptions,
    /// How many more the file has, with no code for the device.
    pub without_code: usize,
}

struct Submodule {
    /// What a message calls it.
    label: String,
    /// Those that suit the device, the best first. There is at least one.
    images: Vec<Image>,
    loaded: OnceLock<Module>,
}

impl Submodules {
    /// # Safety
    /// The images' code is trusted, since safe calls load it later.
    pub unsafe fn new(
        suited: &[(BundlePart<'_>, Vec<&Image>)],
        without_code: usize,
        jit: &JitOptions,
    ) -> Self {
        let mut homes = HashMap::<_, Vec<_>>::new();
        for (index, (_, images)) in suited.iter().enumerate() {
            for kernel in images[0].kernels() {
                homes.entry(kernel.name().to_owned()).or_default().push(index);
            }
        }
        let parts = suited.iter().map(|(part, images)| Submodule {
            label: part.to_string(),
            images: images.iter().copied().cloned().collect(),
            loaded: OnceLock::new(),
        });
        Self { parts: parts.collect(), homes, jit: jit.clone(), without_code }
    }

    /// The image that each part will try first.
    pub fn best_images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().map(|part| &part.images[0])
    }

    /// The module of the one part that has the kernel with this symbol.
    pub fn with_kernel(&self, context: &Context, symbol: &str) -> Result<&Module> {
        let homes = self.homes.get(symbol).into_iter().flatten().map(|&index| &self.parts[index]);
        self.load(context, only(homes.collect(), "kernel", symbol)?)
    }

    /// The variable `name`, from the one part that has it.
    pub fn global<T: Pod>(&self, context: &Context, name: &str, symbol: &str) -> Result<Buffer<T>> {
        let (mut homes, mut first) = (Vec::new(), None);
        // Only the driver knows the variables, but a part that never spells the name has no such one.
        for part in self.parts.iter().filter(|part| part.images[0].mentions(symbol)) {
            match self.load(context, part)?.global(name) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => {
                    homes.push(part);
                    first.get_or_insert(outcome);
                }
            }
        }
        only(homes, "variable", name).and_then(|_| first.expect("a part has it"))
    }

    fn load<'a>(&self, context: &Context, part: &'a Submodule) -> Result<&'a Module> {
        if let Some(module) = part.loaded.get() {
            return Ok(module);
        }
        // Loading may wait for the device, so it is not done inside the cell. A racing thread's
        // spare module is unloaded again.
        let images: Vec<_> = part.images.iter().collect();
        // SAFETY: whoever made these parts vouched for the images.
        let module = unsafe { context.load_best(&images, &self.jit) };
        let module = module.map_err(|error| error.context(&part.label))?;
        Ok(part.loaded.get_or_init(|| module.clone()))
    }
}

/// The one part that has a kernel or a variable. Exact copies of it are no other choice.
fn only<'a>(homes: Vec<&'a Submodule>, what: &str, name: &str) -> Result<&'a Submodule> {
    let code = |part: &'a Submodule| part.images[0].as_bytes();
    let absent = |message| Error::new(ErrorKind::NotFound, message);
    match homes[..] {
        [] => Err(absent(format!("no part of the module has a {what} named `{name}`"))),
        [first, ref rest @ ..] if rest.iter().all(|&part| code(part) == code(first)) => Ok(first),
        _ => {
            let parts = listed(homes.iter().map(|part| &part.label));
            Err(absent(format!("several parts have a {what} named `{name}`: {parts}"))
                .with_advice(BundlePart::HOW_TO_CHOOSE))
        }
    }
}
