//! Our readers on what the real compilers make, and on libraries that the vendors ship.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol};
use polygpu::{Bundle, Image, ImageFormat};
use xtask::package::{Package, Source};
use xtask::shell;

use crate::check::Check;

// Each package serves one check, which fetches it.
const NVCC: Package = Package {
    folder: "nvcc-13.0",
    source: Source::Tools(&[
        "nvidia-cuda-nvcc==13.0.88",
        "nvidia-cuda-crt==13.0.88",
        "nvidia-nvvm==13.0.88",
        "nvidia-cuda-runtime==13.0.96",
        "nvidia-cuda-cccl==13.0.85",
    ]),
};
/// hipcc is a wrapper round this, and neither PyPI nor conda-forge has it.
const CLANG: Package = Package {
    folder: "clang-hip-21",
    source: Source::Conda {
        specs: &["clangxx=21.1.8", "clang-tools=21.1.8", "lld=21.1.8"],
        dependencies: true,
    },
};
const NVJPEG: Package = Package {
    folder: "nvjpeg",
    source: Source::Tools(&["nvidia-nvjpeg==13.3.2.43", "nvidia-cuda-cuobjdump==13.5.76"]),
};
/// AMD's hand-written kernels, whose notes name no target.
const AITER: Package = Package {
    folder: "aiter",
    source: Source::Wheel { requirement: "amd-aiter==0.1.7.post2.dev18", files: &["*.co"] },
};

/// It ships the same kernels from five releases of hipcc.
const BITSANDBYTES: Package = Package {
    folder: "bitsandbytes",
    source: Source::Wheel { requirement: "bitsandbytes==0.49.0", files: &["*_rocm*.so"] },
};

pub fn checks() -> Vec<Check> {
    let check = |name: &str, body: fn() -> Result<()>| Check::new(format!("files::{name}"), body);
    vec![
        check("every_kind_of_file_from_nvcc_lists_its_kernels", from_nvcc),
        check("every_kind_of_file_from_clangs_hip_lists_its_kernels", from_clang),
        check("nvjpeg_has_the_cubins_and_kernels_that_cuobjdump_finds", nvjpeg),
        check("aiters_code_objects_have_the_kernels_of_their_symbols", aiter),
        check("libraries_from_hipcc_have_the_kernels_of_their_symbols", bitsandbytes),
    ]
}

/// A scratch folder with the sources of `tests/images`, and a compiler's folder first on the path.
struct Workshop {
    folder: tempfile::TempDir,
    tools: PathBuf,
}

impl Workshop {
    fn new(package: &Package, tools: &str) -> Result<Self> {
        package.fetch()?;
        let folder = tempfile::tempdir()?;
        for name in ["kernels.cu", "second.cu", "plain_hip.h"] {
            fs::copy(shell::root().join("tests/images").join(name), folder.path().join(name))?;
        }
        Ok(Self { folder, tools: package.path(tools) })
    }

    /// Runs each line of `script`, whose words are separated by spaces.
    fn run(&self, script: &str) -> Result<()> {
        let path = env::var_os("PATH").unwrap_or_default();
        let path =
            env::join_paths([self.tools.clone()].into_iter().chain(env::split_paths(&path)))?;
        for mut words in script.lines().map(str::split_whitespace) {
            let mut command = Command::new(words.next().context("a line is empty")?);
            shell::output(command.args(words).current_dir(&self.folder).env("PATH", &path))?;
        }
        Ok(())
    }

    /// `file` has a part for each of `kernels`, with that kernel for each of `targets`.
    fn expect(&self, file: &str, targets: &[&str], kernels: &[&str]) -> Result<Bundle> {
        let bundle = Bundle::open(self.folder.path().join(file))?;
        let parts: Vec<_> = bundle.parts().filter(|part| !part.images().is_empty()).collect();
        ensure!(parts.len() == kernels.len(), "{file} has {parts:?}");
        for (part, &kernel) in parts.iter().zip(kernels) {
            let with_it = part.images().iter().filter(|image| names(image).contains(kernel));
            let found: BTreeSet<_> = with_it.map(|image| image.target().to_string()).collect();
            let wanted: BTreeSet<_> = targets.iter().map(|&name| name.to_owned()).collect();
            ensure!(found == wanted, "{file} has `{kernel}` for {found:?}");
        }
        Ok(bundle)
    }
}

fn names(image: &Image) -> BTreeSet<&str> {
    image.kernels().iter().map(|kernel| kernel.name()).collect()
}

const BOTH: &[&str] = &["saxpy", "negate"];
const COMBINE: &str = "ar rcs both.a kernels.o second.o
                       c++ -shared -s kernels.o second.o -o both.so
                       c++ -r kernels.o second.o -o both.o";

