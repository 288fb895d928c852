//! Choosing the image of a bundle that suits a device.

use std::cmp::Reverse;

use polygpu_base::listed;

use super::fit::fit;
use crate::{Bundle, BundlePart, Error, ErrorKind, Image, Result, Target};

impl Bundle {
    /// Each part that has code for a `device`, with those images, the best first: machine code for
    /// exactly it, then compatible machine code, then the newest PTX. If there is none, the error lists
    /// the bundle's targets and the device's.
    pub fn suited_to(&self, device: &Target) -> Result<Vec<(BundlePart<'_>, Vec<&Image>)>> {
        let parts = self.parts().map(|part| (part, suited(device, part.images())));
        let parts: Vec<_> = parts.filter(|(_, images)| !images.is_empty()).collect();
        if parts.is_empty() { Err(self.nothing_for(device)) } else { Ok(parts) }
    }

    fn nothing_for(&self, device: &Target) -> Error {
        let skipped = self.skipped().map(|(name, reason)| format!("{name} (skipped: {reason})"));
        let all: Vec<_> =
            self.target_names().into_iter().map(String::from).chain(skipped).collect();
        let has = if all.is_empty() { "nothing".into() } else { listed(all.iter()) };
        let message = format!("no image runs on {device}: the file has {has}");
        Error::new(ErrorKind::InvalidImage, message)
            .with_advice(format!("build it for the target {device}"))
    }
}

/// Those of `images` that run on `device`, the best first.
fn suited<'a>(device: &Target, images: &'a [Image]) -> Vec<&'a Image> {
    let mut suited: Vec<_> =
        images.iter().filter(|it| fit(it.target(), device).is_some()).collect();
    suited.sort_by_key(|it| Reverse(fit(it.target(), device)));
    suited
}
