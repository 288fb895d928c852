//! Turns preprocessed CUDA C++ into plain C++, keeping every token on its line.
//!
//! - `__shared__` becomes `thread_local`, since a block has its thread to itself.
//! - `extern __shared__` becomes a reference to the thread's dynamic shared memory. (Aliasing such
//!   arrays in the linker would miscompile: the compiler takes them to be distinct.)
//! - A kernel's body moves into a local class, next to a static descriptor. That variable's
//!   mangled name holds the kernel's own, so overloads, namespaces and templates need no parsing
//!   here, and one run of the compiler is enough.
//!
//! What is malformed is left as it is, for the compiler to report.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use super::lex::{self, Token};
use crate::format::host::abi;

/// What becomes of `__global__` functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KernelForm {
    /// They get descriptors.
    Launchable,
    /// The source also tells the checker which barrier a thread is at, and how it leaves.
    Checked,
    /// They stay ordinary functions, for diagnostics that name nothing generated.
    Plain,
}

/// What assembly becomes within a function. `language.h` makes it an error to generate the call, so
/// a helper that no kernel reaches does no harm.
const ASSEMBLY_STATEMENT: &str = "::__polygpu::inline_assembly()";
const ASSEMBLY_DECLARATION: &str =
    "static_assert(false, \"the host backend cannot run inline assembly\")";

pub(super) fn rewrite(source: &str, form: KernelForm) -> String {
    let tokens = lex::tokens(source);
    let output = tokens.iter().map(|token| Cow::Borrowed(token.text)).collect();
    let mut rewriter = Rewriter { tokens, output };
    // The dynamic shared arrays declared in each open scope.
    let mut scopes = vec![HashSet::new()];
    for at in 0..rewriter.tokens.len() {
        match rewriter.text(at) {
            "{" => scopes.push(HashSet::new()),
            "}" if scopes.len() > 1 => drop(scopes.pop()),
            "__global__" => {
                rewriter.erase(at..at + 1);
                if form != KernelForm::Plain {
                    rewriter.kernel(at, form);
                }
            }
            name @ ("__syncthreads"
            | "__syncthreads_count"
            | "__syncthreads_or"
            | "__syncthreads_and")
                if form == KernelForm::Checked && scopes.len() > 1 =>
            {
                rewriter.output[at] = format!("{name}<{at}>").into();
            }
            "return" if form == KernelForm::Checked => rewriter.early_return(at),
            name @ ("__builtin_memcpy"
            | "__builtin_memmove"
            | "__builtin_memset"
            | "__builtin_trap"
            | "__builtin_abort"
            | "__builtin_unreachable")
                if form == KernelForm::Checked =>
            {
                // The compiler does not instrument these. `checked.h` has their stand-ins.
                rewriter.output[at] = name.replace("__builtin", "__polygpu_checked").into();
            }
            "__launch_bounds__" => rewriter.erase(at..rewriter.after(at + 1)),
            "__shared__" => {
                if let Some(declared) = scopes.last_mut() {
                    rewriter.shared(at, declared);
                }
            }
            "asm" | "__asm" | "__asm__" if scopes.len() > 1 => {
                rewriter.assembly(at, ASSEMBLY_STATEMENT)
            }
            "asm" | "__asm" | "__asm__" => rewriter.assembly(at, ASSEMBLY_DECLARATION),
            _ => {}
        }
    }
    rewriter.finish()
}

struct Rewriter<'a> {
    tokens: Vec<Token<'a>>,
    /// What to write for each token.
    output: Vec<Cow<'a, str>>,
}

