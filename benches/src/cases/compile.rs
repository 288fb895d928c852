//! From source to a launchable kernel, in a new process whose context is ready.

use anyhow::Result;
use cudarc::driver::CudaContext;
use polygpu::{CompileOptions, Context};

use crate::measure::{Race, Role, Row, in_child, time, time_as_child};
use crate::rig::{Binary, Rig, SOURCE};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Contender {
    Polygpu,
    Cudarc,
}

/// The round that warms up fills polygpu's cache, and the driver's for cudarc's PTX.
pub fn warm(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let folder = tempfile::tempdir()?;
    let (cache, mut race) = (&folder.path().join("cache"), Race::default());
    let sample = |who| {
        move || {
            in_child(|child| {
                child
                    .args(["--compile", who])
                    .env("POLYGPU_CACHE_DIR", cache)
                    .env_remove("POLYGPU_CACHE_BYTES")
            })
        }
    };
    race.add(Role::Polygpu, sample("polygpu"));
    if rig.peers.is_some() {
        race.add(Role::Cudarc, sample("cudarc"));
    }
    Ok(vec![race.run(name, 5)?])
}

/// A kernel that includes nothing, and then `<cuda_fp16.h>`, with the compiler loaded and no cache.
pub fn cold(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let measure = |(include, suffix)| {
        let (source, options) =
            ([include, SOURCE].concat(), CompileOptions::new().disk_cache(false));
        let mut race = Race::default();
        race.add(Role::Polygpu, || {
            time(1, || Ok(rig.context.compile_with(&source, &options).map(drop)?))
        });
        race.run(&format!("{name}{suffix}"), 11)
    };
    [("", ""), ("#include <cuda_fp16.h>\n", "_half")].into_iter().map(measure).collect()
}

/// The child's side. What it makes is kept, so that unloading is not timed.
pub fn sample(contender: Contender) -> Result<()> {
    match contender {
        Contender::Polygpu => {
            let (context, mut kept) = (Context::gpu_or_host()?, Vec::<Binary>::new());
            time_as_child(|| Ok(context.compile(SOURCE)?.kernel("add").map(|it| kept.push(it))?))
        }
        Contender::Cudarc => {
            let (context, mut kept) = (CudaContext::new(0)?, Vec::new());
            time_as_child(|| {
                let module = context.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?;
                Ok(module.load_function("add").map(|it| kept.push(it))?)
            })
        }
    }
}
