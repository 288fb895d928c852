//! What holds for every page of the manual.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct Page {
    anchors: Vec<String>,
    links: Vec<String>,
    rust_blocks: Vec<RustBlock>,
}

struct RustBlock {
    is_ignored: bool,
    code: String,
}

impl Page {
    fn read(path: &Path) -> Self {
        let source = fs::read_to_string(path).unwrap();
        let (mut page, mut text, mut language) = (Self::default(), String::new(), String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = match kind {
                        CodeBlockKind::Fenced(label) => label.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Text(more) | Event::Code(more) => text.push_str(&more),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) if language.starts_with("rust") => {
                    let is_ignored = language.contains("ignore");
                    page.rust_blocks.push(RustBlock { is_ignored, code: text.clone() });
                }
                _ => {}
            }
        }
        page
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension)
}

fn pages() -> impl Iterator<Item = (PathBuf, Page)> {
    let files = entries(root()).chain(entries(&root().join("docs")));
    files.filter(|path| has_extension(path, "md")).map(|path| (path.clone(), Page::read(&path)))
}

/// The text of the Rust files under `folder`, without what cargo has built.
fn rust_sources(folder: &Path) -> String {
    let text = |path: PathBuf| match path {
        _ if has_extension(&path, "rs") => fs::read_to_string(path).unwrap(),
        _ if path.is_dir() && !path.ends_with("target") => rust_sources(&path),
        _ => String::new(),
    };
    entries(folder).map(text).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = || Page::read(&target).anchors.iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_page_with_rust_is_a_doc_test() {
    let left_out: Vec<_> = pages()
        .filter(|(_, page)| page.rust_blocks.iter().any(|block| !block.is_ignored))
        .map(|(path, _)| path)
        .filter(|path| !super::TESTED_PAGES.iter().any(|tested| root().join(tested) == *path))
        .collect();
    assert!(left_out.is_empty(), "`tested_pages!` lacks {left_out:?}");
}

/// A block that needs a project of its own, with a build script or patched crates, cannot be a doc
/// test. Its lines have to come from an example, which is built.
#[test]
fn every_ignored_block_quotes_an_example() {
    let examples = rust_sources(&root().join("examples"));
    let mut unknown = Vec::new();
    for (path, page) in pages() {
        let blocks = page.rust_blocks.iter().filter(|block| block.is_ignored);
        for line in blocks.flat_map(|block| block.code.lines()).map(str::trim) {
            if !line.starts_with("//") && !examples.contains(line) {
                unknown.push(format!("{}: {line}", path.display()));
            }
        }
    }
    assert_eq!(unknown, [""; 0]);
}
