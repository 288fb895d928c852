//! Refusing warp operations that are known to go wrong on AMD's cards.
//!
//! On NVIDIA's, a warp operation in one branch waits for the lanes in another, and pairs up with
//! theirs. AMD's lanes run in lockstep, one branch after the other, so the two never meet. That is
//! certain to happen where both branches of an `if` or a `?:` have an operation of the whole warp, and
//! the condition differs between the lanes of the first warp.

use std::collections::{HashMap, HashSet};
use std::iter::successors;
use std::ops::Range;

use crate::cpp::expression::{Term, Value, evaluate};
use crate::cpp::lex::{Token, is_word, partners, text_at};
use crate::cpp::preprocess::Preprocessed;
use crate::{Error, ErrorKind, Result};

const LANES: usize = 32;
/// A longer expression counts as unknown.
const MAX_TOKENS: usize = 64;
/// After a branch that returns, the search for the other operation ends after this many tokens.
const MAX_REST: usize = 1000;

pub(crate) fn check(code: &Preprocessed<'_>) -> Result<()> {
    let tokens = &code.tokens[..];
    if tokens.iter().filter(|token| is_warp_operation(&token.text)).count() < 2 {
        return Ok(());
    }
    let mut walk = Walk { tokens, partners: partners(tokens), ..Walk::default() };
    // The places of the operations of a whole warp, and of the branches that divide one.
    let (mut operations, mut divided) = (Vec::new(), Vec::new());
    for index in 0..tokens.len() {
        match (walk.at(index), walk.at(index + 1)) {
            ("?", _) => divided.extend(walk.dividing_choice(index)),
            (text, _) if !is_word(text) => {}
            ("if", "(") => divided.extend(walk.dividing_if(index + 1)),
            (name, "(") if is_warp_operation(name) && walk.has_full_mask(index + 1) => {
                operations.push(index);
            }
            _ => walk.track(index),
        }
    }
    let first_within = |branch: Range<usize>| {
        let next = operations.get(operations.partition_point(|&at| at < branch.start));
        next.copied().filter(|at| branch.contains(at))
    };
    let pair =
        divided.into_iter().find_map(|[one, other]| first_within(one).zip(first_within(other)));
    let Some((first, second)) = pair.map(|(first, second)| (&tokens[first], &tokens[second]))
    else {
        return Ok(());
    };
    let message = format!(
        "{}:{}: this `{}` would have to meet the `{}` of line {} in the other branch, and on AMD's \
         cards the lanes of a warp run one branch after the other",
        code.files[first.file as usize].name, first.line, first.text, second.text, second.line
    );
    Err(Error::new(ErrorKind::Compile, message)
        .with_advice("choose the operands in the branches, and have one warp operation after them"))
}

fn is_warp_operation(name: &str) -> bool {
    name == "__syncwarp" || name.starts_with("__") && name.ends_with("_sync")
}

#[derive(Default)]
struct Walk<'a> {
    tokens: &'a [Token<'a>],
    partners: Vec<usize>,
    /// The value in each lane of the variables that are known.
    variables: HashMap<&'a str, Vec<i128>>,
    /// The functions that can change an integer which they are given.
    take_references: HashSet<&'a str>,
}

