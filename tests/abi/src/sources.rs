//! Finding the repository's kernels.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use polygpu::CompileOptions;

/// Kernel source, named by where it is.
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// What its program compiles it with.
    pub fn options(&self) -> CompileOptions {
        if !self.name.starts_with("examples/llama") {
            return CompileOptions::new();
        }
        let sizes = [("DIM", 576), ("HEAD", 64), ("HEADS", 9), ("KV_HEADS", 3), ("HIDDEN", 1536)];
        (sizes.into_iter().chain([("PACK", 8), ("THREADS", 256)]))
            .fold(CompileOptions::new(), |it, (name, n)| it.define(name, n))
    }
}

/// The `.cu` files of the suite, and those and the raw strings of the benchmarks and examples.
pub fn all() -> Result<Vec<Source>> {
    let root = xtask::shell::root().canonicalize()?;
    let escaped = glob::Pattern::escape(&root.to_string_lossy());
    let mut sources = Vec::new();
    for folder in
        ["tests/kernels", "benches/src", "crates/*/examples", "crates/polygpu-cli/src", "examples"]
    {
        let before = sources.len();
        for path in glob::glob(&format!("{escaped}/{folder}/**/*"))? {
            let path = path?;
            // Its kernels need its own headers, and `cargo xtask build-script` compiles them.
            if path.starts_with(root.join("examples/build-script")) {
                continue;
            }
            let name = path.strip_prefix(&root)?.display().to_string();
            sources.extend(read(&path, name).with_context(|| format!("in {}", path.display()))?);
        }
        ensure!(sources.len() > before, "there are no kernels in {folder}");
    }
    Ok(sources)
}

fn read(path: &Path, name: String) -> Result<Vec<Source>> {
    Ok(match path.extension().and_then(|extension| extension.to_str()) {
        Some("cu") => vec![Source { name, text: fs::read_to_string(path)? }],
        Some("rs") => (raw_strings(&fs::read_to_string(path)?).into_iter())
            .filter(|text| text.contains("__global__"))
            .zip(1..)
            .map(|(text, number)| Source { name: format!("{name}#{number}"), text: text.into() })
            .collect(),
        _ => Vec::new(),
    })
}

fn raw_strings(rust: &str) -> Vec<&str> {
    let starts = rust.match_indices('r').map(|(at, _)| (&rust[..at], &rust[at + 1..]));
    starts
        .filter(|(before, _)| before.ends_with(|c: char| c.is_whitespace() || "([=,".contains(c)))
        .filter_map(|(_, rest)| {
            let quoted = rest.trim_start_matches('#');
            let end = format!("\"{}", &rest[..rest.len() - quoted.len()]);
            Some(quoted.strip_prefix('"')?.split_once(&end)?.0)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn raw_strings_are_found_with_any_number_of_hashes() {
        let rust = r####"let a = r#"extern "C""#; f("error", r"b", r##"c"#"##); let r#in;"####;
        assert_eq!(super::raw_strings(rust), ["extern \"C\"", "b", "c\"#"]);
    }
}
