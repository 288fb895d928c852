//! Shared memory.
//!
//! - `__shared__` becomes `thread_local`, since a block has its thread to itself.
//! - `extern __shared__` becomes a reference to the thread's dynamic shared memory. (Aliasing such
//!   arrays in the linker would miscompile: the compiler takes them to be distinct.)

use std::collections::HashSet;

use super::editor::Editor;
use super::lex;

impl<'a> Editor<'a> {
    /// `declared` are the dynamic arrays that the scope has already.
    pub(super) fn shared(&mut self, at: usize, declared: &mut HashSet<&'a str>) {
        let start = self.declaration_start(at);
        let end = self.find(at, &[";", "}"]).unwrap_or(at);
        let parts: Vec<_> = self.outer(start..end).collect();
        if parts.iter().any(|&at| self.text(at) == "extern") {
            return self.dynamic_shared(&parts, end, declared);
        }
        // Kernels read shared arrays through wider types than they declare them with.
        self.replace(at, "thread_local __attribute__((aligned(128)))");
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
                "extern" => self.replace(at, "static"),
                "__shared__" => self.replace(at, "thread_local"),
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
            let reference = if declared.insert(self.text(name)) {
                format!("(&{})", self.text(name))
            } else {
                format!("(&__polygpu_repeat_{name})")
            };
            self.replace(name, reference);
            self.prepend(end, " = ::__polygpu::DynamicShared{}");
        }
    }
}
