//! Other projects' kernels, unmodified. Each target must give the kernels, with the argument sizes,
//! that NVRTC gives with the toolkit's headers.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use polygpu::{CompileOptions, Image, SourceFile};
use xtask::package::CANDLE;

use super::{Build, listing};
use crate::check::{Check, Part};
use crate::vendor::{DFDX, TOOLKITS};

/// The files that candle compiles to PTX, each with its number of kernels. The slowest go first.
const CANDLE_FILES: [(&str, usize); 11] = [
    ("quantized", 142),
    ("binary", 96),
    ("unary", 123),
    ("affine", 10),
    ("cast", 58),
    ("conv", 66),
    ("fill", 24),
    ("indexing", 125),
    ("reduce", 71),
    ("sort", 14),
    ("ternary", 26),
];
const DFDX_FILES: usize = 49;
/// dfdx's files are split among this many checks, which can run at once.
const DFDX_SHARES: usize = 4;

pub fn checks() -> Vec<Check> {
    assert_eq!(CANDLE_FILES.iter().map(|(_, kernels)| kernels).sum::<usize>(), 755);
    let candle = CANDLE_FILES.map(|(name, count)| {
        same_kernels(format!("candle::{name}"), move |target, options| {
            let image = compile(&CANDLE.path(&format!("src/{name}.cu")), target, options)?;
            ensure!(image.kernels().len() == count, "it has {} kernels", image.kernels().len());
            Ok(kernels(&image))
        })
    });
    let dfdx = (0..DFDX_SHARES).map(|share| {
        same_kernels(format!("dfdx::{share}"), move |target, options| {
            let options = options.clone().include_dir(DFDX.path("src/tensor_ops/utilities"));
            let files = dfdx_files()?.into_iter().skip(share).step_by(DFDX_SHARES);
            files.map(|file| Ok(kernels(&compile(&file, target, &options)?))).collect()
        })
    });
    candle.into_iter().chain(dfdx).collect()
}

fn dfdx_files() -> Result<Vec<PathBuf>> {
    let folder = glob::Pattern::escape(&DFDX.path("src/tensor_ops").to_string_lossy());
    let files = glob::glob(&format!("{folder}/**/*.cu"))?.collect::<Result<Vec<_>, _>>()?;
    ensure!(files.len() == DFDX_FILES, "dfdx has {} files", files.len());
    Ok(files)
}

fn compile(path: &Path, target: &str, options: &CompileOptions) -> Result<Image> {
    let file = SourceFile::read(path)?;
    let image = Image::compile(file.text(), &target.parse()?, &file.options(options))?;
    ensure!(!image.kernels().is_empty(), "{} has no kernel", path.display());
    Ok(image)
}

fn kernels(image: &Image) -> String {
    listing(image.kernels().iter().map(|kernel| (kernel.name(), kernel.argument_sizes()))) + "\n"
}

/// `list` takes a target and options, and gives the kernels.
fn same_kernels(
    name: String,
    list: impl Fn(&str, &CompileOptions) -> Result<String> + Copy + Send + 'static,
) -> Check {
    let toolkit = &TOOLKITS[1];
    let nvidia = |target| Build { compiler: toolkit.nvrtc, target };
    // PTX has the same kernels as machine code, and takes a fraction of the time.
    let reference = nvidia("compute_90").part(move |build| {
        list(
            build.target,
            &toolkit.folders().fold(CompileOptions::new(), CompileOptions::include_dir),
        )
    });
    let gpus = [nvidia("sm_90"), Build::amd("gfx942"), Build::amd("gfx1100")];
    let gpus =
        gpus.map(|build| build.part(move |build| list(build.target, &CompileOptions::new())));
    let host = Part::new("host".into(), move || list("host", &CompileOptions::new()));
    Check::agreeing(format!("projects::{name}"), [reference].into_iter().chain(gpus).chain([host]))
}
