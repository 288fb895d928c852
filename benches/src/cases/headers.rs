//! Kernels built with the built-in headers, beside the same source built with the CUDA toolkit's.

use std::path::PathBuf;

use anyhow::Result;
use polygpu::{Backend, CompileOptions, In, InOut, Launch};

use crate::measure::{Race, Role, Row, time};
use crate::rig::Rig;

const SOURCE: &str = include_str!("float16.cu");

/// `raw` is the toolkit's headers.
pub fn float16(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let home = std::env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
    let (folder, built_in) = (home.join("include"), CompileOptions::new());
    if rig.context.device().backend() != Backend::Cuda || !folder.join("cuda_fp16.h").is_file() {
        println!("{name}: skipped, since it needs an NVIDIA card and the CUDA toolkit");
        return Ok(Vec::new());
    }
    let toolkit = built_in.clone().include_dir(folder);
    let modules = [
        (Role::Polygpu, rig.context.compile_with(SOURCE, &built_in)?),
        (Role::Raw, rig.context.compile_with(SOURCE, &toolkit)?),
    ];
    let stream = &rig.context.stream()?;
    // One round over 1 GiB is bound by memory, and many over a little by arithmetic.
    let shapes = [("", 1 << 22, 256), ("_stream", 1 << 27, 1)];
    // Pairs of 0.5 and 0.25, in each format.
    let formats = [("half2", 0x3400_3800u32), ("bf16", 0x3e80_3f00)];
    let mut rows = Vec::new();
    for ((format, pair), (shape, len, rounds)) in
        formats.into_iter().flat_map(|it| shapes.map(|shape| (it, shape)))
    {
        let (mut x, mut race) = (stream.alloc::<u32>(len)?, Race::default());
        stream.fill(&mut x, pair)?;
        for (role, module) in &modules {
            let kernel =
                module.kernel::<(In<u32>, InOut<u32>, i32)>(&format!("{format}_kernel"))?;
            let (x, mut y) = (&x, stream.alloc::<u32>(len)?);
            race.add(*role, move || {
                stream.fill(&mut y, pair)?;
                stream.synchronize()?;
                time(1, || {
                    // SAFETY: there is one thread for each element of both buffers.
                    unsafe { stream.launch(&kernel, Launch::linear(len), (x, &mut y, rounds))? };
                    Ok(stream.synchronize()?)
                })
            });
        }
        rows.push(race.run(&format!("{name}_{format}{shape}"), 51)?);
    }
    Ok(rows)
}
