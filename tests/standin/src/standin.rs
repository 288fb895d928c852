//! A test's hold on an installed stand-in.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, ensure};

use crate::model::State;
use crate::scenario::{self, set_variable};
use crate::{Launched, Product, Spec, shim};

/// One library file, and the state behind it.
pub struct Standin {
    spec: Spec,
    path: PathBuf,
    state: Mutex<State>,
    hook: Mutex<Option<Hook>>,
}

/// Part of a symbol, and what to do before its next call.
type Hook = (&'static str, Box<dyn FnOnce() + Send>);

static INSTALLED: Mutex<Vec<&'static Standin>> = Mutex::new(Vec::new());

/// A driver and the compiler of the same release.
#[allow(missing_docs)]
#[derive(Clone, Copy)]
pub struct Installation {
    pub driver: &'static Standin,
    pub compiler: &'static Standin,
}

impl Spec {
    /// Puts the library into `folder` of the sandbox, under its soname.
    pub fn install(self, folder: &str) -> Result<&'static Standin> {
        self.install_as(folder, &self.soname())
    }

    /// Puts the library into `folder` of the sandbox, as `name`.
    pub fn install_as(self, folder: &str, name: &str) -> Result<&'static Standin> {
        let path = scenario::folder(folder)?.join(name);
        fs::copy(shim::build(&self)?, &path)?;
        let state = Mutex::new(State::new(self, path.clone()));
        let standin =
            Box::leak(Box::new(Standin { spec: self, path, state, hook: Mutex::default() }));
        INSTALLED.lock().unwrap().push(standin);
        Ok(standin)
    }

    /// Puts this driver and its compiler's libraries into `folder`.
    pub fn install_with_compiler(self, folder: &str) -> Result<Installation> {
        let tool = |product| Self { product, ..self }.install(folder);
        if self.is_hip() {
            tool(Product::Comgr)?;
        }
        let compiler = tool(self.by_vendor(Product::Nvrtc, Product::Hiprtc))?;
        Ok(Installation { driver: self.install(folder)?, compiler })
    }

    /// Installs this driver and its compiler, and makes the environment name them and their
    /// backend, so that nothing else on the machine is looked at.
    pub fn force(self) -> Result<Installation> {
        let installed = self.install_with_compiler("forced")?;
        if self.is_hip() {
            // As the development package does.
            symlink(self.soname(), installed.driver.path.with_file_name("libamdhip64.so"))?;
        }
        set_variable("POLYGPU_BACKEND", self.by_vendor("cuda", "rocm"));
        set_variable(self.by_vendor("POLYGPU_CUDA_LIB", "POLYGPU_HIP_LIB"), &installed.driver.path);
        let compiler = self.by_vendor("POLYGPU_NVRTC_LIB", "POLYGPU_HIPRTC_LIB");
        set_variable(compiler, &installed.compiler.path);
        Ok(installed)
    }

    /// Installs this BLAS or library of collectives, and makes the environment name it.
    pub fn force_library(self) -> Result<&'static Standin> {
        let library = self.install("libraries")?;
        set_variable(&format!("POLYGPU_{:?}_LIB", self.product).to_uppercase(), &library.path);
        Ok(library)
    }
}

impl Standin {
    pub(crate) fn all() -> Vec<&'static Self> {
        INSTALLED.lock().unwrap().clone()
    }

    /// The first driver that was installed.
    pub fn driver() -> &'static Self {
        Self::all()
            .into_iter()
            .find(|standin| standin.spec().is_driver())
            .expect("it was installed")
    }

    pub(crate) fn at(file: &Path) -> &'static Self {
        let file = std::path::absolute(file).unwrap();
        Self::all().into_iter().find(|standin| standin.path == file).expect("it was installed")
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What it pretends to be.
    pub fn spec(&self) -> Spec {
        self.spec
    }

    /// Whether the process has it open.
    pub fn is_mapped(&self) -> bool {
        fs::read_to_string("/proc/self/maps").unwrap().contains(&*self.path.to_string_lossy())
    }

    /// The symbols called so far, in order.
    pub fn calls(&self) -> Vec<String> {
        self.state().calls.clone()
    }

    /// The symbols that `action` calls.
    pub fn calls_during<T>(&self, action: impl FnOnce() -> T) -> (T, Vec<String>) {
        let before = self.state().calls.len();
        (action(), self.calls().split_off(before))
    }

    /// The launches that streams have run so far, in order, with those of replays.
    pub fn launched(&self) -> Vec<Launched> {
        self.state().launched.clone()
    }

    /// How many launches streams have been given so far, with those of replays.
    pub fn launches_taken(&self) -> usize {
        self.state().launches_taken
    }

    /// Makes the call with this index in [`calls`](Self::calls) return `status`.
    /// A call that gives an object back still does so; an unmap, an address free and any
    /// other call have no effect.
    pub fn fail_call(&self, index: usize, status: i32) {
        self.state().failure = Some((index, status));
    }

    /// Makes every call of `symbols` return `status` and do nothing, until this is called again.
    pub fn fail_every(&self, symbols: &[&'static str], status: i32) {
        self.state().refused = (symbols.into(), status);
    }

    /// Runs `action` just before the next call whose symbol has `part` in it, as another thread might.
    pub fn before_next(&self, part: &'static str, action: impl FnOnce() + Send + 'static) {
        *self.hook.lock().unwrap() = Some((part, Box::new(action)));
    }

    pub(crate) fn run_hook(&self, symbol: &str) {
        let hook = self.hook.lock().unwrap().take_if(|(part, _)| symbol.contains(*part));
        hook.into_iter().for_each(|(_, action)| action());
    }

    /// Makes replays run their independent nodes in an order that `seed` shuffles.
    pub fn shuffle_replays(&self, seed: u64) {
        self.state().replay_seed = Some(seed);
    }

    /// Whether something else takes each range of addresses as soon as it is freed.
    pub fn take_freed_addresses(&self, take: bool) {
        self.state().freed_addresses_are_taken = take;
    }

    /// From now on, the IPC handles made so far count as another process's.
    pub fn become_another_process(&self) {
        self.state().sharing.process += 1;
    }

    /// The kind of each object that has been created and not given back.
    pub fn live_objects(&self) -> Vec<&'static str> {
        self.state().live_objects()
    }

    /// What `hipGetLastError` would report, on each thread that has an error.
    pub fn unread_errors(&self) -> Vec<i32> {
        self.state().unread()
    }

    /// The violations that `action` commits, which then do not end the scenario.
    pub fn violations_during(&self, action: impl FnOnce()) -> Vec<String> {
        self.state().tolerated = Some(Vec::new());
        action();
        self.state().tolerated.take().unwrap_or_default()
    }

    /// Fails if an object is live, or a thread has a HIP error that it has not read.
    /// After a fault HIP takes nothing back and clears nothing, so then it passes.
    pub fn audit(&self) -> Result<()> {
        if self.state().sticky_fault.is_some() {
            return Ok(());
        }
        let (spec, leaked, unread) = (self.spec(), self.live_objects(), self.unread_errors());
        ensure!(leaked.is_empty(), "{spec}: leaked {leaked:?}");
        ensure!(unread.is_empty(), "{spec}: left {unread:?} for hipGetLastError");
        Ok(())
    }
}
