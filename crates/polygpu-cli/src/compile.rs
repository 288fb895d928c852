//! `polygpu compile`: source to a bundle.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use polygpu::{Backend, Bundle, CompileOptions, Dialect, SourceFile, Target};

#[derive(clap::Args)]
pub struct Options {
    /// A file of CUDA C++
    source: PathBuf,
    /// What to compile for, such as sm_90,compute_80,gfx942,host
    #[arg(short, long, required = true, value_delimiter = ',')]
    target: Vec<Target>,
    /// The bundle to write. A failure leaves an earlier file as it was
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// cuda for warps of 32 lanes everywhere, or portable for the hardware's own 32 or 64
    #[arg(long, default_value_t)]
    dialect: Dialect,
    /// Define a macro, as 1 if it has no value
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Look for headers here, after the source's own folder
    #[arg(short = 'I', long, value_name = "FOLDER")]
    include: Vec<PathBuf>,
    /// Instantiate a template kernel, such as 'scale<float>'
    #[arg(long, value_name = "EXPRESSION")]
    instantiate: Vec<String>,
    /// Allow faster and less exact floating-point arithmetic
    #[arg(long)]
    fast_math: bool,
    /// Record the source line of each instruction
    #[arg(long)]
    line_info: bool,
    /// Pass an argument to one backend's compiler, such as cuda=--maxrregcount=64
    #[arg(long, value_name = "BACKEND=FLAG", value_parser = backend_and_flag)]
    flag: Vec<(Backend, String)>,
}

fn backend_and_flag(text: &str) -> Result<(Backend, String)> {
    let (backend, flag) = text.split_once('=').context("write it like cuda=--maxrregcount=64")?;
    Ok((backend.parse()?, flag.into()))
}

impl Options {
    fn for_compiler(&self) -> CompileOptions {
        let options = CompileOptions::new()
            .dialect(self.dialect)
            .fast_math(self.fast_math)
            .line_info(self.line_info);
        let options = (self.define.iter().map(|text| text.split_once('=').unwrap_or((text, "1"))))
            .fold(options, |options, (name, value)| options.define(name, value));
        let options = self.include.iter().fold(options, CompileOptions::include_dir);
        let options = self.instantiate.iter().fold(options, CompileOptions::instantiate);
        self.flag.iter().fold(options, |options, (backend, flag)| options.flag(*backend, flag))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let file = SourceFile::read(&options.source)?;
    let [source, output] = [&options.source, &options.output].map(|it| fs::canonicalize(it).ok());
    ensure!(source.is_none() || source != output, "the output would replace the source");
    let bundle =
        Bundle::compile(file.text(), &options.target, &file.options(&options.for_compiler()))?;
    for image in
        bundle.parts().flat_map(|part| part.images()).filter(|image| !image.log().trim().is_empty())
    {
        eprintln!("{}: {}", image.target(), image.log().trim());
    }
    Ok(bundle.save(&options.output)?)
}