impl<'a> Walk<'a> {
    fn at(&self, index: usize) -> &'a str {
        text_at(self.tokens, index)
    }

    /// Notes what the name at `index` is declared as, or that it changes.
    fn track(&mut self, index: usize) {
        let [before, name, next] = [index.wrapping_sub(1), index, index + 1].map(|it| self.at(it));
        let is_integer =
            matches!(before, "int" | "unsigned" | "auto" | "const") || before.ends_with("_t");
        let is_assigned = next.ends_with('=') && !matches!(next, "==" | "!=" | "<=" | ">=");
        let is_stepped = [before, next].iter().any(|it| matches!(*it, "++" | "--"));
        let is_lent = before == "&" && matches!(self.at(index.wrapping_sub(2)), "(" | "," | "=");
        if next == "(" {
            self.track_call(index);
        }
        if is_integer
            && next == "="
            && let Some(values) = self.values(index + 2)
        {
            self.variables.insert(name, values);
        } else if is_assigned || is_stepped || is_lent || is_word(before) && before != "return" {
            self.variables.remove(name);
        }
    }

    /// Forgets the arguments of the function at `index`, if it takes any by reference.
    fn track_call(&mut self, index: usize) {
        let list = (index + 2..self.partners[index + 1]).take(MAX_TOKENS);
        let words = Vec::from_iter(list.map(|it| self.at(it)));
        if is_word(self.at(index.wrapping_sub(1))) && words.contains(&"&") {
            self.take_references.insert(self.at(index));
        } else if self.take_references.contains(self.at(index)) {
            words.into_iter().for_each(|word| _ = self.variables.remove(word));
        }
    }

    /// The branches of the `if` whose parenthesis is at `open`, if lanes take both.
    fn dividing_if(&self, open: usize) -> Option<[Range<usize>; 2]> {
        let close = self.partners[open];
        let then = self.lanes_differ(open + 1..close).then(|| self.branch(close + 1))??;
        if self.at(then.end) == "else" {
            return Some([then.clone(), self.branch(then.end + 1)?]);
        }
        // After a branch that returns, the rest of the block is the other branch.
        let first = then.start + usize::from(self.at(then.start) == "{");
        let returns = self.outer(first).take_while(|at| then.contains(at)).any(|at| {
            self.at(at) == "return" && (at == first || matches!(self.at(at - 1), ";" | "}"))
        });
        let end = returns.then(|| self.outer(then.end).take(MAX_REST).last())??;
        Some([then.clone(), then.end..self.partners[end] + 1])
    }

    /// The tokens from `start` to the end of its block, without those within brackets.
    fn outer(&self, start: usize) -> impl Iterator<Item = usize> {
        let next = |&at: &usize| Some(self.partners.get(at)?.max(&at) + 1);
        std::iter::successors(Some(start), next).take_while(|&at| !matches!(self.at(at), "" | "}"))
    }

    /// The same for the `?` at `mark`.
    fn dividing_choice(&self, mark: usize) -> Option<[Range<usize>; 2]> {
        let back = |&at: &usize| self.partners[at].min(at).checked_sub(1);
        let is_edge = |&at: &usize| match self.at(at) {
            "==" | "!=" | "<=" | ">=" => false,
            text => text.ends_with('=') || matches!(text, "(" | "[" | "," | ";" | "return"),
        };
        let edge = successors(Some(mark), back).take(MAX_TOKENS).find(is_edge)?;
        let end_from = |start: usize| {
            let on = |&at: &usize| Some(self.partners.get(at)?.max(&at) + 1);
            let is_end = |&at: &usize| matches!(self.at(at), "?" | ":" | "," | ";" | ")" | "]");
            successors(Some(start), on).take(MAX_TOKENS).find(is_end)
        };
        let colon = end_from(mark + 1).filter(|&at| self.at(at) == ":")?;
        let branches = [mark..colon, colon..end_from(colon + 1)?];
        self.lanes_differ(edge + 1..mark).then_some(branches)
    }

    fn lanes_differ(&self, condition: Range<usize>) -> bool {
        let values = (0..LANES).map(|lane| self.value(condition.clone(), lane));
        (values.collect::<Option<Vec<_>>>())
            .is_some_and(|it| it.contains(&0) && it.iter().any(|&value| value != 0))
    }

    fn has_full_mask(&self, open: usize) -> bool {
        self.at(open + 1) == ")"
            || self
                .values(open + 1)
                .is_some_and(|it| it.iter().all(|&mask| mask as u32 == u32::MAX))
    }

    /// The value in each lane of the expression that begins at `start`.
    fn values(&self, start: usize) -> Option<Vec<i128>> {
        let mut end = start;
        while !matches!(self.at(end), "," | ";" | ")" | "") {
            end = (end - start < MAX_TOKENS).then(|| self.partners[end].max(end) + 1)?;
        }
        (0..LANES).map(|lane| self.value(start..end, lane)).collect()
    }

    fn value(&self, Range { start: mut index, end }: Range<usize>, lane: usize) -> Value {
        let mut terms = Vec::new();
        while index < end && terms.len() < MAX_TOKENS {
            let (term, length) = match [0, 1, 2].map(|offset| self.at(index + offset)) {
                ["threadIdx", ".", "x"] | ["polygpu_lane_id", "(", ")"] => {
                    (Term::Value(Some(lane as i128)), 3)
                }
                ["blockIdx", ".", _] => (Term::Value(Some(0)), 3),
                [_, ".", _] => (Term::Value(None), 3),
                ["warpSize", ..] => (Term::Value(Some(LANES as i128)), 1),
                [name, ..] if is_word(name) => {
                    (Term::Value(self.variables.get(name).map(|it| it[lane])), 1)
                }
                [text, ..] => (Term::of(text), 1),
            };
            terms.push(term);
            index += length;
        }
        evaluate(&terms).filter(|_| index == end)
    }

    /// The block or plain statement that begins at `start`.
    fn branch(&self, start: usize) -> Option<Range<usize>> {
        let mut index = start;
        loop {
            match self.at(index) {
                "" | "if" | "}" => return None,
                ";" | "{" => return Some(start..self.partners[index] + 1),
                _ => index = self.partners[index].max(index) + 1,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::cpp::preprocess::preprocess_alone;

    fn is_refused(declarations: &str, condition: &str, mask: &str) -> bool {
        let text = format!(
            "void k(int n) {{ {declarations}; if ({condition}) {{ a = __shfl_sync({mask}, a, 0); }}
             else b = __shfl_sync({mask}, b, 0); }}"
        );
        super::check(&preprocess_alone(&text)).is_err()
    }

    #[test]
    fn branches_that_divide_a_warp_are_refused() {
        assert!(is_refused("", "threadIdx.x < 16", "0xffffffff"));
        assert!(is_refused("constexpr unsigned all = ~0u; int t = threadIdx.x", "t & 1", "all"));
        assert!(is_refused(
            "int i = blockIdx.x * blockDim.x + threadIdx.x",
            "i % warpSize == 0",
            "-1"
        ));
    }

    #[test]
    fn branches_that_may_be_right_are_not() {
        assert!(!is_refused("", "threadIdx.x < 32", "~0u"));
        assert!(!is_refused("", "threadIdx.x < n", "~0u"));
        assert!(!is_refused("", "threadIdx.x < 16", "__activemask()"));
        assert!(!is_refused("int t = threadIdx.x; t /= 32", "t & 1", "~0u"));
        assert!(!is_refused("int t = threadIdx.x; } void g(int t) {", "t & 1", "~0u"));
        assert!(!is_refused("int t = threadIdx.x; to_warp(&t)", "t & 1", "~0u"));
        assert!(!is_refused(
            "void to_warp(int& n); int t = threadIdx.x; to_warp(t)",
            "t & 1",
            "~0u"
        ));
    }

    #[test]
    fn what_follows_a_branch_that_returns_is_the_other_branch() {
        for (end, is_refused) in [("return;", true), ("if (n) return;", false), ("", false)] {
            let text =
                format!("{{ if (threadIdx.x < 16) {{ __syncwarp(); {end} }} __syncwarp(); }}");
            assert_eq!(super::check(&preprocess_alone(&text)).is_err(), is_refused, "{text}");
        }
    }

    #[test]
    fn a_conditional_expression_has_branches_too() {
        for (condition, is_refused) in [("(threadIdx.x & 1) == 0", true), ("n < 16", false)] {
            let text =
                format!("x = {condition} ? __shfl_sync(~0u, a, 0) : __shfl_sync(~0u, b, 1);");
            assert_eq!(super::check(&preprocess_alone(&text)).is_err(), is_refused, "{text}");
        }
    }
}
