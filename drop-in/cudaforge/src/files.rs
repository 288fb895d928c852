//! Which files a build takes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) enum Source {
    File(PathBuf),
    Folder(PathBuf),
    Glob(String),
}

/// The files of `sources`, or else those of the folder `src`, that no pattern of `excluded` names.
pub(crate) fn select(sources: &[Source], excluded: &[String]) -> Result<BTreeSet<PathBuf>> {
    let (default, mut files) = ([Source::Folder("src".into())], BTreeSet::new());
    for source in if sources.is_empty() { &default } else { sources } {
        match source {
            Source::File(path) => _ = files.insert(path.clone()),
            Source::Folder(path) => walk(path, &mut files)?,
            Source::Glob(pattern) => {
                let found = glob::glob(pattern).map_err(|error| wrong_pattern(pattern, error))?;
                files.extend(found.flatten().filter(|it| is_cuda(it)));
            }
        }
    }
    for text in excluded {
        let pattern = Pattern::new(text).map_err(|error| wrong_pattern(text, error))?;
        files.retain(|path| !tails(path).any(|tail| pattern.matches_path(tail)));
    }
    Ok(files)
}

/// `a/b/c`, `b/c` and `c`.
fn tails(path: &Path) -> impl Iterator<Item = &Path> {
    std::iter::successors(Some(path), |it| {
        let mut parts = it.components();
        parts.next().map(|_| parts.as_path())
    })
}

fn is_cuda(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "cu")
}

fn walk(folder: &Path, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    let failed = |error| Error::io(format_args!("read the folder {}", folder.display()), error);
    for entry in fs::read_dir(folder).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        if entry.file_type().map_err(failed)?.is_dir() {
            walk(&entry.path(), files)?;
        } else if is_cuda(&entry.path()) {
            files.insert(entry.path());
        }
    }
    Ok(())
}

fn wrong_pattern(pattern: &str, error: glob::PatternError) -> Error {
    Error::invalid(format!("`{pattern}` is no pattern of files: {error}"))
}
