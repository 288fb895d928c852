//! What a kernel's cases gave, and its short form that is stored.
//!
//! A stored file has a line for each case: the expression, a tab, and hexadecimal numbers. For an
//! exact case those are digests of eight equal ranges of the inputs. For an approximate case they
//! are the results themselves, for evenly spaced inputs.

use std::ops::Range;

use super::inputs::Inputs;

const RANGES: usize = 8;
const SAMPLES: usize = 48;

pub struct Case {
    pub expression: String,
    /// By how many steps of a 16-bit float each half of a result may differ.
    pub steps: u16,
    /// One for each input.
    pub results: Vec<u64>,
}

impl Case {
    /// The inputs that each stored number stands for.
    fn ranges(&self) -> Vec<Range<usize>> {
        let len = self.results.len();
        if self.steps == 0 {
            return (0..RANGES).map(|i| i * len / RANGES..(i + 1) * len / RANGES).collect();
        }
        (0..SAMPLES).map(|i| i * len / SAMPLES + i).map(|at| at..at + 1).collect()
    }

    fn summary(&self, range: Range<usize>) -> u64 {
        if self.steps > 0 {
            return self.results[range.start];
        }
        let mix = |digest: u64, result: &u64| {
            (digest ^ result).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
        };
        mix(self.results[range].iter().fold(1, mix), &0) & 0xff_ffff
    }

    pub fn line(&self) -> String {
        let numbers: Vec<_> =
            self.ranges().into_iter().map(|range| format!("{:x}", self.summary(range))).collect();
        format!("{}\t{}\n", self.expression, numbers.join(" "))
    }

    fn agrees(&self, ours: u64, theirs: u64) -> bool {
        // Bits in the order of their values, with the two zeros as one.
        let rank = |word: u64, half: u32| {
            let bits = (word >> (16 * half)) as u16;
            i32::from(bits & 0x7fff) * if bits >> 15 == 0 { 1 } else { -1 }
        };
        let is_near = |half| rank(ours, half).abs_diff(rank(theirs, half)) <= self.steps.into();
        ours == theirs || self.steps > 0 && is_near(0) && is_near(1)
    }

    /// Where it first differs from a stored [`line`](Self::line).
    pub fn against_line(&self, line: &str) -> Option<String> {
        let Some(numbers) = line.strip_prefix(&format!("{}\t", self.expression)) else {
            return Some(format!("{}: in its place is stored: {line}", self.expression));
        };
        let mut stored = numbers.split(' ').map(|number| u64::from_str_radix(number, 16).ok());
        let range = self.ranges().into_iter().find(|range| {
            let ours = self.summary(range.clone());
            !stored.next().flatten().is_some_and(|theirs| self.agrees(ours, theirs))
        })?;
        Some(format!("{}: differs from the stored results among inputs {range:?}", self.expression))
    }

    /// Where it first differs from NVIDIA's `results`.
    pub fn against(&self, results: &[u64], inputs: &Inputs) -> Option<String> {
        let mut wrong = (0..inputs.len()).filter(|&i| !self.agrees(self.results[i], results[i]));
        let first = wrong.next()?;
        Some(format!(
            "{}: input {first}, {:x?}, gives {:#x} and not {:#x}; {} more differ",
            self.expression,
            inputs[first],
            self.results[first],
            results[first],
            wrong.count()
        ))
    }
}
