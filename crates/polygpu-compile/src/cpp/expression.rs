//! Integer expressions, some of whose operands may be unknown.

/// `None` if it is not known.
pub(crate) type Value = Option<i128>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term<'a> {
    Value(Value),
    Operator(&'a str),
}

impl<'a> Term<'a> {
    /// The term for a token that is not a name.
    pub fn of(text: &'a str) -> Self {
        let is_literal = text.starts_with(|c: char| c.is_ascii_digit() || c == '\'');
        if is_literal { Self::Value(integer(text)) } else { Self::Operator(text) }
    }
}

/// The value of an integer literal.
pub(crate) fn integer(literal: &str) -> Value {
    let digits = literal.to_ascii_lowercase().replace('\'', "");
    let digits = digits.trim_end_matches(['u', 'l']);
    let mut radixes = [("0x", 16), ("0b", 2), ("0", 8), ("", 10)].into_iter();
    let value = radixes
        .find_map(|(mark, radix)| u64::from_str_radix(digits.strip_prefix(mark)?, radix).ok());
    value.filter(|_| !literal.starts_with('\'')).map(i128::from)
}

/// The binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// The parser recurses, so it takes no more than this.
const MAX_TERMS: usize = 500;

/// The value of `terms`. It is unknown too if they are not one expression.
pub(crate) fn evaluate(terms: &[Term<'_>]) -> Value {
    let mut parser = Parser((terms.len() <= MAX_TERMS).then_some(terms)?);
    parser.conditional().filter(|_| parser.0.is_empty())?
}

/// Each method gives `None` for bad syntax.
struct Parser<'a>(&'a [Term<'a>]);

impl Parser<'_> {
    fn take(&mut self, operator: &'static str) -> Option<()> {
        self.0 = self.0.strip_prefix(&[Term::Operator(operator)])?;
        Some(())
    }

    fn conditional(&mut self) -> Option<Value> {
        let condition = self.binary(0)?;
        if self.take("?").is_none() {
            return Some(condition);
        }
        let then = self.conditional()?;
        self.take(":")?;
        let otherwise = self.conditional()?;
        Some(condition.and_then(|it| if it != 0 { then } else { otherwise }))
    }

    fn binary(&mut self, loosest: usize) -> Option<Value> {
        let mut left = self.unary()?;
        while let [Term::Operator(operator), rest @ ..] = self.0
            && let Some(level) = (loosest..LEVELS.len()).find(|&it| LEVELS[it].contains(operator))
        {
            self.0 = rest;
            left = apply(operator, left, self.binary(level + 1)?);
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Value> {
        Some(match *self.0.split_off_first()? {
            Term::Value(value) => value,
            Term::Operator("(") => self.conditional().filter(|_| self.take(")").is_some())?,
            Term::Operator("!") => self.unary()?.map(|it| (it == 0).into()),
            Term::Operator("~") => self.unary()?.map(|it| !it),
            Term::Operator("-") => self.unary()?.and_then(i128::checked_neg),
            Term::Operator("+") => self.unary()?,
            Term::Operator(_) => return None,
        })
    }
}

fn apply(operator: &str, left: Value, right: Value) -> Value {
    let either = |holds: fn(i128) -> bool| left.is_some_and(holds) || right.is_some_and(holds);
    match operator {
        "&&" | "*" if either(|it| it == 0) => return Some(0),
        "||" if either(|it| it != 0) => return Some(1),
        _ => {}
    }
    let (a, b) = (left?, right?);
    match operator {
        "&&" => Some(1),
        "||" => Some(0),
        "|" => Some(a | b),
        "^" => Some(a ^ b),
        "&" => Some(a & b),
        "==" => Some((a == b).into()),
        "!=" => Some((a != b).into()),
        "<" => Some((a < b).into()),
        "<=" => Some((a <= b).into()),
        ">" => Some((a > b).into()),
        ">=" => Some((a >= b).into()),
        "<<" => a.checked_shl(b.try_into().ok()?),
        ">>" => a.checked_shr(b.try_into().ok()?),
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        _ => a.checked_rem(b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_operand_matters_only_where_it_decides() {
        let cases = [
            ("1 + 2 * 3 << 1 == 0xeu", Some(1)),
            ("- ( 7 - 2 - 1 ) % 3 ? 010 : 1 / 0", Some(8)),
            ("x && ! 1 || 0 * x", Some(0)),
            ("x || ~ 0", Some(1)),
            ("x && 1", None),
            ("1 / 0", None),
            ("( 1", None),
            ("1 2", None),
        ];
        for (text, expected) in cases {
            let term = |word| if word == "x" { Term::Value(None) } else { Term::of(word) };
            assert_eq!(evaluate(&Vec::from_iter(text.split(' ').map(term))), expected, "{text}");
        }
    }
}
