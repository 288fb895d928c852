//! The CUDA files that a program carries, their modules and their variables.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, Mutex, OnceLock};
use std::{ptr, slice};

use polygpu::{Buffer, Bundle, ErrorKind, JitOptions, Module};
use polygpu_compile::EmbeddedFile;
use rustc_hash::FxHashMap;

use crate::devices::{Device, once};
use crate::errors::{Code, Out, Outcome, call, offer, print_once};
use crate::memory::{Block, MEMORY, Origin, pointer};
use crate::{lock, read};

/// The address of a file's data, which starts with its length and lasts as long as the process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub(crate) struct File(usize);

/// The file and name of each variable, by the address of the host's variable that stands for it.
static VARIABLES: Mutex<BTreeMap<usize, (File, String)>> = Mutex::new(BTreeMap::new());
/// Each managed variable's file, the name of the device's pointer to it, and its address.
static MANAGED: Mutex<Vec<(File, String, u64)>> = Mutex::new(Vec::new());

impl File {
    pub fn contents(self) -> Outcome<Arc<EmbeddedFile<'static>>> {
        static READ: Mutex<BTreeMap<File, Arc<EmbeddedFile<'static>>>> =
            Mutex::new(BTreeMap::new());
        let mut all = lock(&READ);
        if let Some(known) = all.get(&self) {
            return Ok(known.clone());
        }
        let start = ptr::with_exposed_provenance::<u64>(self.0);
        // SAFETY: only the rewritten source makes a `File`, from the symbol that the build has defined.
        let bytes = unsafe { slice::from_raw_parts(start.add(1).cast(), *start as usize) };
        let contents = Arc::new(EmbeddedFile::from_bytes(bytes)?);
        Ok(all.entry(self).or_insert(contents).clone())
    }
}

/// The modules with all of a file's kernels that one device has loaded.
#[derive(Default)]
pub(crate) struct Modules(Mutex<FxHashMap<File, Arc<OnceLock<Option<Module>>>>>);

impl Modules {
    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

impl Device {
    /// A module that has the kernel `name`.
    pub fn module_with(&self, file: File, name: &str) -> Outcome<Module> {
        let alone = || Ok(self.context.compile_with("", &file.contents()?.options(Some(name)))?);
        self.whole_module(file)?.map_or_else(alone, Ok)
    }

    /// The file's one module, if it was built ahead of time or if its kernels share variables.
    fn whole_module(&self, file: File) -> Outcome<Option<Module>> {
        let slot = lock(&self.modules.0).entry(file).or_default().clone();
        let load = || {
            let contents = file.contents()?;
            let module = match self.load_stored(&contents)? {
                Some(module) => module,
                None if contents.shares_variables() => {
                    self.context.compile_with("", &contents.options(None))?
                }
                None => return Ok(None),
            };
            self.prepare_variables(file, &module).map(|()| Some(module))
        };
        once(&slot, load).cloned()
    }

    fn load_stored(&self, contents: &EmbeddedFile<'_>) -> Outcome<Option<Module>> {
        // Code that was built ahead of time is not instrumented.
        let Some(bytes) = contents.bundle().filter(|_| !self.context.is_checked()) else {
            return Ok(None);
        };
        // SAFETY: it is part of the program.
        match unsafe { self.context.load_bundle(&Bundle::from_bytes(bytes)?, &JitOptions::new()) } {
            Err(error) if error.kind() == ErrorKind::InvalidImage => Ok(None),
            loaded => Ok(Some(loaded?)),
        }
    }

    fn prepare_variables(&self, file: File, module: &Module) -> Outcome {
        let managed = lock(&MANAGED).clone();
        for (_, name, address) in managed.iter().filter(|it| it.0 == file) {
            let stream = self.context.stream()?;
            stream.upload_into(&[*address], &mut module.global(name)?)?;
            stream.synchronize()?;
        }
        Ok(())
    }

    fn variable(&self, file: File, name: &str) -> Outcome<Buffer<u8>> {
        let module = self.whole_module(file)?;
        Ok(module
            .ok_or_else(|| Code::INVALID_SYMBOL.because(format!("no kernel has `{name}`")))?
            .global(name)?)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polygpu_cudart_register_variable(
    file: File,
    shadow: usize,
    name: *const c_char,
) {
    // SAFETY: the rewritten source passes a literal.
    lock(&VARIABLES)
        .insert(shadow, (file, unsafe { CStr::from_ptr(name) }.to_string_lossy().into()));
}

/// Gives a managed variable its memory and first value. This runs before `main`, where no error can
/// be returned, so a failure ends the process.
#[unsafe(no_mangle)]
unsafe extern "C" fn polygpu_cudart_register_managed(
    file: File,
    initial: *const u8,
    bytes: usize,
    name: *const c_char,
) -> *mut c_void {
    let block = Device::current()
        .and_then(|it| Block::managed(&it.context, bytes, Origin::ManagedVariable));
    let block = block.unwrap_or_else(|failure| {
        print_once(&failure.error.context("a `__managed__` variable has no memory"));
        std::process::exit(1)
    });
    // SAFETY: the rewritten source passes a literal, and a variable of that size.
    unsafe {
        lock(&MANAGED).push((
            file,
            CStr::from_ptr(name).to_string_lossy().into(),
            block.view().device_ptr().address(),
        ));
        pointer(block.host).cast::<u8>().copy_from_nonoverlapping(initial, bytes);
    }
    block.enter()
}

/// Finds the current device's copy of the variable that the host has at `shadow`.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_symbol(
    address: Out<'_, *mut c_void>,
    size: Out<'_, usize>,
    shadow: usize,
) -> Code {
    call(|| {
        let known = lock(&VARIABLES).get(&shadow).cloned();
        let (start, bytes) = match known {
            Some((file, name)) => {
                let buffer = Device::current()?.variable(file, &name)?;
                let bytes = buffer.len();
                (Block::on_device(buffer, Origin::Variable).enter(), bytes)
            }
            None => match read(&MEMORY).block_at(shadow as u64) {
                Some((block, 0)) if block.origin == Origin::ManagedVariable => {
                    (pointer(block.host), block.view().len())
                }
                _ => {
                    return Err(Code::INVALID_SYMBOL
                        .because(format!("no variable of the device's is at {shadow:#x}")));
                }
            },
        };
        offer(address, start);
        offer(size, bytes);
        Ok(())
    })
}
