//! Device addresses as plain values.

use std::fmt;
use std::marker::PhantomData;

use crate::Result;
use crate::alloc::HeapId;
use crate::backend::{Address, PointerInfo};
use crate::runtime::Context;

/// The address of a `T` as kernels see it. It owns nothing, and orders nothing.
#[repr(transparent)]
pub struct DevicePtr<T>(Address, PhantomData<fn() -> T>);

impl<T> DevicePtr<T> {
    /// The null pointer.
    pub const NULL: Self = Self::new(0);

    /// The pointer with this address.
    pub const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// Its address.
    pub const fn address(self) -> u64 {
        self.0
    }
}

// SAFETY: it is transparently an integer.
unsafe impl<T> bytemuck::Zeroable for DevicePtr<T> {}
// SAFETY: as above.
unsafe impl<T: 'static> bytemuck::Pod for DevicePtr<T> {}

impl<T> Clone for DevicePtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for DevicePtr<T> {}

impl<T> PartialEq for DevicePtr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for DevicePtr<T> {}

impl<T> std::hash::Hash for DevicePtr<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> Default for DevicePtr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> fmt::Debug for DevicePtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DevicePtr({:#x})", self.0)
    }
}

impl Context {
    /// What the driver knows of `address`, whoever allocated it. `None` for ordinary host memory.
    ///
    /// The range is the driver's allocation, which is usually longer than the buffer. For registered
    /// memory on ROCm it is only the byte asked about, since HIP gives no start.
    pub fn pointer_info(&self, address: u64) -> Result<Option<PointerInfo>> {
        let info = self.native().call(|driver| driver.pointer_info(address))?;
        // The driver knows only the one page, and a buffer may span many.
        let pages = self.allocator().heap(HeapId::Device).pages_around(address);
        Ok(info.map(|info| PointerInfo { range: pages.unwrap_or(info.range), ..info }))
    }
}
