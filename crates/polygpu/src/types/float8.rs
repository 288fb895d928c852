//! The 8-bit floats of the Open Compute Project, as elements of buffers and arguments of kernels.

use std::cmp::Ordering;
use std::fmt;

use bytemuck::{Pod, Zeroable};

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;

/// The layout of the seven bits after the sign.
struct Format {
    mantissa_bits: u32,
    bias: i32,
    /// The bits of the largest finite value.
    largest: u8,
    /// Whether the bits after those are an infinity. The rest are NaN.
    has_infinity: bool,
}

impl Format {
    /// The distance between neighbouring values whose exponent field is `field`.
    fn step(&self, field: u8) -> f64 {
        2f64.powi(i32::from(field.max(1)) - self.bias - self.mantissa_bits as i32)
    }

    fn widen(&self, bits: u8) -> f64 {
        let size = bits & !SIGN;
        let magnitude = if size <= self.largest {
            let field = size >> self.mantissa_bits;
            // A normal value has a leading 1, which takes the place of the field's last bit.
            f64::from(size - (field.saturating_sub(1) << self.mantissa_bits)) * self.step(field)
        } else if self.has_infinity && size == self.largest + 1 {
            f64::INFINITY
        } else {
            return f64::NAN;
        };
        if bits & SIGN == 0 { magnitude } else { -magnitude }
    }

    fn narrow(&self, value: f64) -> u8 {
        if value.is_nan() {
            return NAN;
        }
        let magnitude = value.abs().min(self.widen(self.largest));
        let exponent = (magnitude.to_bits() >> 52) as i32 - 1023;
        let field = (exponent + self.bias).max(1) as u8;
        // Rounding up to the next power of two carries into the field.
        let steps = (magnitude / self.step(field)).round_ties_even() as u8;
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        sign | (((field - 1) << self.mantissa_bits) + steps)
    }
}

macro_rules! float8 {
    ($(#[$docs:meta])* $name:ident, $format:expr) => {
        $(#[$docs])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            const FORMAT: Format = $format;

            /// The largest finite value.
            pub const MAX: Self = Self(Self::FORMAT.largest);
            /// The most negative finite value.
            pub const MIN: Self = Self(SIGN | Self::FORMAT.largest);
            /// Not a number.
            pub const NAN: Self = Self(NAN);

            /// The value with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest value, with ties to even. As in a kernel, what is beyond the finite
            /// values becomes [`MAX`](Self::MAX) or [`MIN`](Self::MIN), also an infinity.
            pub fn from_f32(value: f32) -> Self {
                Self::from_f64(value.into())
            }

            /// As [`from_f32`](Self::from_f32), with one rounding.
            pub fn from_f64(value: f64) -> Self {
                Self(Self::FORMAT.narrow(value))
            }

            /// Its exact value.
            pub fn to_f32(self) -> f32 {
                self.to_f64() as f32
            }

            /// Its exact value.
            pub fn to_f64(self) -> f64 {
                Self::FORMAT.widen(self.0)
            }

            /// Whether it is not a number.
            pub fn is_nan(self) -> bool {
                self.to_f64().is_nan()
            }
        }

        // SAFETY: it is one byte, and every byte is a value.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}

        impl From<$name> for f32 {
            fn from(value: $name) -> Self {
                value.to_f32()
            }
        }

        impl From<$name> for f64 {
            fn from(value: $name) -> Self {
                value.to_f64()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f64() == other.to_f64()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f64().partial_cmp(&other.to_f64())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    };
}

float8! {
    /// The 8-bit float that kernels know as `__nv_fp8_e4m3`, on every device. It has three bits of
    /// mantissa, reaches 448, and has no infinity.
    ///
    /// ```
    /// use polygpu::F8E4M3;
    ///
    /// assert_eq!(F8E4M3::from_f32(0.3).to_f32(), 0.3125);
    /// assert_eq!(F8E4M3::from_f32(1e6).to_f32(), 448.0);
    /// ```
    F8E4M3, Format { mantissa_bits: 3, bias: 7, largest: 0x7e, has_infinity: false }
}

float8! {
    /// The 8-bit float that kernels know as `__nv_fp8_e5m2`, on every device. It is the high byte
    /// of an `f16`: it has two bits of mantissa, reaches 57,344, and has infinities.
    F8E5M2, Format { mantissa_bits: 2, bias: 15, largest: 0x7b, has_infinity: true }
}
