//! `polygpu cache`: the disk cache of compiled kernels.

use std::io::Write;

use anyhow::Result;
use polygpu::DiskCache;
use serde_json::json;

#[derive(clap::Args)]
pub struct Options {
    /// Remove every entry
    #[arg(long)]
    clear: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let cache = DiskCache::from_env()?;
    if options.clear {
        cache.as_ref().map(DiskCache::clear).transpose()?;
    }
    let usage = cache.as_ref().map(DiskCache::usage).transpose()?;
    let problem = match &cache {
        Some(cache) => cache.check().err().map(|error| error.to_string()),
        None => {
            Some("POLYGPU_CACHE_BYTES is 0, or there is no home and no POLYGPU_CACHE_DIR".into())
        }
    };
    if options.json {
        let report = json!({
            "path": cache.as_ref().map(|cache| cache.path().to_string_lossy()),
            "entries": usage.map(|usage| usage.entries),
            "bytes": usage.map(|usage| usage.bytes),
            "limit_bytes": cache.as_ref().map(DiskCache::limit_bytes),
            "reason": problem,
        });
        return Ok(writeln!(out, "{report:#}")?);
    }
    if let Some((cache, usage)) = cache.zip(usage) {
        let [used, limit] =
            [usage.bytes, cache.limit_bytes()].map(|bytes| bytes as f64 / f64::from(1 << 20));
        writeln!(
            out,
            "{}: {} entries, {used:.1} of {limit:.1} MiB",
            cache.path().display(),
            usage.entries
        )?;
    }
    Ok(problem.map_or(Ok(()), |problem| writeln!(out, "not in use: {problem}"))?)
}
