//! How wide the warps of compiled code are.

use object::Object;

use super::Image;

/// A symbol that code has if its warps are half of its device's waves.
pub(crate) const NARROWED: &str = "__polygpu_narrowed_warps";

impl Image {
    /// The lanes in the warps of its kernels.
    pub fn warp_size(&self) -> u32 {
        let has_marker = |file: object::File<'_>| file.symbol_by_name(NARROWED).is_some();
        let is_narrowed = || object::File::parse(self.as_bytes()).is_ok_and(has_marker);
        if self.target.wave_size() == 32 || is_narrowed() { 32 } else { 64 }
    }
}
