//! From source text to a loaded module.

use std::path::Path;

use polygpu_compile::Compiler;

use crate::alloc::{Demand, Owners};
use crate::{CompileOptions, Context, Error, JitOptions, Module, Result, SourceFile, Unit};

impl Context {
    /// Compiles CUDA C++ to the device's own code, and loads it. The result is kept in the
    /// [`DiskCache`](crate::DiskCache), so a later process does not even load the compiler.
    ///
    /// A small prelude goes in front, so that one source serves every backend. An error carries
    /// the compiler's [log](crate::Error::log), with the line numbers of `source`.
    pub fn compile(&self, source: &str) -> Result<Module> {
        self.compile_with(source, &CompileOptions::new())
    }

    /// [`compile`](Self::compile), with options.
    ///
    /// ```
    /// use polygpu::{CompileOptions, Context, InOut};
    ///
    /// let source = r#"
    /// #include "factor.h"
    /// template <class T> __global__ void scale(T* x) { x[threadIdx.x] *= FACTOR + EXTRA; }"#;
    /// let options = CompileOptions::new()
    ///     .header("factor.h", "#define FACTOR 2")
    ///     .define("EXTRA", 1)
    ///     .instantiate("scale<float>");
    /// let module = Context::gpu_or_host()?.compile_with(source, &options)?;
    /// let scale = module.kernel::<(InOut<f32>,)>("scale<float>")?;
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn compile_with(&self, source: &str, options: &CompileOptions) -> Result<Module> {
        let image = self.compiler()?.compile(source, &self.device().target(), options)?;
        // SAFETY: the image is the compiler's own output, and loading it runs none of its code.
        unsafe { Module::load_image(self, &image, &JitOptions::new(), "") }
    }

    /// [`compile_with`](Self::compile_with) for the [`SourceFile`] at `path`.
    pub fn compile_file(&self, path: impl AsRef<Path>, options: &CompileOptions) -> Result<Module> {
        let file = SourceFile::read(path)?;
        self.compile_with(file.text(), &file.options(options))
    }

    /// [`compile_with`](Self::compile_with), but to a [`Unit`] for this device's linker.
    pub fn compile_unit(&self, source: &str, options: &CompileOptions) -> Result<Unit> {
        self.compiler()?.compile_unit(source, &self.device().target(), options)
    }

    /// Links `units`, and loads the result. A symbol that none defines is
    /// [`ErrorKind::Compile`](crate::ErrorKind::Compile).
    ///
    /// On NVIDIA the driver links, with `jit`, or nvJitLink if the units are too new for it. The other backends need their compiler.
    ///
    /// ```
    /// use polygpu::{CompileOptions, Context, InOut, JitOptions};
    ///
    /// let (context, options) = (Context::gpu_or_host()?, CompileOptions::new());
    /// let library = context.compile_unit("__device__ int answer() { return 42; }", &options)?;
    /// let user = "extern __device__ int answer(); __global__ void get(int* out) { *out = answer(); }";
    /// let units = [context.compile_unit(user, &options)?, library];
    /// // SAFETY: the units have just been compiled.
    /// let module = unsafe { context.link(&units, &JitOptions::new())? };
    /// let get = module.kernel::<(InOut<i32>,)>("get")?;
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    ///
    /// # Safety
    /// The units are a trusted compiler's output, as for [`load`](Self::load).
    pub unsafe fn link(&self, units: &[Unit], jit: &JitOptions) -> Result<Module> {
        jit.validate()?;
        if units.is_empty() {
            return Err(Error::invalid("linking needs at least one unit"));
        }
        let (compiler, target) = (self.compiler()?, self.device().target());
        units.iter().try_for_each(|unit| unit.require(&target))?;
        let image = self.allocator().with_memory(Demand::Unknown, Owners::Drop, || {
            // SAFETY: the caller trusts the units, and each is checked and of this backend.
            self.native().call(|driver| unsafe { driver.link(compiler, &target, units, jit) })
        })?;
        // SAFETY: as above.
        unsafe { Module::load_image(self, &image, &JitOptions::new(), "") }
    }

    fn compiler(&self) -> Result<&Compiler> {
        self.native().check()?;
        Ok(self.device().runtime().driver().compiler())
    }
}
