//! CUDA's keywords are macros for attributes, and some sources write those instead. This turns
//! them back into the keywords.

use std::ops::Range;

use super::editor::Editor;

/// Those that mean nothing on the CPU.
const IGNORED: [&str; 9] = [
    "device",
    "host",
    "constant",
    "managed",
    "grid_constant",
    "maxnreg",
    "device_builtin",
    "cudart_builtin",
    "nv_pure",
];

pub(super) fn spell_as_keywords(source: &str) -> String {
    let mut editor = Editor::new(source);
    let mut at = 0;
    while editor.all().contains(&at) {
        let next = editor.text(at + 1);
        at = match editor.text(at) {
            "__attribute__" | "__attribute" if (next, editor.text(at + 2)) == ("(", "(") => {
                editor.attributes(at..editor.after(at + 1), at + 2)
            }
            "[" if next == "[" => editor.attributes(at..editor.after(at), at + 1),
            "__shared__" => {
                editor.erase(at..at + 1);
                editor.mark_shared(at..at + 1);
                at + 1
            }
            "__noinline__" => {
                editor.replace(at, "__attribute__((noinline))");
                at + 1
            }
            _ => at + 1,
        };
    }
    editor.finish()
}

impl Editor<'_> {
    /// Takes CUDA's attributes out of the `list` in `whole`, and gives where that ends.
    fn attributes(&mut self, whole: Range<usize>, list: usize) -> usize {
        let mut is_empty = true;
        for item in self.split(self.inside(list), ",").into_iter().filter(|it| !it.is_empty()) {
            // The name may have a scope, as in `gnu::shared`.
            let name = if self.text(item.start + 1) == ":" { item.start + 3 } else { item.start };
            let keywords = match self.text(name).trim_matches('_') {
                "shared" => {
                    self.mark_shared(whole.clone());
                    String::new()
                }
                "global" => " __global__ ".into(),
                "launch_bounds" => format!(" __launch_bounds__{} ", self.copy(name + 1..item.end)),
                name if IGNORED.contains(&name) => String::new(),
                _ => {
                    is_empty = false;
                    continue;
                }
            };
            self.erase(item);
            self.insert_before(whole.end, &keywords);
        }
        if is_empty {
            self.erase(whole.clone());
        }
        whole.end
    }

    /// Puts `__shared__` after the tokens that `spelled` it, or in front of the declaration if they
    /// come after its name.
    fn mark_shared(&mut self, spelled: Range<usize>) {
        let is_attribute = |&at: &usize| self.is_annotation(at) || self.text(at) == "(";
        let next = self.outer(spelled.end..usize::MAX).find(|at| !is_attribute(at));
        if next.is_some_and(|at| matches!(self.text(at), ";" | ",")) {
            self.prepend(self.declaration_start(spelled.start), "__shared__ ");
        } else if spelled.len() == 1 {
            self.replace(spelled.start, "__shared__");
        } else {
            self.insert_before(spelled.end, " __shared__ ");
        }
    }
}
