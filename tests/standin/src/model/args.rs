//! The arguments of a C call. A word's low half alone counts for an `int`.

use std::ffi::{CStr, c_char};

use super::{Done, INVALID_VALUE, forbid, require};

pub(crate) struct Args([u64; 32]);

impl Args {
    /// # Safety
    /// The words are a valid call of a vendor's function, and go only to that function's row,
    /// which reads each as the type that the vendor gives it.
    pub unsafe fn new(words: [u64; 32]) -> Self {
        Self(words)
    }

    pub(super) fn word(&self, index: usize) -> u64 {
        self.0[index]
    }

    pub(super) fn size(&self, index: usize) -> usize {
        self.0[index] as usize
    }

    pub(super) fn int(&self, index: usize) -> i32 {
        self.0[index] as i32
    }

    /// A second argument of 64 bytes, passed by value, and the `int` after it.
    pub(super) fn token_and_flags(&self) -> Done<([u64; 8], i32)> {
        // On x86-64 it is on the stack, past the six registers. AArch64 passes its address.
        if cfg!(target_arch = "x86_64") {
            return Ok((std::array::from_fn(|at| self.word(6 + at)), self.int(1)));
        }
        Ok((self.list(1, 1)?[0], self.int(2)))
    }

    /// The array that an argument points to.
    pub(super) fn list<T: Copy>(&self, index: usize, len: usize) -> Done<Vec<T>> {
        self.read(self.word(index), len)
    }

    /// The array at a host address that the arguments lead to.
    pub(super) fn read<T: Copy>(&self, address: u64, len: usize) -> Done<Vec<T>> {
        forbid(address == 0 && len > 0, "read through a null pointer")?;
        let mut values = Vec::<T>::with_capacity(len);
        // SAFETY: the array is there by the contract of `new`, and the vector has room for it.
        unsafe {
            values.as_mut_ptr().cast::<u8>().copy_from(address as *const u8, len * size_of::<T>());
            values.set_len(len);
        }
        Ok(values)
    }

    /// The C string at a host address that the arguments lead to.
    pub(super) fn text(&self, address: u64) -> Done<String> {
        forbid(address == 0, "a null string")?;
        // SAFETY: by the contract of `new`.
        Ok(unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into_owned())
    }

    /// Stores through an output argument.
    pub(super) fn put<T: Copy>(&self, index: usize, value: T) -> Done {
        self.write(self.word(index), &[value])
    }

    /// Stores a C string in a buffer whose length is the next argument.
    pub(super) fn put_text(&self, index: usize, text: &str) -> Done {
        require(self.int(index + 1) > text.len() as i32, INVALID_VALUE)?;
        self.write(self.word(index), format!("{text}\0").as_bytes())
    }

    /// Stores at a host address that the arguments lead to.
    pub(super) fn write<T: Copy>(&self, address: u64, values: &[T]) -> Done {
        forbid(address == 0, "write through a null pointer")?;
        // SAFETY: by the contract of `new`.
        unsafe { (address as *mut u8).copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }
}
