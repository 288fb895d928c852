//! Gives each kernel a descriptor.
//!
//! A kernel's body moves into a local class, next to a static descriptor. That variable's mangled
//! name holds the kernel's own, so overloads, namespaces and templates need no parsing here, and one
//! run of the compiler is enough.

use super::KernelForm;
use super::editor::Editor;
use crate::format::host::abi;

impl Editor<'_> {
    /// Rewrites the kernel that is marked at `at`. `None` if this is not a definition.
    pub(super) fn kernel(&mut self, at: usize, form: KernelForm, inlines_all: bool) -> Option<()> {
        let open = self.find(at, &["{", ";"])?;
        let close = self.after(open) - 1;
        if (self.text(open), self.text(close)) != ("{", "}") {
            return None;
        }
        let parameters = (self.outer(at..open))
            .filter(|&at| self.text(at) == "(" && !self.is_annotation(at - 1))
            .last()?;
        let parameters = self.copy(parameters..self.after(parameters));
        let bounds = (self.launch_bounds(at, open))
            .map(|at| format!(", {}", self.copy(self.inside(at + 1)).trim_start()))
            .unwrap_or_default();

        // A kernel's last statement is no early return.
        if form == KernelForm::Checked && self.ends_in_return(close) {
            self.erase(close - 2..close - 1);
        }
        let descriptor = abi::KERNEL_VARIABLE;
        self.replace(at, "__attribute__((used))");
        let inlining = if inlines_all { "__attribute__((flatten)) " } else { "" };
        let start = format!("{{ struct __polygpu_body {{ {inlining}static void run{parameters} {{");
        self.replace(open, start);
        let ending = format!(
            "}} }}; __attribute__((used)) static constexpr ::__polygpu::Kernel {descriptor} = \
             ::__polygpu::describe<__polygpu_body>(&__polygpu_body::run{bounds}); \
             ::__polygpu::called_directly(&{descriptor}); }}"
        );
        self.replace(close, ending);
        Some(())
    }

    /// The `__launch_bounds__` of the kernel that is marked at `at`, and whose body starts at `open`.
    fn launch_bounds(&self, at: usize, open: usize) -> Option<usize> {
        (self.declaration_start(at)..open).find(|&at| self.text(at) == "__launch_bounds__")
    }

    /// Whether the block that ends at `close` has a last statement `return;`, under no condition.
    fn ends_in_return(&self, close: usize) -> bool {
        close > 2
            && (self.text(close - 2), self.text(close - 1)) == ("return", ";")
            && matches!(self.text(close - 3), ";" | "}")
    }

    /// Has a `return` without a value tell the checker, unless it has been erased.
    pub(super) fn early_return(&mut self, at: usize) {
        if self.is_unchanged(at) && self.text(at + 1) == ";" {
            self.replace(at, "{ ::__polygpu::returns(); return");
            self.replace(at + 1, "; }");
        }
    }
}
