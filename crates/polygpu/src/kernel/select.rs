//! Choosing the image of a bundle that suits a device.

use std::cmp::Reverse;

use crate::format::fit;
use crate::{Bundle, Device, Error, ErrorKind, Image, Result};

impl Bundle {
    /// The best image for `device`: machine code for exactly it, then compatible machine code,
    /// then the newest PTX. The error lists the bundle's targets and the device's.
    pub fn select(&self, device: &Device) -> Result<&Image> {
        self.suited_to(device).next().ok_or_else(|| self.nothing_for(device))
    }

    /// The images that run on `device`, the best first.
    pub(crate) fn suited_to(&self, device: &Device) -> impl Iterator<Item = &Image> {
        let fit = |image: &Image| fit(image.target(), device.architecture(), device.warp_size());
        let mut suited: Vec<_> =
            self.images().iter().filter(|image| fit(image).is_some()).collect();
        suited.sort_by_key(|image| Reverse(fit(image)));
        suited.into_iter()
    }

    pub(crate) fn nothing_for(&self, device: &Device) -> Error {
        let skipped = self.skipped().map(|(name, reason)| format!("{name} (skipped: {reason})"));
        let all: Vec<_> =
            self.images().iter().map(|image| image.target().to_string()).chain(skipped).collect();
        let has = if all.is_empty() { "nothing".into() } else { all.join(", ") };
        let needs = device.target();
        Error::new(
            ErrorKind::InvalidImage,
            format!("no image runs on {device}: the file has {has}"),
        )
        .with_advice(format!("build it for the target {needs}"))
    }
}
