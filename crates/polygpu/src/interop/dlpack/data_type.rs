//! DLPack's names for a tensor's elements.

use std::fmt;

use bytemuck::Pod;
use dlpack_ffi::{DLDataType, DLDataTypeCode as Code};

use crate::backend::Number;
use crate::kernel::TensorElement;

/// The type of a tensor's elements: a code for the kind of number, the bits of one, and how many
/// make an element. It can name types that Rust has not got.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// By code, as NumPy and PyTorch spell them.
const NAMES: [&str; 18] = [
    "int",
    "uint",
    "float",
    "handle",
    "bfloat",
    "complex",
    "bool",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
];

impl DataType {
    /// A byte that is 0 or 1.
    pub const BOOL: Self = Self::scalar(Code::kDLBool, 8);
    /// IEEE's 16-bit float.
    pub const F16: Self = Self::scalar(Code::kDLFloat, 16);
    /// The 16-bit float with the range of an `f32`.
    pub const BF16: Self = Self::scalar(Code::kDLBfloat, 16);
    /// The Open Compute Project's E4M3, which kernels know as `__nv_fp8_e4m3`.
    pub const F8_E4M3FN: Self = Self::scalar(Code::kDLFloat8_e4m3fn, 8);
    /// The Open Compute Project's E5M2, which kernels know as `__nv_fp8_e5m2`.
    pub const F8_E5M2: Self = Self::scalar(Code::kDLFloat8_e5m2, 8);
    /// The E4M3 of gfx942, which has another bias and no negative zero.
    pub const F8_E4M3FNUZ: Self = Self::scalar(Code::kDLFloat8_e4m3fnuz, 8);
    /// The E5M2 of gfx942, likewise.
    pub const F8_E5M2FNUZ: Self = Self::scalar(Code::kDLFloat8_e5m2fnuz, 8);
    /// A power of two, as the scale of a block in the MX formats.
    pub const F8_E8M0FNU: Self = Self::scalar(Code::kDLFloat8_e8m0fnu, 8);
    /// Two 4-bit floats in a byte.
    pub const F4_E2M1FN_X2: Self = Self::new(Code::kDLFloat4_e2m1fn.0 as u8, 4, 2);

    /// Any type, by the fields of a `DLDataType`.
    pub const fn new(code: u8, bits: u8, lanes: u16) -> Self {
        Self { code, bits, lanes }
    }

    const fn scalar(code: Code, bits: u8) -> Self {
        Self::new(code.0 as u8, bits, 1)
    }

    /// That of a Rust type.
    pub const fn of<T: TensorElement>() -> Self {
        let code = match T::NUMBER {
            Number::Signed => Code::kDLInt,
            Number::Unsigned => Code::kDLUInt,
            Number::Float => Code::kDLFloat,
            Number::BrainFloat => Code::kDLBfloat,
            Number::Float8E4M3 => Code::kDLFloat8_e4m3fn,
            Number::Float8E5M2 => Code::kDLFloat8_e5m2,
        };
        Self::scalar(code, 8 * size_of::<T>() as u8)
    }

    /// The kind of number, as a `DLDataTypeCode`.
    pub const fn code(self) -> u8 {
        self.code
    }

    /// The size of one number.
    pub const fn bits(self) -> u8 {
        self.bits
    }

    /// The numbers in an element.
    pub const fn lanes(self) -> u16 {
        self.lanes
    }

    /// Whether an element is exactly as large as a `T`.
    pub(super) fn has_size_of<T>(self) -> bool {
        let bits = usize::from(self.bits) * usize::from(self.lanes);
        bits > 0 && Some(bits) == size_of::<T>().checked_mul(8)
    }

    /// Whether it is a byte of a kind that programs keep in a `u8`: a `bool`, or small floats.
    pub(super) fn is_raw_byte(self) -> bool {
        self.has_size_of::<u8>() && (Self::BOOL.code..NAMES.len() as u8).contains(&self.code)
    }

    /// The minor version of DLPack 1 that has it.
    pub(super) fn minor_version(self) -> u32 {
        (self.code > Self::BOOL.code).into()
    }

    pub(super) fn from_raw(DLDataType { code, bits, lanes }: DLDataType) -> Self {
        Self { code, bits, lanes }
    }

    pub(super) fn to_raw(self) -> DLDataType {
        DLDataType { code: self.code, bits: self.bits, lanes: self.lanes }
    }
}

/// Such as `float32`, `bool` or `float4_e2m1fn_x2`.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, bits, lanes } = *self;
        match NAMES.get(usize::from(code)) {
            Some(name) if code < Self::BOOL.code => write!(f, "{name}{bits}")?,
            Some(name) => f.write_str(name)?,
            None => write!(f, "type{code}_{bits}bits")?,
        }
        if lanes == 1 { Ok(()) } else { write!(f, "_x{lanes}") }
    }
}

impl fmt::Debug for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a tensor can be [imported](super::import) as. [`Tensor::data_type`](super::Tensor::data_type)
/// then says what its elements are.
///
/// - A number holds its own type. `u8` also holds `bool`, and floats of a byte or less.
/// - An array holds any type of its size: `[f32; 2]` complex numbers, say, and `[u16; 1]` 16-bit floats.
pub trait Element: Pod {
    /// Whether it can stand for an element of that type.
    fn holds(data_type: DataType) -> bool;
}

impl<T: TensorElement> Element for T {
    fn holds(data_type: DataType) -> bool {
        let own = DataType::of::<T>();
        data_type == own || own == DataType::of::<u8>() && data_type.is_raw_byte()
    }
}

impl<T, const N: usize> Element for [T; N]
where
    Self: Pod,
{
    fn holds(data_type: DataType) -> bool {
        data_type.has_size_of::<Self>()
    }
}
