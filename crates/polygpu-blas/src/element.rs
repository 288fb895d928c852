//! The types that matrices can have.

use polygpu::{Pod, bf16, f16};

/// The type of a product's inputs: `f32`, `f64`, [`f16`](struct@f16) or [`bf16`].
pub trait Element: Pod + sealed::Element {}

/// A type that the product of two matrices of `T` can have: `T`, or `f32` for the 16-bit types.
pub trait Output<T: Element>: Element + sealed::Output<T> {}

pub(crate) use sealed::Type;

mod sealed {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Type {
        F16,
        Bf16,
        F32,
        F64,
    }

    pub trait Element {
        const TYPE: Type;
    }

    pub trait Output<T> {}
}

macro_rules! elements {
    ($($rust:ty: $type:ident => $($output:ty),+;)*) => {$(
        impl Element for $rust {}
        impl sealed::Element for $rust {
            const TYPE: Type = Type::$type;
        }
        $(
            impl Output<$rust> for $output {}
            impl sealed::Output<$rust> for $output {}
        )+
    )*};
}

elements! {
    f16: F16 => f16, f32;
    bf16: Bf16 => bf16, f32;
    f32: F32 => f32;
    f64: F64 => f64;
}

impl Type {
    /// The type in which products of this one are added up.
    pub(crate) fn of_sums(self) -> Self {
        if self == Self::F64 { Self::F64 } else { Self::F32 }
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}
