//! Looking an instruction up in `instructions.txt`, whose head explains its notation.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Refusal;
use super::parse::{Instruction, Tokens, elements};
use crate::include;

pub(crate) const INSTRUCTIONS: &str = include_str!("instructions.txt");

/// The names of an instruction's first types, in rows and in the C++ that they give.
pub(super) const TYPE_NAMES: [&str; 4] = ["type", "second", "third", "fourth"];

pub(super) struct Row {
    /// The built-in file that `code` needs.
    pub header: &'static str,
    pattern: Vec<Word>,
    pub result: Option<&'static str>,
    pub sources: Vec<&'static str>,
    code: &'static str,
}

/// One part of an opcode.
struct Word {
    choices: Vec<&'static str>,
    is_optional: bool,
}

struct Table {
    rows: Vec<Row>,
    /// The header and the C++ for each `%name`.
    special_registers: HashMap<&'static str, (&'static str, &'static str)>,
    lists: HashMap<&'static str, Vec<&'static str>>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let (rows, special_registers, lists) = Default::default();
    let (mut table, mut header) = (Table { rows, special_registers, lists }, "");
    for line in INSTRUCTIONS.lines().filter(|it| !it.is_empty() && !it.starts_with('#')) {
        let columns = Vec::from_iter(line.splitn(3, ';').map(str::trim));
        match columns[..] {
            [name] => header = name,
            [name, code] if name.starts_with('%') => {
                table.special_registers.insert(name, (header, code));
            }
            [name, list] => _ = table.lists.insert(name, table.choices(list)),
            [pattern, operands, code] => {
                let word = |text: &'static str| Word {
                    choices: table.choices(text.trim_end_matches('?')),
                    is_optional: text.ends_with('?'),
                };
                let pattern = pattern.split_whitespace().map(word).collect();
                let (result, sources) = match operands.split_once('=') {
                    Some((result, sources)) => (Some(result.trim()), sources),
                    None => (None, operands),
                };
                let sources = sources.split_whitespace().collect();
                table.rows.push(Row { header, pattern, result, sources, code });
            }
            _ => {}
        }
    }
    table
});

