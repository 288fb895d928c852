//! Every file that a compilation could read. NVRTC and hipRTC do not tell.
//!
//! Conditions are not evaluated, and each folder that has a name counts, so this finds more than the
//! compiler reads. That costs only a needless rebuild.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::source::read_at_most;
use crate::compiler::Identity;
use crate::job::CompileJob;
use crate::text;

const MAX_FILES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Includes {
    /// Each with its clean text. One that is not text has an `#error` that says so.
    pub files: BTreeMap<PathBuf, String>,
    /// One of them has other bytes than its text.
    pub needs_cleaning: bool,
    /// Every name that follows an `#include`.
    pub names: HashSet<String>,
    /// The user's own, from the options and from `-I` flags.
    pub folders: Vec<PathBuf>,
    /// The names in quotes that mean a file beside the one that includes them.
    pub neighbours: HashSet<String>,
    /// Nothing else, but for the compiler's own files, affects the output.
    pub is_complete: bool,
}

impl Includes {
    pub fn of(job: &CompileJob, compiler: &Identity) -> Self {
        let found = Self::search(job, compiler, false);
        if found.is_complete { found } else { Self::search(job, compiler, true) }
    }

    fn search(job: &CompileJob, compiler: &Identity, is_guessing: bool) -> Self {
        let mut found = Self { is_complete: true, ..Self::default() };
        let mut folders: Vec<_> = job.include_dirs.iter().map(PathBuf::from).collect();
        for flag in &job.flags {
            match flag.strip_prefix("-I").map(Path::new) {
                Some(folder) if folder.is_absolute() => folders.push(folder.into()),
                _ => found.is_complete &= !may_name_a_file(flag),
            }
        }
        found.folders = folders.clone();
        folders.extend(compiler.include_dirs.iter().cloned());

        let given = job.headers.iter().chain(&job.defines).map(|(_, text)| text.as_str());
        let texts = [job.source.as_str()].into_iter().chain(given);
        let mut pending: Vec<_> =
            texts.flat_map(|text| found.wanted_by(text, None, &folders, is_guessing)).collect();
        let mut seen = HashSet::new();
        while let Some(path) = pending.pop() {
            if !seen.insert(path.clone()) || !path.metadata().is_ok_and(|found| !found.is_dir()) {
                continue;
            }
            // The compiler can read a pipe only once.
            let is_wanted = path.is_file() && found.files.len() < MAX_FILES;
            let Some(bytes) = is_wanted.then(|| read_at_most(&path, MAX_FILE_BYTES).ok()).flatten()
            else {
                found.is_complete = false;
                continue;
            };
            // Without `..`, so that headers which include each other come to an end.
            let beside = path.parent().and_then(|folder| folder.canonicalize().ok());
            let text = text::of_file(&path, &bytes).unwrap_or_else(|error| {
                let advice = error.advice().unwrap_or_default();
                format!("#error {:?}\n", format!("{}; {advice}", error.summary())).into()
            });
            pending.extend(found.wanted_by(&text, beside, &folders, is_guessing));
            found.needs_cleaning |= text.as_bytes() != bytes;
            found.files.insert(path, text.into());
        }
        found
    }

    /// Those of the files that are in the user's folders.
    pub fn own_files(&self) -> impl Iterator<Item = (&Path, &str)> {
        (self.files.iter().filter(|(file, _)| self.folders.iter().any(|it| file.starts_with(it))))
            .map(|(file, text)| (file.as_path(), text.as_str()))
    }

    /// Each place where an include of `text` could be.
    fn wanted_by(
        &mut self,
        text: &str,
        beside: Option<PathBuf>,
        folders: &[PathBuf],
        is_guessing: bool,
    ) -> Vec<PathBuf> {
        let (names, is_complete) = scan(text);
        self.is_complete &= is_complete;
        self.names.extend(names.iter().map(|name| name.text.clone()));
        let is_beside = |name: &&Name| {
            name.is_quoted && beside.as_ref().is_some_and(|it| it.join(&name.text).is_file())
        };
        self.neighbours.extend(names.iter().filter(is_beside).map(|name| name.text.clone()));
        let places = |Name { text: name, .. }: &Name| {
            let absolute = Path::new(name).is_absolute().then(|| name.into());
            beside
                .iter()
                .chain(folders)
                .map(|folder| folder.join(name))
                .chain(absolute)
                .collect::<Vec<_>>()
        };
        let guessed: Vec<_> = guesses(text).filter(|_| is_guessing).collect();
        names.iter().chain(&guessed).flat_map(places).collect()
    }
}

