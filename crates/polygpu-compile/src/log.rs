//! Reading the errors of NVRTC, clang and GCC.

/// How the three say that they do not know a name, or a function of that name for these arguments.
const UNKNOWN: [&str; 18] = [
    "Unresolved extern function",
    "is undefined",
    "no instance of overloaded function",
    "has no member",
    "open source file",
    "undeclared identifier",
    "unknown type name",
    "no matching function",
    "no member named",
    "no template named",
    "no type named",
    "file not found",
    "was not declared",
    "has not been declared",
    "does not name a",
    "is not a member of",
    "there are no arguments to",
    "No such file",
];

/// The names and files that the errors in `log` call unknown.
pub(super) fn unknown_names(log: &str) -> impl Iterator<Item = &str> {
    let messages = log
        .lines()
        .filter_map(|line| Some(line.split_once("error: ").or(line.split_once("ptxas fatal"))?.1));
    messages.filter(|message| UNKNOWN.iter().any(|words| message.contains(words))).flat_map(
        |text| {
            let text = text.split("did you mean").next().unwrap_or(text);
            // GCC quotes a whole call, and does not quote a missing file.
            let quoted = text.split(['"', '\'']).skip(1).step_by(2);
            let names = quoted.filter_map(|name| name.split(['(', '<']).next());
            names.chain(text.split_once(": No such file").map(|(file, _)| file))
        },
    )
}

/// A line of source that the log points to, as the place of an error or on the way to one.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Place<'a> {
    pub file: &'a str,
    pub line: usize,
    pub message: &'a str,
}

/// In the order of the log. NVRTC writes `file(line):`, and the others `file:line:`.
pub(super) fn places(log: &str) -> impl Iterator<Item = Place<'_>> {
    log.lines().filter(|text| !text.contains("warning")).filter_map(|text| {
        let text = text.trim_start().trim_start_matches("In file included ");
        let text = text.strip_prefix("from ").unwrap_or(text);
        text.match_indices([':', '(']).find_map(|(at, opening)| {
            let rest = &text[at + 1..];
            let (number, message) =
                if opening == "(" { rest.split_once("):") } else { rest.split_once([':', ',']) }?;
            Some(Place { file: &text[..at], line: number.parse().ok()?, message })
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
k.cu:6:1: error: unknown type name 'half2'; did you mean 'half'?
k.cu:7:9: error: no matching function for call to 'atomicAdd(half*, half)'
k.cu:8:10: fatal error: mma.h: No such file or directory
k.cu:9:1: error: redefinition of 'own'";

    #[test]
    fn each_compilers_unknown_names_are_found() {
        let names: Vec<_> = unknown_names(LOG).collect();
        assert_eq!(names, ["INFINITY", "half2", "atomicAdd", "mma.h"]);
    }

    #[test]
    fn each_compilers_places_are_found() {
        let found: Vec<_> = places(LOG).take(3).map(|place| (place.file, place.line)).collect();
        assert_eq!(found, [("a (1).cu", 3), ("C:/k.cu", 5), ("k.cu", 6)]);
    }
}