impl Table {
    fn choices(&self, text: &'static str) -> Vec<&'static str> {
        text.split('|').flat_map(|it| self.lists.get(it).cloned().unwrap_or(vec![it])).collect()
    }
}

/// Whether `part` is in one of the table's named lists, such as `$types`.
pub(super) fn is_in(list: &str, part: &str) -> bool {
    TABLE.lists.get(list).is_some_and(|it| it.contains(&part))
}

/// The header and the C++ for a name such as `%tid`.
pub(super) fn special_register(name: &str) -> Option<(&'static str, &'static str)> {
    TABLE.special_registers.get(name).copied()
}

/// The row that `instruction` fits, its C++, and the number that a modifier such as `.v4` gives.
pub(super) fn look_up(
    Instruction { opcode, operands, .. }: &Instruction<'_>,
) -> Result<(&'static Row, String, usize), Refusal> {
    let count = opcode.iter().find(|it| is_in("$counts", it));
    let count = count.and_then(|it| it[1..].parse().ok()).unwrap_or(1);
    let mut rows = rows_for(opcode).peekable();
    rows.peek().ok_or_else(|| unknown(opcode))?;
    let (row, code) = rows.find(|(row, _)| fits(row, operands, count)).ok_or_else(|| {
        format!("the inline PTX `{}` is not translated with these operands", opcode.join("."))
    })?;
    Ok((row, code, count))
}

fn unknown(opcode: &[&str]) -> Refusal {
    let name = opcode.join(".");
    if opcode.iter().any(|part| is_in("$textures", part)) {
        format!("`{name}` reads or writes textures, which exist only on NVIDIA's cards")
    } else if opcode.iter().any(|part| is_in("$hopper", part)) {
        format!("`{name}` is an instruction that only NVIDIA's Hopper and later cards have")
    } else {
        format!("the inline PTX `{name}` is not translated")
    }
}

/// An operand of a row.
pub(super) struct Kind {
    pub name: &'static str,
    /// If it is a list in braces.
    pub length: Option<usize>,
}

impl Kind {
    /// `count` is what a modifier such as `.v4` says.
    pub fn of(text: &'static str, count: usize) -> Self {
        match text.trim_end_matches('?').split_once('*') {
            Some((name, length)) => Self { name, length: Some(length.parse().unwrap_or(count)) },
            None => Self { name: text.trim_end_matches('?'), length: None },
        }
    }
}

fn fits(row: &Row, operands: &[Tokens<'_>], count: usize) -> bool {
    let kinds = Vec::from_iter(row.result.iter().chain(&row.sources));
    operands.len() <= kinds.len()
        && kinds.iter().enumerate().all(|(index, kind)| match operands.get(index) {
            None => kind.ends_with('?'),
            Some(["[", .., "]"]) => **kind == "address",
            Some(operand) => {
                **kind != "address"
                    && elements(operand).len() == Kind::of(kind, count).length.unwrap_or(1)
            }
        })
}

/// The rows that `opcode` fits, each with its C++.
fn rows_for(opcode: &[&str]) -> impl Iterator<Item = (&'static Row, String)> {
    TABLE.rows.iter().filter_map(|row| {
        let parts = row.parts_of(opcode)?;
        let spliced = |code: String, (index, part)| code.replace(&format!("${index}"), part);
        Some((row, parts.into_iter().enumerate().rev().fold(row.code.into(), spliced)))
    })
}

/// The C++ for the flags that `registers.h` has for these modifiers.
pub(super) fn mode(modifiers: &[&str]) -> String {
    static HEADER: LazyLock<&str> = LazyLock::new(|| {
        include::FILES.iter().find(|it| it.0 == "polygpu/ptx/registers.h").map_or("", |it| it.1)
    });
    let flags = modifiers.iter().map(|it| format!("dot_{}", it.trim_end_matches("::cta")));
    let known = flags.filter(|flag| HEADER.contains(&format!(" {flag} = ")));
    known.fold("0".into(), |all, flag| format!("{all} | {flag}"))
}

impl Row {
    /// What `opcode` has for each word of the pattern, if it fits. Only its types and layouts have to
    /// be in the pattern's order.
    fn parts_of<'a>(&self, opcode: &[&'a str]) -> Option<Vec<&'a str>> {
        let is_ordered = |part: &str| is_in("$types", part) || is_in("$layout", part);
        if !self.pattern[0].choices.contains(opcode.first()?) {
            return None;
        }
        let (mut rest, mut parts) = (opcode[1..].to_vec(), vec![opcode[0]]);
        for Word { choices, is_optional } in &self.pattern[1..] {
            let found = rest.iter().position(|part| choices.contains(part));
            let found = found.filter(|&at| {
                !is_ordered(rest[at]) || !rest[..at].iter().any(|earlier| is_ordered(earlier))
            });
            parts.push(found.map(|at| rest.remove(at)).or(is_optional.then_some(""))?);
        }
        rest.is_empty().then_some(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::super::parse::{self, Item};
    use super::super::statement::Statement;
    use super::TABLE;
    use crate::cpp::preprocess::preprocess_alone;

    #[test]
    fn each_row_has_a_case_that_is_held_to_nvidias_results() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/intrinsics");
        let files = [".h", "_integers.cu", "_floats.cu", "_threads.cu", "_matrices.cu"];
        let read = |name| std::fs::read_to_string(format!("{folder}/ptx{name}")).unwrap();
        let source = files.map(read).concat();
        let mut untested = Vec::from_iter(&TABLE.rows);
        for statement in Statement::all_in(&preprocess_alone(&source).tokens) {
            let text = parse::unescape(&statement.assembly.text.unwrap());
            for item in parse::items(&parse::tokens(&text)).unwrap() {
                let Item::Instruction(instruction) = item else { continue };
                if let Ok((row, ..)) = super::look_up(&instruction) {
                    untested.retain(|it| !std::ptr::eq(*it, row));
                }
            }
        }
        let shown = untested.iter().map(|row| (&row.pattern[0].choices, row.code));
        assert_eq!(Vec::from_iter(shown), []);
    }
}