fn from_nvcc() -> Result<()> {
    let shop = Workshop::new(&NVCC, "nvidia/cu13/bin")?;
    let nvcc = "nvcc -Xcompiler -fPIC -gencode arch=compute_90,code=[sm_90,compute_90] \
                -gencode arch=compute_100f,code=sm_100f";
    let targets = &["sm_90", "compute_90", "sm_100f"];
    for options in ["-no-compress", "-G -compress-mode=speed", "-rdc=true -compress-mode=size"] {
        shop.run(&format!("{nvcc} {options} -c kernels.cu second.cu\n{COMBINE}"))?;
        shop.expect("second.o", targets, &["negate"])?;
        for file in ["both.a", "both.so", "both.o"] {
            shop.expect(file, targets, BOTH).with_context(|| format!("with {options}"))?;
        }
    }
    // Those objects are relocatable, and a library of them has its code both before and after linking.
    shop.run(&format!(
        "{nvcc} -cudadevrt none -dlink kernels.o second.o -o linked.o
         c++ -shared kernels.o second.o linked.o -o linked.so"
    ))?;
    let linked = shop.expect("linked.so", &["sm_90", "sm_100f"], &["negate"])?;
    ensure!(
        names(&linked.part(0).context("it has no part")?.images()[0]).contains("saxpy")
            && linked.skipped().len() == 1
    );
    Ok(())
}

fn from_clang() -> Result<()> {
    let shop = Workshop::new(&CLANG, "bin")?;
    let clang = "clang++ -x hip -nogpuinc -nogpulib -include plain_hip.h -O2 -fPIC -c \
                 --offload-arch=gfx90a:xnack- --offload-arch=gfx1201 kernels.cu second.cu";
    for options in [
        "-mcode-object-version=4",
        "-mcode-object-version=5 --offload-compress",
        "-mcode-object-version=6 --offload-new-driver",
    ] {
        shop.run(&format!("{clang} {options}\n{COMBINE}"))?;
        for file in ["both.a", "both.so", "both.o"] {
            let found = shop.expect(file, &["gfx90a:xnack-", "gfx1201"], BOTH);
            found.with_context(|| format!("with {options}"))?;
        }
    }
    shop.run(&format!("{clang} -fgpu-rdc"))?;
    let bitcode = shop.expect("second.o", &[], &[])?;
    ensure!(
        bitcode.skipped().filter(|(_, why)| why.contains("linker")).count() == 2,
        "{bitcode:?}"
    );
    Ok(())
}

fn nvjpeg() -> Result<()> {
    NVJPEG.fetch()?;
    let library = NVJPEG.path("nvidia/cu13/lib/libnvjpeg.so.13");
    let dump = |option| {
        let cuobjdump = NVJPEG.path("nvidia/cu13/bin/cuobjdump");
        shell::output(Command::new(cuobjdump).arg(option).arg(&library))
    };
    let bundle = Bundle::open(&library)?;
    let cubins = || {
        bundle
            .parts()
            .flat_map(|part| part.images())
            .filter(|image| image.format() == ImageFormat::Cubin)
    };

    // Lines such as `ELF file 1: libnvjpeg.so.1.sm_75.cubin`.
    let listing = dump("--list-elf")?;
    let theirs: Vec<_> = listing.lines().filter_map(|line| line.rsplit('.').nth(1)).collect();
    let ours: Vec<_> = cubins().map(|image| image.target().to_string()).collect();
    ensure!(bundle.parts().len() > 1 && ours == theirs, "we find {ours:?}, not {theirs:?}");

    let usage = dump("--dump-resource-usage")?;
    let functions = usage.lines().filter_map(|line| line.trim().strip_prefix("Function "));
    let mut theirs: Vec<_> = functions.map(|name| name.trim_end_matches(':')).collect();
    let mut ours: Vec<_> = cubins().flat_map(names).collect();
    theirs.sort();
    ours.sort();
    ensure!(ours == theirs, "we find {} kernels, and cuobjdump {}", ours.len(), theirs.len());
    Ok(())
}

fn aiter() -> Result<()> {
    AITER.fetch()?;
    let files = glob::glob(&AITER.path("**/*.co").to_string_lossy())?;
    let files = files.collect::<Result<Vec<_>, _>>()?;
    ensure!(files.len() == 2501, "the package has {} code objects", files.len());
    files.iter().try_for_each(|file| code_object(file).with_context(|| file.display().to_string()))
}

fn code_object(file: &Path) -> Result<()> {
    let image = Image::from_bytes(&fs::read(file)?)?;
    ensure!(["gfx942", "gfx950"].contains(&&*image.target().to_string()), "{image:?}");
    expect_described(&image)
}

fn bitsandbytes() -> Result<()> {
    BITSANDBYTES.fetch()?;
    for (rocm, targets) in [(62, 4), (63, 4), (64, 8), (70, 9), (71, 9)] {
        let file = BITSANDBYTES.path(&format!("bitsandbytes/libbitsandbytes_rocm{rocm}.so"));
        let bundle = Bundle::open(file)?;
        let found = (bundle.parts().flat_map(|part| part.images()).count(), bundle.skipped().len());
        ensure!(found == (targets, 0), "for ROCm {rocm}, {found:?} were read and skipped");
        bundle.parts().flat_map(|part| part.images()).try_for_each(expect_described)?;
    }
    Ok(())
}

/// Its kernels are those that have a descriptor among its symbols.
fn expect_described(image: &Image) -> Result<()> {
    let elf = object::File::parse(image.as_bytes())?;
    let symbols = elf.dynamic_symbols().filter_map(|it| it.name().ok()?.strip_suffix(".kd"));
    let described: BTreeSet<_> = symbols.collect();
    ensure!(!described.is_empty() && names(image) == described, "{image:?} is not {described:?}");
    Ok(())
}
