//! Reductions on the CPU. They go in the order of the ranks, so a result is the same in every run.

use polygpu::{bf16, f16};

use crate::Reduction;
use crate::element::Type;

/// So many elements are reduced at a time.
const CHUNK: usize = 4096;

/// An element, and the arithmetic of its reductions.
trait Number: Copy {
    /// What partial results are kept in.
    type Partial: Copy;

    fn widen(self) -> Self::Partial;
    fn narrow(partial: Self::Partial) -> Self;
    fn combine(reduction: Reduction, left: Self::Partial, right: Self::Partial) -> Self::Partial;
    fn divide(sum: Self::Partial, ranks: usize) -> Self::Partial;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            type Partial = Self;

            fn widen(self) -> Self {
                self
            }

            fn narrow(partial: Self) -> Self {
                partial
            }

            fn combine(reduction: Reduction, left: Self, right: Self) -> Self {
                match reduction {
                    Reduction::Sum | Reduction::Average => left.wrapping_add(right),
                    Reduction::Product => left.wrapping_mul(right),
                    Reduction::Min => left.min(right),
                    Reduction::Max => left.max(right),
                }
            }

            fn divide(sum: Self, ranks: usize) -> Self {
                (i128::from(sum) / ranks as i128) as Self
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty: $partial:ty, $narrow:path;)*) => {$(
        impl Number for $type {
            type Partial = $partial;

            fn widen(self) -> $partial {
                self.into()
            }

            fn narrow(partial: $partial) -> Self {
                $narrow(partial)
            }

            fn combine(reduction: Reduction, left: $partial, right: $partial) -> $partial {
                match reduction {
                    Reduction::Sum | Reduction::Average => left + right,
                    Reduction::Product => left * right,
                    Reduction::Min => left.min(right),
                    Reduction::Max => left.max(right),
                }
            }

            fn divide(sum: $partial, ranks: usize) -> $partial {
                sum / ranks as $partial
            }
        }
    )*};
}

integers!(i8, u8, i32, u32, i64, u64);
floats! {
    f16: f32, f16::from_f32;
    bf16: f32, bf16::from_f32;
    f32: f32, std::convert::identity;
    f64: f64, std::convert::identity;
}

/// Reduces `count` elements at each of `inputs` into `output`, which may be one of them.
///
/// # Safety
/// There is at least one input. All have that many aligned elements, and are the caller's.
pub(super) unsafe fn reduce(
    element: Type,
    reduction: Reduction,
    inputs: &[u64],
    output: u64,
    count: usize,
) {
    let typed = match element {
        Type::I8 => reduce_as::<i8>,
        Type::U8 => reduce_as::<u8>,
        Type::I32 => reduce_as::<i32>,
        Type::U32 => reduce_as::<u32>,
        Type::I64 => reduce_as::<i64>,
        Type::U64 => reduce_as::<u64>,
        Type::F16 => reduce_as::<f16>,
        Type::Bf16 => reduce_as::<bf16>,
        Type::F32 => reduce_as::<f32>,
        Type::F64 => reduce_as::<f64>,
    };
    // SAFETY: as the caller promises.
    unsafe { typed(reduction, inputs, output, count) }
}

/// # Safety
/// As for [`reduce`].
unsafe fn reduce_as<T: Number>(reduction: Reduction, inputs: &[u64], output: u64, count: usize) {
    let mut partials = Vec::new();
    for start in (0..count).step_by(CHUNK) {
        let len = CHUNK.min(count - start);
        // SAFETY: the chunk is within the input, and nothing writes it while the slice lives.
        let chunk =
            |at: u64| unsafe { std::slice::from_raw_parts((at as *const T).add(start), len) };
        partials.clear();
        partials.extend(chunk(inputs[0]).iter().map(|value| value.widen()));
        for &input in &inputs[1..] {
            for (partial, value) in partials.iter_mut().zip(chunk(input)) {
                *partial = T::combine(reduction, *partial, value.widen());
            }
        }
        if reduction == Reduction::Average {
            partials.iter_mut().for_each(|sum| *sum = T::divide(*sum, inputs.len()));
        }
        // SAFETY: the chunk is within the output, and no slice of an input is live.
        let results = unsafe { std::slice::from_raw_parts_mut((output as *mut T).add(start), len) };
        results.iter_mut().zip(&partials).for_each(|(to, &partial)| *to = T::narrow(partial));
    }
}
