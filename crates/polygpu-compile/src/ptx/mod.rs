//! Inline PTX on AMD's cards and on the CPU.
//!
//! Each `asm` [statement] becomes the call of a [function] that is generated ahead of the source. Its
//! text is [parsed](parse), and each instruction is looked up in one [table], which gives C++ that
//! calls the headers in `include/ptx`. What cannot be translated becomes a call that fails to compile
//! if a kernel reaches it.

mod function;
mod parse;
mod statement;
mod table;

use std::collections::{BTreeSet, HashMap};

use self::function::Functions;
use self::statement::Statement;
pub(crate) use self::table::INSTRUCTIONS;
use crate::cpp::edit::{self, Edited};
use crate::cpp::preprocess::{Doubts, Environment, File, Preprocessed};
use crate::job::CompileJob;
use crate::mirror::Texts;
use crate::survey::Survey;

/// What a compiler's log has around the place and the reason of a statement that is refused.
pub(crate) const REFUSAL: [&str; 2] = ["[not portable: ", "]"];

const GENERATED: &str = "polygpu/ptx/statements.h";

/// Why a statement cannot be translated.
type Refusal = String;

/// What a source's PTX turns into. The default is for a source without any.
#[derive(Default)]
pub(crate) struct Translation {
    /// The headers that go ahead of the source.
    pub ahead: Vec<&'static str>,
    generated: String,
    /// Each with the name of its file, or none for the source itself.
    files: Vec<(Option<String>, Edited)>,
}

impl Translation {
    /// `code` is what the survey has found already.
    pub fn of(survey: &Survey<'_>, code: &Preprocessed<'_>) -> Self {
        if Statement::all_in(&code.tokens).is_empty() {
            return Self::default();
        }
        Self::of_code(&survey.code(Doubts::Leave), &|file| survey.identity(file))
    }

    pub fn of_code<'a>(code: &Preprocessed<'a>, identity: &dyn Fn(File<'a>) -> String) -> Self {
        let statements = Statement::all_in(&code.tokens);
        if statements.is_empty() {
            return Self::default();
        }
        let functions = Functions::of(statements.iter().map(|it| &it.assembly));
        let (mut generated, mut headers) = (String::new(), BTreeSet::new());
        let (mut numbers, mut refused) = (HashMap::new(), HashMap::new());
        let mut replacements = Vec::new();
        for Statement { tokens, assembly, arguments } in &statements {
            let call = match functions.get(assembly) {
                Ok(function) => {
                    let next = numbers.len();
                    let number = *numbers.entry(assembly).or_insert_with(|| {
                        generated += &functions.text(function, &format!("statement_{next}"));
                        headers.extend(&function.headers);
                        next
                    });
                    format!("statement_{number}({arguments})")
                }
                Err(reason) => {
                    let message = format!("{}: {reason}", code.place(&code.tokens[tokens.start]));
                    let next = refused.len();
                    let number = *refused.entry(message).or_insert_with_key(|message| {
                        generated += &refusal(message, next);
                        next
                    });
                    format!("refused_{number}()")
                }
            };
            replacements.push((tokens.clone(), format!("::polygpu_ptx::polygpu_{call}")));
        }
        let name_of = |index: usize| {
            code.inclusions[index].as_ref().map(|_| code.files[index].name.to_owned())
        };
        let files = edit::replace(code, &replacements, identity);
        let first = ["polygpu/ptx/registers.h"];
        Self {
            ahead: first.into_iter().chain(headers).chain([GENERATED]).collect(),
            generated: format!("namespace polygpu::ptx {{\n{generated}}}\n"),
            files: files.into_iter().map(|it| (name_of(it.file), it)).collect(),
        }
    }

    /// Changes the texts that `job` holds, and gives those of the files on disk.
    pub fn apply(self, job: &mut CompileJob) -> Texts {
        let mut on_disk = Texts::new();
        for (name, Edited { suffix, text, .. }) in self.files {
            let Some(name) = name else {
                job.source = text;
                continue;
            };
            match job.headers.iter().position(|(header, _)| *header == name) {
                Some(index) if suffix.is_empty() => job.headers[index].1 = text,
                Some(_) => job.headers.push((name + &suffix, text)),
                None => _ = on_disk.insert((name + &suffix).into(), text),
            }
        }
        job.headers.extend((!self.ahead.is_empty()).then(|| (GENERATED.into(), self.generated)));
        on_disk
    }
}

/// The declaration of a function for which no call can be generated.
fn refusal(message: &str, number: usize) -> String {
    let is_awkward = |c: char| c.is_control() || matches!(c, '"' | '\\' | '[' | ']');
    let ([open, close], message) = (REFUSAL, message.replace(is_awkward, "_"));
    format!("POLYGPU_REFUSED(polygpu_refused_{number}, \"{open}{message}{close}\")\n")
}

#[cfg(test)]
mod tests {
    use super::Translation;
    use crate::cpp::preprocess::preprocess_alone;

    fn translated(text: &str) -> Translation {
        Translation::of_code(&preprocess_alone(text), &|file| file.name.into())
    }

    #[test]
    fn assembly_that_is_not_ptx_is_left_alone() {
        let source = r#"int f() asm("name"); void g(int x) { asm volatile("" ::: "memory");
            asm("v_mov_b32 %0, 1" : "=v"(x)); asm("again: s_nop 0"); }"#;
        assert!(translated(source).files.is_empty());
    }

    #[test]
    fn a_refusal_names_the_line_that_the_compiler_would() {
        let generated =
            translated("#line 40 \"a\\\"b.cu\"\n\nvoid f() { asm(\"exit;\"); }").generated;
        assert!(generated.contains("a_b.cu:41: the inline PTX `exit`"), "{generated}");
    }

    #[test]
    fn a_statement_with_any_part_missing_keeps_its_lines() {
        let source = "asm volatile(\"{ .reg .b32 t<2>; l: @!p ld.v2.b32 {t0, _}, [%1 + 0x4]; /* é */\"\n\
                      \"setp.lt.f32 p|q, 1.5e-3, %%tid.x; bra l; }\"\n: \"+r\"(a[0]) : \"l\"(b) : \"memory\");";
        let starts = Vec::from_iter(source.char_indices().map(|it| it.0));
        for (index, &start) in starts.iter().enumerate() {
            for &end in starts[index..].iter().take(12) {
                let damaged = [&source[..start], &source[end..]].concat();
                for (_, file) in translated(&damaged).files {
                    assert_eq!(file.text.matches('\n').count(), damaged.matches('\n').count());
                }
            }
        }
    }
}
