//! A folder of the library uses only the folders before its own.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Every folder, from the bottom up. docs/architecture.md says what each is for.
const LAYERS: &[&str] = &[
    "types", "backend", "order", "alloc", "runtime", "memory", "kernel", "stream", "transfer",
    "signal", "vmm", "graph", "share", "interop", "profile",
];

struct File {
    path: PathBuf,
    /// An index into [`LAYERS`].
    layer: usize,
    /// How many modules up the crate's root is.
    depth: usize,
    code: Vec<TokenTree>,
}

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/polygpu/src")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).expect("it is a folder").map(|entry| entry.unwrap().path())
}

fn layer_of(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|&it| it == folder)
}

fn files() -> Vec<File> {
    let mut files = Vec::new();
    for top in entries(&source_folder()).filter(|path| path.is_dir()) {
        let name = top.file_name().unwrap().to_str().unwrap();
        let layer = layer_of(name).unwrap_or_else(|| panic!("`{name}` is in no layer"));
        let mut folders = vec![(top, 1)];
        while let Some((folder, depth)) = folders.pop() {
            for path in entries(&folder) {
                if path.is_dir() {
                    folders.push((path, depth + 1));
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    let depth = depth + usize::from(!path.ends_with("mod.rs"));
                    let code = tokens(&fs::read_to_string(&path).unwrap());
                    files.push(File { path, layer, depth, code });
                }
            }
        }
    }
    files
}

fn tokens(text: &str) -> Vec<TokenTree> {
    text.parse::<TokenStream>().expect("it is Rust").into_iter().collect()
}

fn inside(token: &TokenTree) -> Vec<TokenTree> {
    let TokenTree::Group(group) = token else { return Vec::new() };
    group.stream().into_iter().collect()
}

/// The text of each token, with a group as its two brackets.
fn words(code: &[TokenTree]) -> Vec<String> {
    let word = |token: &TokenTree| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => "{}".into(),
        TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => "[]".into(),
        TokenTree::Group(_) => "()".into(),
        other => other.to_string(),
    };
    code.iter().map(word).collect()
}

/// The first word of each path in `Name`, or in `{Name, other::Name}`.
fn heads(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(_) = token else { return vec![token.to_string()] };
    let items = inside(token);
    let paths = items.split(|token| token.to_string() == ",");
    paths.filter_map(|path| path.first()).flat_map(heads).collect()
}

/// What code takes from the crate's root, when that is `depth` modules up.
fn names_from_root(code: &[TokenTree], depth: usize) -> Vec<String> {
    let words = words(code);
    let ways = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
    let mut names = Vec::new();
    for (index, token) in code.iter().enumerate() {
        let is_module = index >= 2 && words[index - 2] == "mod";
        names.extend(names_from_root(&inside(token), depth + usize::from(is_module)));
        if ways.iter().any(|way| index >= way.len() && words[index - way.len()..index] == **way) {
            names.extend(heads(token));
        }
    }
    names
}

/// The layer behind each name that the root passes on from one of its folders.
fn reexports() -> HashMap<String, usize> {
    let root = tokens(&fs::read_to_string(source_folder().join("lib.rs")).expect("it is there"));
    let mut layers = HashMap::new();
    for item in root.split(|token| token.to_string() == ";") {
        if let Some(start) = item.iter().position(|token| token.to_string() == "use")
            && let Some(layer) = layer_of(&item[start + 1].to_string())
        {
            layers.extend(heads(&item[item.len() - 1]).into_iter().map(|name| (name, layer)));
        }
    }
    layers
}

/// The names that `file` imports from a later layer.
fn upward_imports(file: &File, reexports: &HashMap<String, usize>) -> Vec<String> {
    let is_later = |name: &String| {
        layer_of(name).or(reexports.get(name).copied()).is_some_and(|layer| layer > file.layer)
    };
    names_from_root(&file.code, file.depth).into_iter().filter(is_later).collect()
}

/// A method, with its type in lower case: `("stream", "fill")`.
type Method = (String, String);

/// The body of each `impl` block, with its type in lower case.
fn impls(code: &[TokenTree]) -> Vec<(String, Vec<TokenTree>)> {
    let (words, mut found) = (words(code), Vec::new());
    let starts_item =
        |&index: &usize| index == 0 || ["{}", "[]", ";"].contains(&&*words[index - 1]);
    for start in (0..words.len()).filter(|&index| words[index] == "impl").filter(starts_item) {
        let body = start + words[start..].iter().position(|it| it == "{}").expect("it has a body");
        // The type is the last name outside angle brackets.
        let (mut open, mut name) = (0, "");
        for word in words[start..body].iter().take_while(|&word| word != "where") {
            match &**word {
                "<" => open += 1,
                ">" => open -= 1,
                _ if open == 0 => name = word,
                _ => {}
            }
        }
        found.push((name.to_lowercase(), inside(&code[body])));
    }
    found
}

