//! Where a tensor's elements are in its memory.

use super::DataType;
use crate::kernel::TensorElement;
use crate::{Error, Result};

pub(super) const MAX_AXES: usize = 64;

/// How a tensor lies in its memory, and what its elements are.
///
/// ```
/// use polygpu::interop::dlpack::{self, Abi, DataType, Layout};
///
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let mask = stream.upload(&[1u8, 0, 0, 1, 1, 0])?;
/// // The transpose of two rows of three.
/// let layout = Layout::new(DataType::BOOL, &[3, 2]).strides(&[1, 3]).read_only(true);
/// let managed = dlpack::export(&stream, &mask, &layout, Abi::Versioned)?;
/// // SAFETY: the tensor is new, and ready on this stream.
/// let tensor = unsafe { dlpack::import::<u8>(&stream, managed, Abi::Versioned)? };
/// assert_eq!(tensor.layout(), &layout);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Layout {
    pub(super) data_type: DataType,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
    pub(super) is_read_only: bool,
    pub(super) is_on_cpu: bool,
}

impl Layout {
    /// A writable tensor in row-major order, with the outermost axis first.
    pub fn new(data_type: DataType, shape: &[usize]) -> Self {
        let (shape, strides) = (shape.into(), packed(shape));
        Self { data_type, shape, strides, is_read_only: false, is_on_cpu: false }
    }

    /// The step along each axis, in elements. A step of 0 repeats one element along that axis.
    pub fn strides(mut self, strides: &[usize]) -> Self {
        self.strides = strides.into();
        self
    }

    /// Whether to forbid the receiver to write it. Only [`Abi::Versioned`](super::Abi) can.
    pub fn read_only(mut self, on: bool) -> Self {
        self.is_read_only = on;
        self
    }

    /// Whether to call pinned or managed memory the CPU's. PyTorch takes it only so.
    pub fn on_cpu(mut self, on: bool) -> Self {
        self.is_on_cpu = on;
        self
    }

    /// The elements from the first to the last, gaps included. `None` if that overflows.
    pub(super) fn span(&self) -> Option<usize> {
        if self.shape.contains(&0) {
            return Some(0);
        }
        self.shape.iter().zip(&self.strides).try_fold(1, |len: usize, (size, &stride)| {
            len.checked_add((size - 1).checked_mul(stride)?)
        })
    }
}

/// What [`export`](super::export) takes for a tensor of `T`: a [`Layout`], or a shape such as `[2, 3]`.
pub trait ToLayout<T> {
    /// The layout, for memory of `len` elements.
    fn to_layout(&self, len: usize) -> Result<Layout>;
}

impl<T> ToLayout<T> for Layout {
    fn to_layout(&self, _: usize) -> Result<Layout> {
        Ok(self.clone())
    }
}

impl<T: TensorElement, S: AsRef<[usize]> + ?Sized> ToLayout<T> for S {
    fn to_layout(&self, len: usize) -> Result<Layout> {
        let (shape, layout) = (self.as_ref(), Layout::new(DataType::of::<T>(), self.as_ref()));
        if layout.span() != Some(len) {
            return Err(Error::invalid(format!(
                "the shape {shape:?} is not one of {len} elements"
            )));
        }
        Ok(layout)
    }
}

/// The strides of row-major order.
pub(super) fn packed(shape: &[usize]) -> Vec<usize> {
    let inner_first = shape.iter().rev().scan(1, |step: &mut usize, &size| {
        Some(std::mem::replace(step, step.saturating_mul(size)))
    });
    let mut strides: Vec<_> = inner_first.collect();
    strides.reverse();
    strides
}
