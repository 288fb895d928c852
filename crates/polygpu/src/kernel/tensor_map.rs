//! Descriptors for the bulk copies of tiles that NVIDIA has from sm_90 on.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::backend::{Number, Swizzle, Tiled};
use crate::memory::AsView;
use crate::{Capabilities, Error, Result};

/// A tensor's place, shape and tile size, as `cp.async.bulk.tensor` takes them.
///
/// Pass it by value to a `const __grid_constant__ polygpu_tensor_map_t` parameter. It owns nothing,
/// so declare its buffer with [`Indirect`](crate::Indirect).
///
/// Only tiled maps are offered, without interleaving.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

// SAFETY: it is integers, without padding.
unsafe impl Zeroable for TensorMap {}
// SAFETY: as above.
unsafe impl Pod for TensorMap {}

/// A number that a [`TensorMap`] or a [DLPack](crate::interop::dlpack) tensor can hold.
pub trait TensorElement: Pod + sealed::Element {}

pub(crate) mod sealed {
    pub trait Element {
        const NUMBER: super::Number;
    }
}

macro_rules! elements {
    ($number:ident: $($element:ty),*) => {$(
        impl TensorElement for $element {}

        impl sealed::Element for $element {
            const NUMBER: Number = Number::$number;
        }
    )*};
}

elements!(Signed: i8, i16, i32, i64);
elements!(Unsigned: u8, u16, u32, u64);
elements!(Float8E4M3: crate::F8E4M3);
elements!(Float8E5M2: crate::F8E5M2);
elements!(Float: f32, f64);
#[cfg(feature = "half")]
elements!(Float: half::f16);
#[cfg(feature = "half")]
elements!(BrainFloat: half::bf16);

/// The layout of a tensor and its tiles, in elements. The innermost axis comes first, as it does
/// in the kernel's coordinates.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tiling {
    sizes: Vec<usize>,
    tile: Vec<usize>,
    strides: Option<Vec<usize>>,
    swizzle: Swizzle,
}

impl Tiling {
    /// A packed tensor of 1 to 5 axes, in tiles of up to 256 on each. A row of a tile is a multiple
    /// of 16 bytes. What a tile has beyond the tensor reads as zero.
    pub fn new(sizes: &[usize], tile: &[usize]) -> Self {
        Self { sizes: sizes.into(), tile: tile.into(), strides: None, swizzle: Swizzle::None }
    }

    /// The stride of each axis but the innermost. Each is a multiple of 16 bytes.
    pub fn strides(mut self, strides: &[usize]) -> Self {
        self.strides = Some(strides.into());
        self
    }

    /// Permutes each row of a tile, which may then be at most one span long.
    pub fn swizzle(mut self, swizzle: Swizzle) -> Self {
        self.swizzle = swizzle;
        self
    }

    /// The strides in bytes, if the layout suits the hardware and `len` elements.
    fn check(&self, element: usize, len: usize) -> Result<Vec<u64>, String> {
        let Self { sizes, tile, .. } = self;
        let ensure = |holds: bool, problem: String| if holds { Ok(()) } else { Err(problem) };
        let rank = sizes.len();
        ensure((1..=5).contains(&rank), format!("it has {rank} axes, not 1 to 5"))?;
        let packed = || {
            (1..rank).map(|axis| {
                sizes[..axis].iter().fold(1, |all: usize, &size| all.saturating_mul(size))
            })
        };
        let strides = self.strides.clone().unwrap_or_else(|| packed().collect());
        ensure(
            (tile.len(), strides.len()) == (rank, rank - 1),
            format!("{rank} axes need {rank} tile sizes and {} strides", rank - 1),
        )?;
        ensure(
            sizes.iter().all(|&size| (1..=1 << 32).contains(&(size as u64))),
            format!("the sizes {sizes:?} are not all 1 to 2^32"),
        )?;
        ensure(
            tile.iter().all(|size| (1..=256).contains(size)),
            format!("the tile sizes {tile:?} are not all 1 to 256"),
        )?;
        let span = match self.swizzle {
            Swizzle::None => usize::MAX,
            Swizzle::Bytes32 => 32,
            Swizzle::Bytes64 => 64,
            Swizzle::Bytes128 => 128,
        };
        let row = tile[0] * element;
        ensure(
            row.is_multiple_of(16),
            format!("a tile's row of {row} bytes is no multiple of 16"),
        )?;
        ensure(row <= span, format!("a tile's row of {row} bytes is over the swizzle's {span}"))?;
        let outer = sizes[1..]
            .iter()
            .zip(&strides)
            .map(|(&size, &stride)| (size as u128 - 1) * stride as u128);
        let spanned = outer.sum::<u128>() + sizes[0] as u128;
        ensure(
            spanned <= len as u128,
            format!("it spans {spanned} elements of a buffer of {len}"),
        )?;
        let strides: Vec<_> =
            strides.iter().map(|&stride| stride.saturating_mul(element) as u64).collect();
        ensure(
            strides.iter().all(|&stride| stride.is_multiple_of(16) && stride < 1 << 40),
            format!("the strides of {strides:?} bytes are not all multiples of 16 below 2^40"),
        )?;
        Ok(strides)
    }
}

impl TensorMap {
    /// Describes `memory`, which starts at a multiple of 16 bytes. It needs [`Capabilities::TENSOR_MAPS`].
    pub fn new<T: TensorElement>(
        memory: &impl AsView<Element = T>,
        tiling: &Tiling,
    ) -> Result<Self> {
        let view = memory.as_view();
        let (context, address) = (view.context(), view.device_ptr().address());
        let refuse = |problem| Error::invalid(format!("cannot map the tensor: {problem}"));
        let strides = tiling.check(size_of::<T>(), view.len()).map_err(refuse)?;
        if !address.is_multiple_of(16) {
            return Err(refuse(format!("its address {address:#x} is no multiple of 16")));
        }
        context.device().require(Capabilities::TENSOR_MAPS)?;
        let tiled = Tiled {
            address,
            number: T::NUMBER,
            element_bytes: size_of::<T>(),
            sizes: tiling.sizes.iter().map(|&size| size as u64).collect(),
            strides,
            tile: tiling.tile.iter().map(|&size| size as u32).collect(),
            swizzle: tiling.swizzle,
        };
        // SAFETY: the layout is checked, and lies within the view.
        context.native().call(|driver| unsafe { driver.encode_tensor_map(&tiled) }).map(Self)
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap").finish_non_exhaustive()
    }
}
