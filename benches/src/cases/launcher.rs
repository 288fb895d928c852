//! A CUDA file's own launchers on `polygpu-cudart`. `raw` is the same file from nvcc, on NVIDIA's
//! runtime in the same process.

use std::ffi::c_void;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context as _, Result, ensure};
use libloading::Library;
use polygpu::{Backend, Buffer, Stream};
use polygpu_cudart::{StreamHandle, address};

use crate::measure::{Race, Role, Row, time_then, time_to_completion};
use crate::rig::Rig;

type Pointer = *mut c_void;
type Launcher = unsafe extern "C" fn(Pointer, Pointer, Pointer, i32, Pointer) -> i32;

unsafe extern "C" {
    fn launch_add(a: Pointer, b: Pointer, c: Pointer, size: i32, stream: Pointer) -> i32;
    fn launch_norm(a: Pointer, b: Pointer, c: Pointer, size: i32, stream: Pointer) -> i32;
    fn launch_product(a: Pointer, b: Pointer, c: Pointer, size: i32, stream: Pointer) -> i32;
}

/// What one call costs the host, and a run of them until it has finished.
pub fn call(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let case = |rounds, count, includes_wait| Case {
        launcher: ("launch_add", launch_add),
        size: 16,
        rounds,
        count,
        includes_wait,
    };
    Ok(vec![
        case(101, 500, false).run(rig, name)?,
        case(101, 500, true).run(rig, &format!("{name}_finished"))?,
    ])
}

/// Kernels that are long beside their launch.
pub fn kernel(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let shrink = if rig.context.device().backend() == Backend::Host { 16 } else { 1 };
    let launchers: [(&str, Launcher, usize); 3] = [
        ("launch_add", launch_add, 8192),
        ("launch_norm", launch_norm, 8192),
        ("launch_product", launch_product, 2048),
    ];
    let row = |(symbol, launcher, size): (&'static str, Launcher, usize)| {
        let case = Case {
            launcher: (symbol, launcher),
            size: size / shrink,
            rounds: 21,
            count: 10,
            includes_wait: true,
        };
        case.run(rig, &symbol.replace("launch", name))
    };
    launchers.into_iter().map(row).collect()
}

#[derive(Clone, Copy)]
struct Case {
    launcher: (&'static str, Launcher),
    size: usize,
    rounds: usize,
    /// The calls in one sample.
    count: usize,
    includes_wait: bool,
}

impl Case {
    fn run(self, rig: &Rig, name: &str) -> Result<Row> {
        let stream = &rig.context.stream()?;
        // As a float and as a pair of halves, this is a small number.
        let arrays = [(); 4].map(|()| filled(stream, self.size * self.size, 0x3400_3800));
        let [a, b, ours, theirs] = arrays
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .try_into()
            .ok()
            .context("there are four")?;
        let (handle, size, mut race) =
            (StreamHandle::new(stream), self.size as i32, Race::default());
        stream.synchronize()?;
        let launch = || {
            // SAFETY: each launcher takes three arrays of that size.
            succeeded(handle.call(|raw| unsafe {
                self.launcher.1(address(&a), address(&b), address(&ours), size, raw)
            })?)
        };
        self.enter(&mut race, Role::Polygpu, launch, || Ok(stream.synchronize()?));
        let library = from_nvcc(rig)?;
        if let Some(library) = library {
            let [a, b, c] = [&a, &b, &theirs].map(|it| it.device_ptr().address() as Pointer);
            // SAFETY: these are the types in the source, and the runtime shares the primary context.
            unsafe {
                let launcher = *library.get::<Launcher>(self.launcher.0.as_bytes())?;
                let wait =
                    *library.get::<unsafe extern "C" fn(Pointer) -> i32>(b"wait_for_stream")?;
                let raw = library.get::<unsafe extern "C" fn() -> Pointer>(b"open_stream")?();
                self.enter(
                    &mut race,
                    Role::Raw,
                    move || succeeded(launcher(a, b, c, size, raw)),
                    move || succeeded(wait(raw)),
                );
            }
        }
        let row = race.run(name, self.rounds)?;
        ensure!(
            library.is_none() || stream.download(&ours)? == stream.download(&theirs)?,
            "nvcc's result is another"
        );
        Ok(row)
    }

    fn enter<'a>(
        self,
        race: &mut Race<'a>,
        role: Role,
        launch: impl Fn() -> Result<()> + 'a,
        wait: impl Fn() -> Result<()> + 'a,
    ) {
        race.add(role, move || match self.includes_wait {
            true => time_to_completion(self.count, &launch, &wait),
            false => time_then(self.count, &launch, &wait),
        });
    }
}

fn filled(stream: &Stream, len: usize, word: u32) -> Result<Buffer<u32>> {
    let mut buffer = stream.alloc(len)?;
    stream.fill(&mut buffer, word)?;
    Ok(buffer)
}

fn succeeded(status: i32) -> Result<()> {
    ensure!(status == 0, "CUDA error {status}");
    Ok(())
}

/// The file as nvcc builds it, on an NVIDIA card with the toolkit.
fn from_nvcc(rig: &Rig) -> Result<Option<&'static Library>> {
    static BUILT: OnceLock<Library> = OnceLock::new();
    let home = std::env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
    let (nvcc, device) = (home.join("bin/nvcc"), rig.context.device());
    if BUILT.get().is_some() || device.backend() != Backend::Cuda || !nvcc.is_file() {
        return Ok(BUILT.get());
    }
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("launcher.cu"), include_str!("launcher.cu"))?;
    let flags = [
        "-O3",
        "-std=c++17",
        "-shared",
        "-Xcompiler=-fPIC",
        "launcher.cu",
        "-o",
        "launcher.so",
        "-arch",
        device.architecture(),
    ];
    let output = Command::new(nvcc).args(flags).current_dir(&folder).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // SAFETY: it has just been built from our own source.
    let library = unsafe { Library::new(folder.path().join("launcher.so")) }?;
    Ok(Some(BUILT.get_or_init(|| library)))
}
