//! Whether the Rust type of each argument suits the kernel's parameter.
//!
//! The sizes agree already, so only the class is compared. The sign of an integer and the elements
//! of a pointer are left to the user, and so is a struct, which may wrap anything.

use std::any::type_name;
use std::ffi::CStr;

use crate::backend::host::abi;
use crate::backend::host::image::check;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Pointer,
    Integer,
    Float,
    Half,
    Bfloat16,
    Struct,
}

/// A kernel's parameter.
pub(super) struct Parameter {
    class: Class,
    /// Its C++ type.
    name: String,
}

impl Parameter {
    pub fn is_pointer(&self) -> bool {
        self.class == Class::Pointer
    }

    fn takes(&self, given: Class) -> bool {
        match (self.class, given) {
            (Class::Struct, _) | (_, Class::Struct) => true,
            // Without the `half` crate, such a value can only be passed as its bits.
            (Class::Half | Class::Bfloat16, Class::Integer) => true,
            (taken, given) => taken == given,
        }
    }
}

/// # Safety
///
/// `kernel` is in a checked image that is loaded.
pub(super) unsafe fn of_parameters(kernel: *const abi::Kernel) -> Vec<Parameter> {
    // SAFETY: the kernels of such an image have a type for each argument.
    let types = unsafe {
        let kernel = &*kernel.cast::<check::Kernel>();
        std::slice::from_raw_parts(kernel.types, kernel.plain.argument_count as usize)
    };
    let parameter = |found: &check::Type| {
        // SAFETY: it is a string constant of the image.
        let function = unsafe { CStr::from_ptr(found.function) }.to_string_lossy();
        let name = function.split_once("T = ").map_or("", |(_, rest)| rest);
        let name = name.strip_suffix(']').unwrap_or(name);
        let (class, name) = match (found.class, name) {
            (b'p', _) => (Class::Pointer, name),
            (b'f', _) => (Class::Float, name),
            (b'i', _) => (Class::Integer, name),
            (_, "__half" | "polygpu::Float16<polygpu::Binary16>") => (Class::Half, "__half"),
            (_, "__nv_bfloat16" | "polygpu::Float16<polygpu::Brain16>") => {
                (Class::Bfloat16, "__nv_bfloat16")
            }
            _ => (Class::Struct, name),
        };
        Parameter { class, name: name.into() }
    };
    types.iter().map(parameter).collect()
}

fn class_of(name: &str) -> Class {
    macro_rules! is_one_of {
        ($($type:ty),*) => { [$(type_name::<$type>()),*].contains(&name) };
    }
    let unqualified = name.split('<').next().and_then(|path| path.rsplit("::").next());
    match unqualified {
        _ if is_one_of!(f32, f64) => Class::Float,
        _ if is_one_of!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize) => Class::Integer,
        Some("f16") if name.starts_with("half::") => Class::Half,
        Some("bf16") if name.starts_with("half::") => Class::Bfloat16,
        Some("DevicePtr") if name.starts_with("polygpu::") => Class::Pointer,
        _ => Class::Struct,
    }
}

/// The error for the first of the `given` types that its parameter does not take. A zero of any
/// type will do for a pointer, since that is how much code writes null.
pub(super) fn mismatch(
    kernel: &str,
    taken: &[Parameter],
    given: &[&str],
    is_null: impl Fn(usize) -> bool,
) -> Option<Error> {
    let mut pairs = taken.iter().zip(given).enumerate();
    let (index, (parameter, name)) =
        pairs.find(|(at, (it, name))| !it.takes(class_of(name)) && !is_null(*at))?;
    let given = match class_of(name) {
        Class::Pointer => "a pointer".into(),
        _ => format!("of the Rust type `{name}`"),
    };
    let message = format!(
        "kernel `{kernel}` was not run: it takes `{}` as argument {index}, which is {given}",
        parameter.name
    );
    let advice = "correct the signature; a pointer without a buffer is a `DevicePtr`";
    Some(Error::new(ErrorKind::DeviceFault, message).with_advice(advice))
}
