//! The pieces of a bundle that come from different source files.

use std::fmt;

use super::{Bundle, Image, Target};

/// What a bundle keeps of one part.
#[derive(Clone, Debug)]
pub(super) struct Contents {
    /// Empty if it has none.
    pub name: String,
    pub images: Vec<Image>,
}

/// The code of one source file within a [`Bundle`], with at most one image for each target.
///
/// A library from nvcc or hipcc has a part for each file that went into it. Parts are separate
/// programs: they share no variables, and two may each have a kernel of the same name.
///
/// ```no_run
/// use polygpu_compile::Bundle;
///
/// let library = Bundle::open("libkernels.a")?;
/// let part = library.parts().find(|part| part.name() == Some("attention.o")).unwrap();
/// part.to_bundle().save("attention.bundle")?;
/// # Ok::<(), polygpu_compile::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BundlePart<'a> {
    pub(super) contents: &'a Contents,
    pub(super) index: usize,
}

impl<'a> BundlePart<'a> {
    /// The advice of an error that several parts cause.
    #[doc(hidden)]
    pub const HOW_TO_CHOOSE: &'static str = "choose one with `Bundle::open(file)?.part(number)`, \
        and use its `to_bundle()`; `polygpu inspect` shows what each part has";

    /// Its place among the bundle's parts, from 0, as `polygpu inspect` shows it.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The member of an archive that it is in, or what it was [appended](Bundle::append) as.
    pub fn name(&self) -> Option<&'a str> {
        Some(&*self.contents.name).filter(|name| !name.is_empty())
    }

    /// Its images, in the file's order.
    pub fn images(&self) -> &'a [Image] {
        &self.contents.images
    }

    /// Its image for exactly `target`.
    pub fn get(&self, target: &Target) -> Option<&'a Image> {
        self.images().iter().find(|image| image.target() == target)
    }

    /// A bundle of this part alone. The code is shared, not copied.
    pub fn to_bundle(&self) -> Bundle {
        Bundle { parts: vec![self.contents.clone()], ..Bundle::new() }
    }
}

/// `part 3`, or `part 3 (attention.o)`.
impl fmt::Display for BundlePart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {}", self.index)?;
        self.name().map_or(Ok(()), |name| write!(f, " ({})", name.escape_debug()))
    }
}
