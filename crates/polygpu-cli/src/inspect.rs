//! `polygpu inspect`: what a file of compiled code holds.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use polygpu::{Bundle, BundlePart, Image, KernelInfo};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Options {
    /// A bundle, fatbin, cubin, PTX or AMD code object, or an .o, .a or .so from nvcc or hipcc
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The template instantiation that the compiler was asked for.
fn expression<'a>(image: &'a Image, kernel: &KernelInfo) -> Option<&'a str> {
    image.symbols().find(|&(_, symbol)| symbol == kernel.name()).map(|(expression, _)| expression)
}

fn image_json(part: BundlePart<'_>, image: &Image) -> Value {
    let kernel = |kernel: &KernelInfo| {
        json!({
            "name": kernel.name(),
            "expression": expression(image, kernel),
            "argument_sizes": kernel.argument_sizes(),
        })
    };
    json!({
        "part": part.index(),
        "target": image.target().to_string(),
        "backend": image.target().backend().name(),
        "format": image.format().to_string(),
        "ptx_version": image.ptx_version().map(|version| version.to_string()),
        "bytes": image.as_bytes().len(),
        "kernels": image.kernels().iter().map(kernel).collect::<Value>(),
    })
}

fn print_image(image: &Image, out: &mut impl Write) -> Result<()> {
    let version = image.ptx_version().map_or(String::new(), |version| format!(" {version}"));
    let (target, format, bytes) = (image.target(), image.format(), image.as_bytes().len());
    writeln!(out, "{target}: {format}{version}, {bytes} bytes")?;
    for kernel in image.kernels() {
        let sizes: Vec<_> = kernel.argument_sizes().iter().map(usize::to_string).collect();
        let arguments = match sizes.is_empty() {
            true => "no arguments".into(),
            false => format!("arguments of {} bytes", sizes.join(", ")),
        };
        let alias = expression(image, kernel).map_or(String::new(), |it| format!(" ({it})"));
        writeln!(out, "  {}: {arguments}", format!("{}{alias}", kernel.name()).escape_debug())?;
    }
    Ok(())
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let bundle = Bundle::open(&options.file)?;
    if options.json {
        let skipped = |(name, reason)| json!({ "name": name, "reason": reason });
        let images = bundle
            .parts()
            .flat_map(|it| it.images().iter().map(move |image| image_json(it, image)));
        let report = json!({
            "parts": bundle.parts().map(|part| json!({ "name": part.name() })).collect::<Value>(),
            "images": images.collect::<Value>(),
            "skipped": bundle.skipped().map(skipped).collect::<Value>(),
        });
        return Ok(writeln!(out, "{report:#}")?);
    }
    if bundle.parts().all(|part| part.images().is_empty()) {
        writeln!(out, "no images")?;
    }
    for part in bundle.parts() {
        if bundle.parts().len() > 1 || part.name().is_some() {
            writeln!(out, "{part}")?;
        }
        part.images().iter().try_for_each(|image| print_image(image, out))?;
    }
    Ok(bundle.skipped().try_for_each(|(name, why)| writeln!(out, "{name}: skipped: {why}"))?)
}
