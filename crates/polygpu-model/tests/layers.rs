//! A folder of the library imports only from the layers before its own.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// Every other folder is the API, which may import anything.
const LAYERS: [&str; 5] = ["types", "format", "backend", "order", "alloc"];

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../polygpu/src")
}

fn tokens(text: &str) -> Vec<TokenTree> {
    text.parse::<TokenStream>().expect("it is Rust").into_iter().collect()
}

/// The first word of each path in `Name`, or in `{Name, other::Name}`.
fn heads(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = token else { return vec![token.to_string()] };
    let items: Vec<_> = group.stream().into_iter().collect();
    let paths = items.split(|token| token.to_string() == ",");
    paths.filter_map(|path| path.first()).flat_map(heads).collect()
}

/// What code takes from the crate's root, when that is `depth` modules up.
fn names_from_root(code: &[TokenTree], depth: usize) -> Vec<String> {
    let words: Vec<_> = code
        .iter()
        .map(|it| if let TokenTree::Group(_) = it { String::new() } else { it.to_string() })
        .collect();
    let ways = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
    let mut names = Vec::new();
    for (index, token) in code.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = index >= 2 && words[index - 2] == "mod";
            let inner: Vec<_> = group.stream().into_iter().collect();
            names.extend(names_from_root(&inner, depth + usize::from(is_module)));
        }
        if ways.iter().any(|way| index >= way.len() && words[index - way.len()..index] == **way) {
            names.extend(heads(token));
        }
    }
    names
}

/// The folder behind each name that the root passes on.
fn homes() -> HashMap<String, String> {
    let root = tokens(&fs::read_to_string(source_folder().join("lib.rs")).expect("it is there"));
    let mut homes = HashMap::new();
    for item in root.split(|token| token.to_string() == ";") {
        if let Some(start) = item.iter().position(|token| token.to_string() == "use") {
            let folder = item[start + 1].to_string();
            homes.extend(
                heads(&item[item.len() - 1]).into_iter().map(|name| (name, folder.clone())),
            );
        }
    }
    homes
}

/// The names in `text`, a module of `layer`, that come from a later one.
fn upward(layer: usize, text: &str, depth: usize, homes: &HashMap<String, String>) -> Vec<String> {
    let is_later = |name: &String| {
        let folder = homes.get(name).unwrap_or(name);
        !LAYERS[..=layer].contains(&&**folder)
    };
    names_from_root(&tokens(text), depth).into_iter().filter(is_later).collect()
}

#[test]
fn each_layer_imports_only_from_those_before_it() {
    let (homes, mut found) = (homes(), Vec::new());
    for (layer, name) in LAYERS.iter().enumerate() {
        let mut folders = vec![(source_folder().join(name), 1)];
        while let Some((folder, depth)) = folders.pop() {
            for path in fs::read_dir(folder).expect("it is a folder").map(|it| it.unwrap().path()) {
                if path.is_dir() {
                    folders.push((path, depth + 1));
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    let depth = depth + usize::from(!path.ends_with("mod.rs"));
                    let names = upward(layer, &fs::read_to_string(&path).unwrap(), depth, &homes);
                    found.extend(names.iter().map(|name| format!("{}: {name}", path.display())));
                }
            }
        }
    }
    assert!(found.is_empty(), "these come from a later layer: {found:#?}");
}

#[test]
fn each_way_to_name_a_later_layer_is_seen() {
    let text = "/// [`Buffer`](crate::Buffer) is only a link.
        use crate::{Error, Context, backend::Address, alloc::Heap};
        fn f() { m!(crate::Stream::new(super::super::graph::X, super::sibling, crate::sync::lock)) }";
    assert_eq!(upward(3, text, 2, &homes()), ["Context", "alloc", "Stream", "graph"]);
}
