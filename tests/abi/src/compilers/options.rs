//! The options, with the real compilers. A kernel's argument sizes show what they saw.

use std::fs;

use anyhow::{Context, Result, ensure};
use polygpu::{Backend, CompileOptions, ErrorKind, SourceFile, Unit};

use super::Build;

type Assertion = fn(Build) -> Result<()>;

pub const CHECKS: [(&str, Assertion); 7] = [
    ("a_unit_may_use_what_it_does_not_define", compiles_a_unit),
    ("headers_come_from_memory_and_then_from_folders", finds_headers),
    ("the_working_directory_has_no_headers", ignores_the_working_directory),
    ("files_compile_as_windows_saves_them", reads_saved_files),
    ("templates_are_instantiated", instantiates),
    ("fast_maths_and_line_info_change_the_code", changes_the_code),
    ("a_flag_reaches_only_its_own_compiler", passes_flags),
];

const SIZED: &str = "#include \"value.h\"\nstruct Sized { char bytes[VALUE]; };\n\
                     extern \"C\" __global__ void k(Sized) {}\n";

/// What `VALUE` is in `text`, which ends in [`SIZED`].
fn value(build: Build, text: &str, options: &CompileOptions) -> Result<usize> {
    let image = build.compile_with(text, options)?;
    Ok(image.kernels().first().context("it has no kernel")?.argument_sizes()[0])
}

fn finds_headers(build: Build) -> Result<()> {
    let (first, second) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::write(first.path().join("value.h"), "#error the header in memory comes first\n")?;
    fs::write(first.path().join("tens.h"), "#define TENS 20\n")?;
    fs::write(second.path().join("tens.h"), "#error the first folder comes first\n")?;
    fs::write(second.path().join("ones.h"), "#define ONES 3\n")?;
    let header = "#include \"more/hundreds.h\"\n#include <tens.h>\n#include \"ones.h\"\n\
                  #include \"empty.h\"\n#define VALUE (HUNDREDS + TENS + ONES)";
    let options = (CompileOptions::new().include_dir(first.path()).include_dir(second.path()))
        .header("value.h", header)
        .header("empty.h", "")
        .header("more/hundreds.h", "\u{feff}#define HUNDREDS \\\r\n100\r\n");
    ensure!(value(build, SIZED, &options)? == 123);
    Ok(())
}

fn ignores_the_working_directory(build: Build) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("value.h"), "#define VALUE 1\n")?;
    std::env::set_current_dir(&folder)?;
    let error = build.refusal(SIZED, ErrorKind::Compile)?.to_string();
    ensure!(error.contains("value.h"), "it does not name the header: {error}");
    ensure!(value(build, SIZED, &CompileOptions::new().include_dir(""))? == 1);
    Ok(())
}

fn reads_saved_files(build: Build) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("mes noyaux à l'été ").tempdir()?;
    let path = |name| folder.path().join(name);
    let utf_16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    fs::write(path("größe 1.cu"), utf_16(&format!("\u{feff}// µm\r\n{SIZED}")))?;
    fs::write(path("value.h"), "\u{feff}#pragma once\r\n#include \"sub/wide.h\" // µm\r\n")?;
    fs::create_dir(path("sub"))?;
    fs::write(path("sub/wide.h"), utf_16("\u{feff}#include \"../old.h\"\r\n"))?;
    fs::write(path("old.h"), b"/* Gr\xf6\xdfe */ // \xe9\r\n#define VALUE \\\r\n42\r\n")?;
    let file = SourceFile::read(path("größe 1.cu"))?;
    let options = file.options(&CompileOptions::new().line_info(true));
    ensure!(value(build, file.text(), &options)? == 42);
    Ok(())
}

fn instantiates(build: Build) -> Result<()> {
    let text = "template <class T, int N> __global__ void size(T) {}\n\
                namespace ops { __global__ void nested(int*) {} }";
    let options = (["size<float, 3>", "size<char,5>", "ops::nested"].into_iter())
        .fold(CompileOptions::new(), CompileOptions::instantiate);
    let image = build.compile_with(text, &options)?;
    let names: Vec<_> = image.kernels().iter().map(|kernel| kernel.name()).collect();
    ensure!(names == ["_Z4sizeIcLi5EEvT_", "_Z4sizeIfLi3EEvT_", "_ZN3ops6nestedEPi"], "{names:?}");
    let absent = build.compile_with(text, &options.instantiate("absent<float>"));
    let error = absent.err().context("it compiled")?;
    ensure!(error.kind() == ErrorKind::Compile && error.to_string().contains("absent"), "{error}");
    Ok(())
}

fn changes_the_code(build: Build) -> Result<()> {
    let text = "__global__ void k(float* x) { x[0] = sqrtf(x[0]) / x[1]; x[2] = isnan(x[2]); }";
    let code = |options| build.compile_with(text, &options).map(|image| image.as_bytes().to_vec());
    let has_lines = |code: &[u8]| code.windows(11).any(|name| name == b".debug_line");
    let plain = code(CompileOptions::new())?;
    ensure!(code(CompileOptions::new().fast_math(true))?.len() < plain.len(), "it is no shorter");
    ensure!(has_lines(&code(CompileOptions::new().line_info(true))?) && !has_lines(&plain));
    Ok(())
}

fn passes_flags(build: Build) -> Result<()> {
    let (own, other) = if build.is_amd() {
        (Backend::Rocm, Backend::Cuda)
    } else {
        (Backend::Cuda, Backend::Rocm)
    };
    let options = CompileOptions::new().header("value.h", "").flag(other, "--no-such-flag");
    ensure!(value(build, SIZED, &options.clone().flag(own, "-DVALUE=9"))? == 9);
    let refused = build.compile_with(SIZED, &options.flag(own, "--no-such-flag"));
    let error = refused.err().context("it compiled")?.to_string();
    ensure!(error.contains("no-such-flag"), "it does not name the flag: {error}");
    Ok(())
}

fn compiles_a_unit(build: Build) -> Result<()> {
    let text = "extern __device__ int f(); __global__ void k(int* out) { *out = f(); }";
    let unit = Unit::compile(text, &build.target.parse()?, &CompileOptions::new())?;
    let bytes = unit.as_bytes();
    ensure!(
        Unit::from_bytes(bytes)?.backend()
            == if build.is_amd() { Backend::Rocm } else { Backend::Cuda }
    );
    ensure!(Unit::from_bytes(&bytes[..bytes.len() - 16]).is_err(), "a cut unit was taken");
    Ok(())
}
