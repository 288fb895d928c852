//! Turns preprocessed CUDA C++ into plain C++, keeping every token on its line.
//!
//! What is malformed is left as it is, for the compiler to report.

mod attributes;
mod casts;
mod editor;
mod kernels;
mod lex;
mod locals;
mod lockstep;
mod shared;
mod syntax;
mod volatiles;

use std::collections::HashMap;

use self::editor::Editor;

/// What becomes of `__global__` functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KernelForm {
    /// They get descriptors.
    Launchable,
    /// The source also tells the checker of a thread's variables, which barrier it is at, and how it leaves.
    Checked,
    /// They stay ordinary functions, for diagnostics that name nothing generated.
    Plain,
}

/// What assembly becomes within a function. `language.h` makes it an error to generate the call, so
/// a helper that no kernel reaches does no harm.
const ASSEMBLY_STATEMENT: &str = "::__polygpu::inline_assembly()";
const ASSEMBLY_DECLARATION: &str =
    "static_assert(false, \"the host backend cannot run inline assembly\")";

/// These give the lanes that are at the same call, by way of the same branches.
const ASKING_FOR_LANES: [&str; 2] = ["__activemask", "coalesced_threads"];

pub(super) fn rewrite(source: &str, form: KernelForm) -> String {
    let source = attributes::spell_as_keywords(source);
    let mut editor = Editor::new(&source);
    let is_checked = form == KernelForm::Checked;
    let outline = editor.outline();
    if form != KernelForm::Plain {
        casts::saturate_casts(&mut editor, &outline);
    }
    match form {
        KernelForm::Launchable => lockstep::insert_steps(&mut editor, &outline),
        KernelForm::Checked => locals::declare_to_checker(&mut editor, &outline),
        KernelForm::Plain => {}
    }
    // The compiler knows the size of a thread's array only where it sees the declaration, and a
    // function that is not inlined has one address for all its callers.
    let inlines_all = is_checked || editor.all().any(|at| editor.asks_for_active_lanes(at));
    // A name for each open scope, and the dynamic shared arrays by scope. A namespace may be opened again.
    let (mut scopes, mut declared) = (vec![String::new()], HashMap::new());
    for at in editor.all() {
        match editor.text(at) {
            "{" if editor.text(at.wrapping_sub(2)) == "namespace" => {
                scopes.push(format!("{}::{}", scopes[scopes.len() - 1], editor.text_before(at)));
            }
            "{" => scopes.push(at.to_string()),
            "}" if scopes.len() > 1 => drop(scopes.pop()),
            "__global__" => {
                editor.erase(at..at + 1);
                if form != KernelForm::Plain {
                    editor.kernel(at, form, inlines_all);
                }
            }
            name @ ("__syncthreads"
            | "__syncthreads_count"
            | "__syncthreads_or"
            | "__syncthreads_and")
                if is_checked && scopes.len() > 1 =>
            {
                editor.replace(at, format!("{name}<{at}>"));
            }
            _ if form == KernelForm::Launchable && editor.asks_for_active_lanes(at) => {
                editor.insert_before(at + 2, "::__polygpu::call_site()");
            }
            "return" if is_checked => editor.early_return(at),
            // They would end the process.
            "__builtin_trap" | "__builtin_abort" => editor.replace(at, "__trap"),
            name @ ("__builtin_memcpy"
            | "__builtin_memmove"
            | "__builtin_memset"
            | "__builtin_unreachable")
                if is_checked =>
            {
                // The compiler does not instrument these. `checked.h` has their stand-ins.
                editor.replace(at, name.replace("__builtin", "__polygpu_checked"));
            }
            "__launch_bounds__" => editor.erase(at..editor.after(at + 1)),
            "__shared__" => {
                editor.shared(at, declared.entry(scopes[scopes.len() - 1].clone()).or_default());
            }
            "asm" | "__asm" | "__asm__" if scopes.len() > 1 => {
                refuse_assembly(&mut editor, at, ASSEMBLY_STATEMENT);
            }
            "asm" | "__asm" | "__asm__" => refuse_assembly(&mut editor, at, ASSEMBLY_DECLARATION),
            _ => {}
        }
    }
    editor.finish()
}

/// Whether `source` needs its calls told apart by their addresses.
pub(super) fn tells_calls_apart(source: &str) -> bool {
    let editor =
        ASKING_FOR_LANES.iter().any(|name| source.contains(name)).then(|| Editor::new(source));
    editor.is_some_and(|editor| editor.all().any(|at| editor.asks_for_active_lanes(at)))
}

impl Editor<'_> {
    fn asks_for_active_lanes(&self, at: usize) -> bool {
        ASKING_FOR_LANES.contains(&self.text(at))
            && (self.text(at + 1), self.text(at + 2)) == ("(", ")")
            && self.text(at + 3) != "{"
            && self.is_users(at)
    }
}

/// It leaves the empty kind, which only restrains the compiler.
fn refuse_assembly(editor: &mut Editor<'_>, at: usize, refusal: &'static str) {
    let Some(open) = editor.outer(at..usize::MAX).find(|&at| !lex::is_word(editor.text(at))) else {
        return;
    };
    let empty = editor.text(open + 1) == "\"\"" && matches!(editor.text(open + 2), ":" | ")");
    if editor.text(open) == "(" && !empty {
        editor.erase(at..editor.after(open));
        editor.replace(at, refusal);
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
        assert_eq!(
            rewritten(r#"void f() { asm("st %0;" :: "r"((int)x)); }"#),
            format!("void f() {{ {ASSEMBLY_STATEMENT} ; }}")
        );
    }

    #[test]
    fn only_code_that_uses_volatile_memory_gets_steps() {
        let others = r#"void g(int* v) { asm volatile("" :::); for (;;) v[0] = 1; }"#;
        let text = rewritten(&format!("void f(volatile int* v) {{ v[0] += v[1]; }} {others}"));
        assert_eq!(text.matches("::step(").count(), 2, "{text}");
        assert!(text.ends_with(others), "{text}");
    }

    #[test]
    fn what_only_looks_like_a_cast_is_left_alone() {
        let source = "void f(int T) { int (*p)(int), (x); if (a) b; g((T) * 2, sizeof(int) * 2); \
                      using F = int(float); [](int) mutable {}; [](int) -> int {}; (void)x; }";
        assert_eq!(rewrite(source, KernelForm::Launchable), source);
    }

    #[test]
    fn source_cut_off_anywhere_keeps_its_lines() {
        let source = "} __global__ __launch_bounds__(1) void é(int a) {\nextern __shared__ int s[];\n\
                      __shared__ alignas(8) char c['\\'']; asm(R\"(x)\");\n\
                      [[gnu::shared]] volatile int v[2], *p __attribute__((shared, launch_bounds(1)));\n\
                      do switch (a) case 1: if (*p) v[0] <<= [&]() { int i; }; else for (;;) ; while (a); }\n\
                      typedef int I; template <class T> void f() { I a[2], b = (I)(c) + static_cast<T>(T(d)); }";
        for (end, _) in source.char_indices() {
            for form in [KernelForm::Launchable, KernelForm::Checked] {
                let output = rewrite(&source[..end], form);
                assert_eq!(output.matches('\n').count(), source[..end].matches('\n').count());
            }
        }
    }
}