fn definitions(code: &[TokenTree]) -> Vec<Method> {
    let methods = |(owner, body): (String, Vec<TokenTree>)| {
        let words = words(&body);
        let names = words.windows(2).filter(|pair| pair[0] == "fn");
        names.map(|pair| (owner.clone(), pair[1].clone())).collect::<Vec<_>>()
    };
    impls(code).into_iter().flat_map(methods).collect()
}

/// The methods that `code` names. Tokens have no types, so it goes by what the receiver is called:
/// `self` within an `impl` of `own`, and `stream`, `stream()?` or `Stream::` for a `Stream`.
fn calls(code: &[TokenTree], own: &str) -> Vec<Method> {
    let words = words(code);
    let mut found: Vec<_> = code.iter().flat_map(|token| calls(&inside(token), own)).collect();
    for index in (1..words.len()).filter(|&index| [".", ":"].contains(&&*words[index - 1])) {
        let mut before = words[..index].iter().rev();
        if let Some(receiver) = before.find(|word| ![".", ":", "?", "()"].contains(&&***word)) {
            let receiver = receiver.to_lowercase();
            let owner = if receiver == "self" { own.into() } else { receiver };
            found.push((owner, words[index].clone()));
        }
    }
    found
}

/// The methods that `file` calls, and that only later layers add to their type. No import shows these.
fn upward_calls(file: &File, defined: &HashSet<(Method, usize)>) -> Vec<String> {
    let is_later = |method: &Method| {
        let first = (0..LAYERS.len()).find(|&layer| defined.contains(&(method.clone(), layer)));
        first.is_some_and(|layer| layer > file.layer)
    };
    let on_self = impls(&file.code).into_iter().flat_map(|(own, body)| calls(&body, &own));
    let later = on_self.chain(calls(&file.code, "")).filter(is_later);
    later.map(|(owner, name)| format!("{owner}.{name}")).collect()
}

/// Fails with the names that `find` gives for any of the `files`.
fn expect_none(files: &[File], what: &str, find: impl Fn(&File) -> Vec<String>) {
    let found = files.iter().map(|file| (&file.path, find(file)));
    let found: Vec<_> = found.filter(|(_, names)| !names.is_empty()).collect();
    assert!(found.is_empty(), "{what}: {found:#?}");
}

#[test]
fn each_layer_imports_only_from_those_before_it() {
    let reexports = reexports();
    expect_none(&files(), "these come from a later layer", |file| upward_imports(file, &reexports));
}

#[test]
fn no_layer_calls_a_method_that_a_later_one_adds() {
    // Below `runtime`, a `context` or a `stream` is a backend's.
    let files: Vec<_> =
        files().into_iter().filter(|file| Some(file.layer) >= layer_of("runtime")).collect();
    let methods =
        |file: &File| definitions(&file.code).into_iter().zip(std::iter::repeat(file.layer));
    let defined = files.iter().flat_map(methods).collect();
    expect_none(&files, "a later layer adds these", |file| upward_calls(file, &defined));
}

fn example(folder: &str, text: &str) -> File {
    File { path: PathBuf::new(), layer: layer_of(folder).unwrap(), depth: 2, code: tokens(text) }
}

#[test]
fn each_way_to_name_a_later_layer_is_seen() {
    let text = "/// [`Buffer`](crate::Buffer) is only a link.
        use crate::{Error, Context, backend::Address, alloc::Heap};
        fn f() { m!(crate::Stream::new(super::super::graph::X, super::sibling, crate::sync::lock)) }";
    let found = upward_imports(&example("order", text), &reexports());
    assert_eq!(found, ["Context", "alloc", "Stream", "graph"]);
}

#[test]
fn each_way_to_call_a_later_layer_is_seen() {
    let later =
        "impl Stream { fn fill() {} fn copy() {} } impl<T: Pod> Buffer<T> { fn share() {} }";
    let layer = layer_of("transfer").unwrap();
    let defined = definitions(&tokens(later)).into_iter().map(|it| (it, layer)).collect();
    let text = "impl Stream { fn f(&self) { self.fill(); bytes.fill(0); driver.copy() } }
        fn g() { words.stream()?.copy(); all.map(Buffer::share) }";
    let mut found = upward_calls(&example("stream", text), &defined);
    found.sort();
    assert_eq!(found, ["buffer.share", "stream.copy", "stream.fill"]);
}
