//! The folder patterns of [`Wanted`](super::Wanted).

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

/// The folders that `pattern` stands for, newest version first, and where they come from.
pub(super) fn expand(pattern: &'static str) -> (&'static str, Vec<PathBuf>) {
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    let (origin, root) = match first.strip_prefix('$') {
        Some(variable) => (variable, std::env::var_os(variable).map(PathBuf::from)),
        None => ("usual folder", Some(PathBuf::from("/"))),
    };
    let mut folders: Vec<_> = root.filter(|root| root.is_absolute()).into_iter().collect();
    for component in rest.split('/') {
        folders = match component.strip_suffix('*') {
            Some(prefix) => {
                folders.iter().flat_map(|folder| entries_starting_with(folder, prefix)).collect()
            }
            None => folders.iter().map(|folder| folder.join(component)).collect(),
        };
    }
    (origin, folders)
}

fn entries_starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with(prefix))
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
