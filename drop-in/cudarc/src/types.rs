//! The types that a device can hold.

/// A type that has the same layout in Rust and in a kernel.
///
/// # Safety
/// It is `repr(C)` or a primitive, and owns nothing.
pub unsafe trait DeviceRepr {}

/// A type of which all zeros are a value.
///
/// # Safety
/// That is so.
pub unsafe trait ValidAsZeroBits {}

/// A type's name in CUDA C++.
pub trait CudaTypeName {
    /// As source would spell it.
    const NAME: &'static str;
}

macro_rules! numbers {
    ($($type:ty $(: $name:literal)?),*) => {$(
        // SAFETY: it is a plain number.
        unsafe impl DeviceRepr for $type {}
        // SAFETY: as above.
        unsafe impl ValidAsZeroBits for $type {}
        $(impl CudaTypeName for $type {
            const NAME: &'static str = $name;
        })?
    )*};
}

numbers!(i8: "char", i16: "short", i32: "int", i64: "long", i128, isize: "intptr_t");
numbers!(u8: "unsigned char", u16: "unsigned short", u32: "unsigned int", u64: "unsigned long", u128, usize: "size_t");
numbers!(bool: "bool", f32: "float", f64: "double", half::f16: "__half", half::bf16: "__nv_bfloat16");
#[cfg(feature = "f8")]
numbers!(float8::F8E4M3: "__nv_fp8_e4m3", float8::F8E5M2: "__nv_fp8_e5m2");
#[cfg(feature = "f4")]
numbers!(float4::F4E2M1: "__nv_fp4_e2m1", float4::F4E2M1x2: "__nv_fp4x2_e2m1", float4::E8M0: "__nv_fp8_e8m0");

// SAFETY: an array is only its elements.
unsafe impl<T: DeviceRepr, const N: usize> DeviceRepr for [T; N] {}
// SAFETY: as above.
unsafe impl<T: ValidAsZeroBits, const N: usize> ValidAsZeroBits for [T; N] {}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        // SAFETY: a tuple is only its fields.
        unsafe impl<$first: ValidAsZeroBits, $($rest: ValidAsZeroBits),*> ValidAsZeroBits for ($first, $($rest),*) {}
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

/// The bytes of `values`, to be copied and never looked at.
#[inline]
pub(crate) fn bytes_of<T: DeviceRepr>(values: &[T]) -> &[u8] {
    // SAFETY: they are the same memory, and the type is plain data.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
