//! NVIDIA's portable assembly. Only the kernels' declarations are read.

use super::damaged;
use crate::Result;
use crate::backend::KernelInfo;

/// Words and punctuation, without comments and strings.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        loop {
            let text = self.0.trim_start();
            let skipped =
                [("//", "\n"), ("/*", "*/"), ("\"", "\"")].into_iter().find_map(|(open, close)| {
                    Some(text.strip_prefix(open)?.split_once(close).map_or("", |(_, rest)| rest))
                });
            if let Some(rest) = skipped {
                self.0 = rest;
                continue;
            }
            let first = text.chars().next()?;
            let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%');
            let rest = &text[first.len_utf8()..];
            self.0 = if first == '.' || is_word(first) {
                rest.trim_start_matches(is_word)
            } else {
                rest
            };
            return Some(&text[..text.len() - self.0.len()]);
        }
    }
}

pub(crate) fn kernels(image: &[u8]) -> Result<Vec<KernelInfo>> {
    let text = String::from_utf8_lossy(image);
    let mut tokens = Tokens(&text).peekable();
    let mut kernels = Vec::new();
    while tokens.any(|token| token == ".entry") {
        let name = tokens.next().ok_or_else(|| damaged("a kernel has no name"))?.to_owned();
        let mut argument_sizes = Vec::new();
        if tokens.next_if_eq(&"(").is_some() {
            let list: Vec<_> = tokens.by_ref().take_while(|&token| token != ")").collect();
            for parameter in
                list.split(|&token| token == ",").filter(|parameter| !parameter.is_empty())
            {
                argument_sizes.push(
                    size(parameter).ok_or_else(|| {
                        damaged(format_args!("a parameter of `{name}` has no size"))
                    })?,
                );
            }
        }
        // A declaration without a body is not a kernel of this image.
        if tokens.find(|&token| matches!(token, "{" | ";")) == Some("{") {
            kernels.push(KernelInfo { name, argument_sizes });
        }
    }
    Ok(kernels)
}

/// The size of `.param .u64 name`, or of `.param .align 8 .b8 name[24]`.
fn size(parameter: &[&str]) -> Option<usize> {
    let bits: usize = parameter.iter().find_map(|token| {
        token.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok()
    })?;
    match parameter {
        [.., "[", count, "]"] => (bits / 8).checked_mul(count.parse().ok()?),
        _ => Some(bits / 8),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_scalars_pointers_and_structs_but_not_comments_or_declarations() {
        let ptx = br#".version 8.0 // .entry commented()
            .file 1 "a .entry b" /* .entry hidden() {} */
            .extern .entry elsewhere(.param .u32 a);
            .visible .entry first(.param .f32 a, .param .u64 .ptr .global .align 1 b,
                .param .align 8 .b8 c[24], .param .u8 d) .maxntid 128, 1, 1 { ret; }
            .entry second() { ret; }"#;
        let found: Vec<_> = kernels(ptx)
            .unwrap()
            .into_iter()
            .map(|kernel| (kernel.name, kernel.argument_sizes))
            .collect();
        assert_eq!(found, [("first".into(), vec![4, 8, 24, 1]), ("second".into(), vec![])]);
    }
}
