//! A launch that can be made after its call has returned.

use std::ffi::c_void;

use polygpu_sys::cuda::CUDA_KERNEL_NODE_PARAMS_v2;
use smallvec::SmallVec;

use crate::backend::cuda::graphs::node_parameters;
use crate::backend::{FunctionHandle, LaunchShape};

/// A launch with its own copy of the arguments.
#[derive(Clone, PartialEq)]
pub(super) struct Launch {
    /// A hash of the function and the shape.
    pub kind: u64,
    pub function: FunctionHandle,
    pub shape: LaunchShape,
    /// For each argument, how many words it has, and then those words.
    words: SmallVec<[u64; 20]>,
}

impl Launch {
    #[inline]
    pub fn new<'a>(
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: impl IntoIterator<Item = &'a [u8]>,
    ) -> Self {
        let mut words = SmallVec::new();
        for bytes in arguments {
            words.push(bytes.len().div_ceil(size_of::<u64>()) as u64);
            words.extend(bytes.chunks(size_of::<u64>()).map(|bytes| {
                let mut word = [0; size_of::<u64>()];
                word[..bytes.len()].copy_from_slice(bytes);
                u64::from_ne_bytes(word)
            }));
        }
        let sizes = shape.grid.into_iter().chain(shape.block).chain([shape.shared_bytes]);
        let mix = |hash: u64, size| hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ u64::from(size);
        Self { kind: sizes.fold(function.0.addr() as u64, mix), function, shape: *shape, words }
    }

    pub fn arguments(&self) -> SmallVec<[*const c_void; 24]> {
        let (mut pointers, mut rest) = (SmallVec::new(), &self.words[..]);
        while let [len, after @ ..] = rest {
            pointers.push(after.as_ptr().cast());
            rest = &after[*len as usize..];
        }
        pointers
    }

    /// Runs `then` on the launch as a node takes it.
    pub fn with_parameters<T>(&self, then: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS_v2) -> T) -> T {
        then(&node_parameters(self.function, &self.shape, &self.arguments()))
    }
}
