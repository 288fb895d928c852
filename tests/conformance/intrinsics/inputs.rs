//! The three words that each thread of a kernel is given.
//!
//! The stored results belong to these very inputs, so they come from a generator that is written
//! out here, which no update of a crate can change.

use polygpu::{bf16, f16};

pub type Inputs = Vec<[u64; 3]>;

/// Of the kinds that are not exhaustive.
const COUNT: usize = 8192;

/// SplitMix64.
struct Generator(u64);

impl Generator {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    }

    fn below(&mut self, end: u64) -> u64 {
        self.next() % end
    }
}

/// Every triple of `edges`, and then seeded ones.
fn edges_then(edges: &[u64], mut seeded: impl FnMut(&mut Generator) -> [u64; 3]) -> Inputs {
    let (n, mut generator) = (edges.len(), Generator(11));
    let crossed = (0..n * n * n).map(|i| [edges[i % n], edges[i / n % n], edges[i / n / n]]);
    crossed.chain(std::iter::repeat_with(|| seeded(&mut generator))).take(COUNT).collect()
}

/// Each 16-bit value in the low half of the first word, and each again, in another order, above it.
pub fn every_value() -> Inputs {
    (0..1 << 16).map(|low: u64| [low | ((low * 40_503 + 77) & 0xffff) << 16, 0, 0]).collect()
}

pub fn integers() -> Inputs {
    let edges = [
        0,
        1,
        31,
        0x7fff,
        65_520,
        0x0100_0001,
        0x7f80_ff01,
        0x7fff_ffff,
        0x8000_0000,
        0x8000_8000,
        0x8080_8080,
        0xffff_ffff,
        i64::MAX as u64,
        1 << 63,
        u64::MAX,
    ];
    // Of every length, and of both signs.
    edges_then(&edges, |generator| {
        [(); 3]
            .map(|()| ((generator.next() as i64) >> generator.below(64).saturating_sub(8)) as u64)
    })
}

/// An IEEE format.
#[derive(Clone, Copy)]
pub struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
}

pub const HALF: Format = Format { exponent_bits: 5, mantissa_bits: 10 };
pub const BFLOAT16: Format = Format { exponent_bits: 8, mantissa_bits: 7 };
pub const FLOAT: Format = Format { exponent_bits: 8, mantissa_bits: 23 };
pub const DOUBLE: Format = Format { exponent_bits: 11, mantissa_bits: 52 };

impl Format {
    pub fn values(self) -> Inputs {
        let (unit, top) = (1u64 << self.mantissa_bits, (1 << self.exponent_bits) - 1);
        let (sign, infinity, one) = (unit << self.exponent_bits, top * unit, top / 2 * unit);
        let signed = [0, 1, one, infinity - 1, infinity].map(|bits| [bits, sign | bits]);
        let edges =
            [signed.as_flattened(), &[unit, one + 1, one - 1, infinity | (unit / 2)]].concat();
        // Sums matter when the exponents are close, and ties need mantissas with few bits.
        edges_then(&edges, |generator| {
            let spread =
                [4, 2 * u64::from(self.mantissa_bits), 140, top][generator.below(4) as usize];
            [(); 3].map(|()| {
                let exponent = top / 2 - spread.min(top) / 2 + generator.below(spread.min(top));
                let mantissa = generator.next() << generator.below(self.mantissa_bits.into());
                (generator.next() & sign) | (exponent * unit) | (mantissa % unit)
            })
        })
    }

    /// [`values`](Self::values), each with another above it.
    pub fn pairs(self) -> Inputs {
        let values = self.values();
        let others = values.iter().cycle().skip(211);
        values
            .iter()
            .zip(others)
            .map(|(low, high)| [0, 1, 2].map(|i| low[i] | high[i] << 16))
            .collect()
    }
}

pub fn around_halves() -> Inputs {
    around(|bits| f16::from_bits(bits).to_f64(), 65536.0)
}

/// These hold every value and every tie of the 8-bit floats too.
pub fn around_bfloats() -> Inputs {
    around(|bits| bf16::from_bits(bits).to_f64(), 2f64.powi(128))
}

/// Each value of a 16-bit float, the tie after it, and the neighbours of both: as a float, as a
/// double, and as the float that came before. `end` would follow the largest finite value.
fn around(widen: fn(u16) -> f64, end: f64) -> Inputs {
    let points = (0..=u16::MAX).flat_map(|bits| {
        let (value, next) = (widen(bits), widen(bits.wrapping_add(1)));
        let next = if next.is_infinite() { end.copysign(next) } else { next };
        // The sign of a NaN that arithmetic gives depends on the CPU.
        [value, (value + next) / 2.0].map(|point| if point.is_nan() { f64::NAN } else { point })
    });
    let neighbours = points.flat_map(|point| {
        let single = point as f32;
        [
            (single.next_down(), point.next_down()),
            (single, point),
            (single.next_up(), point.next_up()),
        ]
    });
    let inputs = neighbours.scan(0, |earlier, (single, double)| {
        let single = single.to_bits().into();
        Some([single, double.to_bits(), std::mem::replace(earlier, single)])
    });
    inputs.collect()
}
