//! NVIDIA's portable assembly. Only its heading and the kernels' declarations are read.

use std::iter::Peekable;

use super::{Target, damaged};
use crate::{KernelInfo, Result, Version, text};

/// PTX as the driver takes it, and what it declares.
pub(super) struct Ptx {
    pub text: String,
    pub version: Version,
    pub target: Target,
    pub kernels: Vec<KernelInfo>,
}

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

/// `None` if it does not start as PTX does.
pub(super) fn read(image: &[u8]) -> Result<Option<Ptx>> {
    let Ok(text) = text::decode("the PTX", image) else { return Ok(None) };
    if Tokens(&text).next() != Some(".version") {
        return Ok(None);
    }
    // The assembler refuses other characters than ASCII even in a comment or a file name.
    let text =
        text::whole("the PTX", text.trim_end_matches('\0'))?.replace(|c: char| !c.is_ascii(), "?");
    let mut tokens = Tokens(&text).peekable();
    tokens.next();
    let (version, target) =
        heading(&mut tokens).ok_or_else(|| damaged("the PTX has no `.version` and `.target`"))?;
    let kernels = kernels(tokens)?;
    Ok(Some(Ptx { text, version, target, kernels }))
}

/// `8.0 .target sm_90, debug`
fn heading(tokens: &mut Peekable<Tokens<'_>>) -> Option<(Version, Target)> {
    let major = tokens.next()?.parse().ok()?;
    let minor = tokens.next()?.strip_prefix('.')?.parse().ok()?;
    tokens.next_if_eq(&".target")?;
    loop {
        let word = tokens.next()?;
        if let Some(number) = word.strip_prefix("sm_").or(word.strip_prefix("compute_")) {
            return Some((Version::new(major, minor), format!("compute_{number}").parse().ok()?));
        }
        tokens.next_if_eq(&",")?;
    }
}

fn kernels(mut tokens: Peekable<Tokens<'_>>) -> Result<Vec<KernelInfo>> {
    let (mut kernels, mut declared, mut depth) = (Vec::new(), None, 0usize);
    while let Some(token) = tokens.next() {
        match token {
            ".entry" => declared = Some(declaration(&mut tokens)?),
            // One may stand between a kernel's parameters and its body.
            ".pragma" => drop(tokens.find(|&token| token == ";")),
            // A declaration without a body is not a kernel of this image.
            ";" => declared = None,
            "{" => {
                kernels.extend(declared.take());
                depth += 1;
            }
            "}" => {
                depth = depth.checked_sub(1).ok_or_else(|| damaged("the PTX has a stray `}`"))?
            }
            _ => {}
        }
    }
    if depth > 0 || declared.is_some() {
        return Err(damaged("the PTX ends within a definition"));
    }
    Ok(kernels)
}

fn declaration(tokens: &mut Peekable<Tokens<'_>>) -> Result<KernelInfo> {
    let name = tokens.next().ok_or_else(|| damaged("a kernel has no name"))?.to_owned();
    let mut list = Vec::new();
    if tokens.next_if_eq(&"(").is_some() {
        list.extend(tokens.take_while(|&token| token != ")"));
    }
    let parameters = list.split(|&token| token == ",").filter(|parameter| !parameter.is_empty());
    let argument_sizes = (parameters.map(size).collect::<Option<_>>())
        .ok_or_else(|| damaged(format_args!("a parameter of `{name}` has no size")))?;
    Ok(KernelInfo { name, argument_sizes })
}

/// The size of `.param .u64 name`, or of `.param .align 8 .b8 name[24]`.
fn size(parameter: &[&str]) -> Option<usize> {
    let element = parameter.iter().find_map(|token| match *token {
        ".texref" | ".samplerref" | ".surfref" => Some(8),
        ".f16x2" | ".bf16x2" => Some(4),
        ".bf16" => Some(2),
        _ => {
            let bits = token.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?;
            bits.parse().ok().map(|bits: usize| bits / 8)
        }
    })?;
    let mut counts = parameter.windows(2).filter(|pair| pair[0] == "[");
    counts.try_fold(element, |size, pair| size.checked_mul(integer(pair[1])?))
}

/// A literal as in C, or in binary.
fn integer(literal: &str) -> Option<usize> {
    let literal = literal.trim_end_matches('U').to_ascii_lowercase();
    let mut radixes = [("0x", 16), ("0b", 2), ("0", 8), ("", 10)].into_iter();
    radixes.find_map(|(mark, radix)| usize::from_str_radix(literal.strip_prefix(mark)?, radix).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_scalars_pointers_and_structs_but_not_comments_or_declarations() {
        let ptx = br#".version 8.0 // .entry commented()
            .target texmode_independent, sm_90a
            .file 1 "a .entry b" /* .entry hidden() {} */
            .extern .entry elsewhere(.param .u32 a);
            .visible .entry first(.param .f32 a, .param .u64 .ptr .global .align 1 b,
                .param .align 8 .b8 c[24], .param .u8 d, .param .b32 e[0x2][3], .param .texref f)
                .maxntid 128, 1, 1 { ret; }
            .entry second() .pragma "nounroll"; { ret; }"#;
        let ptx = read(ptx).unwrap().unwrap();
        assert_eq!((ptx.version, ptx.target.name()), (Version::new(8, 0), "compute_90a"));
        let found: Vec<_> =
            ptx.kernels.into_iter().map(|kernel| (kernel.name, kernel.argument_sizes)).collect();
        assert_eq!(found, [("first".into(), vec![4, 8, 24, 1, 24, 8]), ("second".into(), vec![])]);
    }
}
