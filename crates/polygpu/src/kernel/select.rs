//! Choosing the image of a bundle that suits a device.

use std::cmp::Reverse;

use crate::format::fit;
use crate::{Bundle, BundlePart, Device, Error, ErrorKind, Image, Result, Target};

/// How many names a message lists.
const MAX_LISTED: usize = 40;

impl Bundle {
    /// The best image for `device`: machine code for exactly it, then compatible machine code,
    /// then the newest PTX. The error lists the bundle's targets and the device's.
    ///
    /// If several [parts](Self::parts) have code for the device, no one image is the answer, and
    /// the error says how to choose. [Loading](crate::Context::load) takes such a bundle whole.
    pub fn select(&self, device: &Device) -> Result<&Image> {
        match &self.suited_to(device)[..] {
            [] => Err(self.nothing_for(device)),
            [(_, images)] => Ok(images[0]),
            several => {
                let parts = listed(several.iter().map(|(part, _)| part));
                Err(Error::invalid(format!("the bundle has code for {device} in {parts}"))
                    .with_advice(CHOOSE_A_PART))
            }
        }
    }

    /// Each part that has code for `device`, with those images, the best first.
    pub(super) fn suited_to(&self, device: &Device) -> Vec<(BundlePart<'_>, Vec<&Image>)> {
        let parts = self.parts().map(|part| (part, suited(device, part.images())));
        parts.filter(|(_, images)| !images.is_empty()).collect()
    }

    pub(crate) fn nothing_for(&self, device: &Device) -> Error {
        let skipped = self.skipped().map(|(name, reason)| format!("{name} (skipped: {reason})"));
        let all: Vec<_> =
            self.target_names().into_iter().map(String::from).chain(skipped).collect();
        let has = if all.is_empty() { "nothing".into() } else { listed(all.iter()) };
        let needs = device.target();
        Error::new(
            ErrorKind::InvalidImage,
            format!("no image runs on {device}: the file has {has}"),
        )
        .with_advice(format!("build it for the target {needs}"))
    }
}

pub(super) const CHOOSE_A_PART: &str = "choose one with `Bundle::open(file)?.part(number)`, and use \
    its `to_bundle()`; `polygpu inspect` shows what each part has";

pub(super) fn runs_on(device: &Device, target: &Target) -> bool {
    fit(target, device.architecture(), device.warp_size()).is_some()
}

/// Those of `images` that run on `device`, the best first.
fn suited<'a>(device: &Device, images: &'a [Image]) -> Vec<&'a Image> {
    let mut suited: Vec<_> = images.iter().filter(|it| runs_on(device, it.target())).collect();
    suited.sort_by_key(|it| Reverse(fit(it.target(), device.architecture(), device.warp_size())));
    suited
}

/// `a, b, c`, or the first of very many and how many more there are.
pub(super) fn listed(items: impl ExactSizeIterator<Item: ToString>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let first = items.take(MAX_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { first } else { format!("{first} and {more} more") }
}