impl<'a> Rewriter<'a> {
    /// Empty past the end.
    fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| token.text)
    }

    /// Where the token at `start` ends, or the whole group if it opens one.
    fn after(&self, start: usize) -> usize {
        let mut depth = 0;
        for at in start..self.tokens.len() {
            match self.text(at) {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                _ => {}
            }
            if depth <= 0 {
                return at + 1;
            }
        }
        self.tokens.len()
    }

    /// The tokens from `start` on that are in no inner group.
    fn outer(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |&at| Some(self.after(at)))
            .take_while(|&at| !self.text(at).is_empty())
    }

    /// The start of the declaration that holds `at`.
    fn declaration_start(&self, at: usize) -> usize {
        (0..at).rfind(|&at| matches!(self.text(at), ";" | "{" | "}")).map_or(0, |at| at + 1)
    }

    /// The tokens of `range`, on one line.
    fn copy(&self, range: Range<usize>) -> String {
        let space = |token: &Token<'_>| if token.gap.is_empty() { "" } else { " " };
        let tokens = self.tokens.get(range).unwrap_or_default();
        tokens.iter().flat_map(|token| [space(token), token.text]).collect()
    }

    /// Blanks tokens out, which keeps the columns of those that follow.
    fn erase(&mut self, range: Range<usize>) {
        for at in range {
            self.output[at] = " ".repeat(self.text(at).len()).into();
        }
    }

    fn prepend(&mut self, at: usize, text: &str) {
        self.output[at].to_mut().insert_str(0, text);
    }

    /// Whether the parentheses after this word belong to it, and not to a declarator.
    fn is_annotation(&self, at: usize) -> bool {
        matches!(
            self.text(at),
            "__attribute__" | "__attribute" | "__launch_bounds__" | "alignas" | "noexcept"
        )
    }

    /// Gives the kernel marked at `at` its descriptor. `None` if this is not a definition.
    fn kernel(&mut self, at: usize, form: KernelForm) -> Option<()> {
        let open = self.outer(at).find(|&at| matches!(self.text(at), "{" | ";"))?;
        let close = self.after(open) - 1;
        if (self.text(open), self.text(close)) != ("{", "}") {
            return None;
        }
        let parameters = (self.outer(at).take_while(|&at| at < open))
            .filter(|&at| self.text(at) == "(" && !self.is_annotation(at - 1))
            .last()?;
        let parameters = self.copy(parameters..self.after(parameters));
        let bounds = (self.declaration_start(at)..open)
            .find(|&at| self.text(at) == "__launch_bounds__")
            .map(|at| format!(", {}", self.copy(at + 2..self.after(at + 1) - 1).trim_start()))
            .unwrap_or_default();

        // A kernel's last statement is no early return.
        if form == KernelForm::Checked && self.ends_in_return(close) {
            self.erase(close - 2..close - 1);
        }
        let descriptor = abi::KERNEL_VARIABLE;
        self.output[at] = "__attribute__((used))".into();
        self.output[open] =
            format!("{{ struct __polygpu_body {{ static void run{parameters} {{").into();
        self.output[close] = format!(
            "}} }}; __attribute__((used)) static constexpr ::__polygpu::Kernel {descriptor} = \
             ::__polygpu::describe<__polygpu_body>(&__polygpu_body::run{bounds}); \
             ::__polygpu::called_directly(&{descriptor}); }}"
        )
        .into();
        Some(())
    }

    /// Whether the block that ends at `close` has a last statement `return;`, under no condition.
    fn ends_in_return(&self, close: usize) -> bool {
        close > 2
            && (self.text(close - 2), self.text(close - 1)) == ("return", ";")
            && matches!(self.text(close - 3), ";" | "}")
    }

    /// Has a `return` without a value tell the checker, unless it has been erased.
    fn early_return(&mut self, at: usize) {
        if self.output[at] == "return" && self.text(at + 1) == ";" {
            self.output[at] = "{ ::__polygpu::returns(); return".into();
            self.output[at + 1] = "; }".into();
        }
    }

    fn shared(&mut self, at: usize, declared: &mut HashSet<&'a str>) {
        let start = self.declaration_start(at);
        let end = self.outer(at).find(|&at| matches!(self.text(at), ";" | "}")).unwrap_or(at);
        let parts: Vec<_> = self.outer(start).take_while(|&at| at < end).collect();
        if parts.iter().any(|&at| self.text(at) == "extern") {
            return self.dynamic_shared(&parts, end, declared);
        }
        // Kernels read shared arrays through wider types than they declare them with.
        self.output[at] = "thread_local __attribute__((aligned(128)))".into();
        // C++ wants `alignas` before the other specifiers.
        for at in parts {
            if self.text(at) == "alignas" && at != start {
                let range = at..self.after(at + 1);
                let alignment = self.copy(range.clone());
                self.erase(range);
                self.prepend(start, &format!("{alignment} "));
            }
        }
    }

    /// `parts` are the declaration's outer tokens, and `end` is its semicolon.
    fn dynamic_shared(&mut self, parts: &[usize], end: usize, declared: &mut HashSet<&'a str>) {
        // Each declarator's name, and the token that ends it.
        let mut declarators = Vec::new();
        let (mut name, mut angles) = (None, 0);
        for &at in parts.iter().chain([&end]) {
            match self.text(at) {
                "extern" => self.output[at] = "static".into(),
                "__shared__" => self.output[at] = "thread_local".into(),
                "\"C\"" => self.erase(at..at + 1),
                // The memory is aligned to a page.
                _ if self.is_annotation(at) => self.erase(at..self.after(at + 1)),
                "<" => angles += 1,
                ">" => angles -= 1,
                "," | ";" if angles == 0 => declarators.extend(name.take().map(|name| (name, at))),
                text if lex::is_word(text) => name = Some(at),
                _ => {}
            }
        }
        for (name, end) in declarators {
            // An `extern` declaration may be repeated, but a reference may not.
            self.output[name] = if declared.insert(self.text(name)) {
                format!("(&{})", self.text(name)).into()
            } else {
                format!("(&__polygpu_repeat_{name})").into()
            };
            self.prepend(end, " = ::__polygpu::DynamicShared{}");
        }
    }

    /// Refuses assembly, but for the empty kind that only restrains the compiler.
    fn assembly(&mut self, at: usize, refusal: &'static str) {
        let Some(open) = self.outer(at).find(|&at| !lex::is_word(self.text(at))) else { return };
        let empty = self.text(open + 1) == "\"\"" && matches!(self.text(open + 2), ":" | ")");
        if self.text(open) == "(" && !empty {
            self.erase(at..self.after(open));
            self.output[at] = refusal.into();
        }
    }

    fn finish(self) -> String {
        // Unrolling is only a hint, and compilers differ in the forms of it that they take.
        let unrolls = |line: &str| {
            let mut words = line.split(|c: char| c.is_ascii_whitespace() || c == '(');
            words.next() == Some("#pragma") && matches!(words.next(), Some("unroll" | "nounroll"))
        };
        let mut text = String::new();
        for (token, output) in self.tokens.iter().zip(&self.output) {
            let lines = token.gap.split_inclusive('\n');
            text.extend(lines.map(|line| if unrolls(line.trim_start()) { "\n" } else { line }));
            text.push_str(output);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rewritten text, with each run of white space as one space.
    fn rewritten(source: &str) -> String {
        rewrite(source, KernelForm::Launchable).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_line_stays_where_it_was() {
        let source = "__global__ void __launch_bounds__(\n64) k(int a,\n# 3 \"k.cu\"\nint b) {\n\
                      #pragma unroll 4\nextern __shared__\nint s[];\nlast();\n}\n";
        let output = rewrite(source, KernelForm::Launchable);
        assert_eq!(output.lines().position(|line| line == "last();"), Some(7));
        assert_eq!(output.lines().count(), source.lines().count());
        assert!(output.contains("run(int a, int b)") && output.contains("::run, 64)"), "{output}");
        assert!(!output.contains("unroll"));
    }

    #[test]
    fn literals_are_left_alone() {
        let source = r#"f("__shared__ \" asm(", '"', 1'000, R"x(" __global__ )" {)x");"#;
        assert_eq!(rewrite(source, KernelForm::Launchable), source);
    }

    #[test]
    fn each_dynamic_array_becomes_a_reference() {
        assert_eq!(
            rewritten("extern __shared__ alignas(16) Pair<A, B> a[], b[][4];"),
            "static thread_local Pair<A, B> (&a)[] = ::__polygpu::DynamicShared{}, \
             (&b)[][4] = ::__polygpu::DynamicShared{};"
        );
    }

    #[test]
    fn a_kernel_declaration_gets_no_descriptor() {
        assert_eq!(rewritten("__global__ void k(int); void f() {}"), "void k(int); void f() {}");
    }

    #[test]
    fn only_empty_assembly_is_kept() {
        let barrier = r#"asm volatile("" ::: "memory");"#;
        assert_eq!(rewritten(barrier), barrier);
        assert_eq!(rewritten(r#"asm volatile("" "exit;");"#), format!("{ASSEMBLY_DECLARATION} ;"));
        assert_eq!(rewritten(r#"{ asm("exit;"); }"#), format!("{{ {ASSEMBLY_STATEMENT} ; }}"));
    }

    #[test]
    fn source_cut_off_anywhere_keeps_its_lines() {
        let source = "} __global__ __launch_bounds__(1) void é(int a) {\nextern __shared__ int s[];\n\
                      __shared__ alignas(8) char c['\\'']; asm(R\"(x)\"); }";
        for (end, _) in source.char_indices() {
            let output = rewrite(&source[..end], KernelForm::Launchable);
            assert_eq!(output.matches('\n').count(), source[..end].matches('\n').count());
        }
    }
}
