//! What operations carry, and how reductions combine it.

use polygpu::{Pod, bf16, f16};

/// A type that operations can carry: `i8`, `u8`, the integers of 32 and 64 bits, and the four floats.
///
/// To move any other without a reduction, [cast](polygpu::View::cast) its view to `u8`.
pub trait Element: Pod + sealed::Element {}

/// How the ranks' elements at one index become one.
///
/// Integers wrap, also in the sum of an average. `Min` and `Max` pass over NaN, as `f32::min` does.
/// The order and precision in which floats are added depend on the backend.
///
/// The host backend reduces in the order of the ranks, and keeps 16-bit floats in `f32` until the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// Their sum, divided by the number of ranks. An integer is rounded towards zero.
    Average,
}

pub(crate) use sealed::Type;

mod sealed {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Type {
        I8,
        U8,
        I32,
        U32,
        I64,
        U64,
        F16,
        Bf16,
        F32,
        F64,
    }

    pub trait Element {
        const TYPE: Type;
    }
}

macro_rules! elements {
    ($($rust:ident: $type:ident),*) => {
        $(
            impl Element for $rust {}
            impl sealed::Element for $rust {
                const TYPE: Type = Type::$type;
            }
        )*

        impl Type {
            pub(crate) fn bytes(self) -> usize {
                match self {
                    $(Self::$type => size_of::<$rust>(),)*
                }
            }

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$type => stringify!($rust),)*
                }
            }
        }
    };
}

elements! {
    i8: I8, u8: U8, i32: I32, u32: U32, i64: I64, u64: U64, f16: F16, bf16: Bf16, f32: F32, f64: F64
}