fn may_name_a_file(flag: &str) -> bool {
    let prefixes = ["@", "-I", "-i", "-Wp", "-X", "-optf", "--options-file"];
    flag.contains(['/', '\\'])
        || flag.contains("include")
        || flag.ends_with("=native")
        || prefixes.iter().any(|prefix| flag.starts_with(prefix)) && !flag.starts_with("-Xptxas")
}

/// What follows an `#include`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Name {
    text: String,
    is_quoted: bool,
}

/// The names that `text` includes or asks about, and whether that is all it depends on.
pub(crate) fn scan(text: &str) -> (Vec<Name>, bool) {
    let text = text.replace("\\\n", "");
    let volatile = ["__DATE__", "__TIME__", "__TIMESTAMP__", ".incbin"];
    let (mut names, mut is_complete) =
        (Vec::new(), !volatile.iter().any(|word| text.contains(word)));
    for (at, word) in
        ["include", "import", "embed"].iter().flat_map(|word| text.match_indices(word))
    {
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        let after = after.strip_prefix("_next").unwrap_or(after);
        let operand = if before.ends_with("__has_") {
            skip_blanks(after).strip_prefix('(')
        } else {
            let before = before.trim_end_matches([' ', '\t']);
            let is_word = after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
            (!is_word && ["#", "%:", "*/"].iter().any(|end| before.ends_with(end))).then_some(after)
        };
        let Some(operand) = operand.map(skip_blanks) else { continue };
        let name = name_at(operand);
        // A macro may stand for any name.
        is_complete &= name.is_some() || is_after_line_comment(before);
        names.extend(name);
    }
    (names, is_complete)
}

/// The `"name"` or `<name>` that `text` starts with.
fn name_at(text: &str) -> Option<Name> {
    [('"', '"'), ('<', '>')].into_iter().find_map(|(open, close)| {
        let rest = text.strip_prefix(open)?;
        let end = rest.char_indices().take(4096).find(|&(_, c)| c == close)?.0;
        Some(Name { text: rest[..end].into(), is_quoted: open == '"' })
    })
}

/// What an `#include MACRO` could mean: every name on a directive's line. A compiler's option is
/// such a line too.
fn guesses(text: &str) -> impl Iterator<Item = Name> {
    let lines = text.lines().filter(|line| skip_blanks(line).starts_with(['#', '"', '<']));
    lines.filter_map(|line| name_at(&line[line.find(['"', '<'])?..]))
}

fn skip_blanks(text: &str) -> &str {
    text.trim_start_matches([' ', '\t'])
}

/// Whether the line that `text` ends in starts as a comment.
fn is_after_line_comment(text: &str) -> bool {
    let start = text.bytes().rev().take(256).position(|byte| byte == b'\n');
    start.is_some_and(|start| skip_blanks(&text[text.len() - start..]).starts_with("//"))
}

#[cfg(test)]
mod tests {
    use super::{guesses, scan};

    #[test]
    fn a_header_that_a_macro_names_is_guessed() {
        let text = "#define H \"../a.h\"\n#include H\n#include /* why */ <b.h>\nf(\"no\");";
        assert_eq!(guesses(text).map(|name| name.text).collect::<Vec<_>>(), ["../a.h", "b.h"]);
    }

    #[test]
    fn every_spelling_of_an_include_is_found() {
        let text = "#include \"a.h\"\n  #  include<b/c.h>\n#inc\\\nlude \"d.h\"\n# /**/ include_next <e>\n\
                    #if defined(__has_include) && __has_include (<f>)\n// #include is a word\nint included;";
        let (names, is_complete) = scan(text);
        let names: Vec<_> = names.iter().map(|name| (&*name.text, name.is_quoted)).collect();
        let expected = [("a.h", true), ("b/c.h", false), ("d.h", true), ("e", false), ("f", false)];
        assert_eq!((&names[..], is_complete), (&expected[..], true));
    }

    #[test]
    fn what_cannot_be_known_is_said() {
        for text in ["#include NAME", "#if __has_include(NAME)", "#include /**/ <a>", "f(__TIME__)"]
        {
            assert!(!scan(text).1, "{text}");
        }
    }
}
