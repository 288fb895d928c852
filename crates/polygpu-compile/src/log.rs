//! Reading the errors of NVRTC, clang and GCC.

/// A line of source that the log points to, as the place of an error or on the way to one.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Diagnostic<'a> {
    pub file: &'a str,
    pub line: usize,
    pub message: &'a str,
}

/// In the order of the log. NVRTC writes `file(line):`, and the others `file:line:`.
pub(super) fn diagnostics(log: &str) -> impl Iterator<Item = Diagnostic<'_>> {
    log.lines().filter(|text| !text.contains("warning")).filter_map(|text| {
        let text = text.trim_start().trim_start_matches("In file included ");
        let text = text.strip_prefix("from ").unwrap_or(text);
        text.match_indices([':', '(']).find_map(|(at, opening)| {
            let rest = &text[at + 1..];
            let (number, message) =
                if opening == "(" { rest.split_once("):") } else { rest.split_once([':', ',']) }?;
            Some(Diagnostic { file: &text[..at], line: number.parse().ok()?, message })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "\
a (1).cu(3): error: identifier \"INFINITY\" is undefined
k.cu:4:2: warning: unused variable 'quiet'
In file included from C:/k.cu:5,
k.cu:6:1: error: unknown type name 'half2'; did you mean 'half'?";

    #[test]
    fn each_compilers_diagnostics_are_found() {
        let found: Vec<_> =
            diagnostics(LOG).take(3).map(|diagnostic| (diagnostic.file, diagnostic.line)).collect();
        assert_eq!(found, [("a (1).cu", 3), ("C:/k.cu", 5), ("k.cu", 6)]);
    }
}
