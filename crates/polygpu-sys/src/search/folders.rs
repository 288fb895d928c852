//! The folder patterns of [`Wanted`](super::Wanted).

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

/// The folders that `pattern` stands for, newest version first, and where they come from.
pub(super) fn expand(pattern: &'static str) -> (&'static str, Vec<PathBuf>) {
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    let (origin, root) = match first.strip_prefix('$') {
        Some(variable) => (variable, super::setting(variable).map(PathBuf::from)),
        None => ("usual folder", Some(PathBuf::from("/"))),
    };
    let mut folders: Vec<_> = root.filter(|root| root.is_absolute()).into_iter().collect();
    for component in rest.split('/') {
        folders = folders.iter().flat_map(|folder| matching(folder, component)).collect();
    }
    (origin, folders)
}

/// The entries of `folder` that a name with a `*` stands for, newest version first.
/// Any other name stands for itself, whether or not it exists.
pub(super) fn matching(folder: &Path, name: &str) -> Vec<PathBuf> {
    let Some((prefix, suffix)) = name.split_once('*') else { return vec![folder.join(name)] };
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.strip_prefix(prefix).is_some_and(|rest| rest.ends_with(suffix)))
        .collect();
    names.sort_by_cached_key(|name| {
        Reverse(
            name.split(|c: char| !c.is_ascii_digit())
                .filter_map(|digits| digits.parse().ok())
                .collect::<Vec<u64>>(),
        )
    });
    names.iter().map(|name| folder.join(name)).collect()
}
