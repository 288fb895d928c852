//! Installations of ROCm that lack something.

use anyhow::Result;
use polygpu::{Capabilities, CompileOptions, Context, ErrorKind, JitOptions};
use polygpu_standin::scenario::each;
use polygpu_standin::{Spec, scenarios};

use crate::jobs::*;

scenarios![
    linking_without_the_development_package_names_what_is_missing,
    a_release_claims_sharing_by_fd_only_if_it_can_create_the_memory,
];

fn linking_without_the_development_package_names_what_is_missing() -> Result<()> {
    each(&hip_releases(), |spec| {
        let link = spec.force()?.driver.path().with_file_name("libamdhip64.so");
        std::fs::remove_file(&link)?;
        let context = Context::gpu()?;
        let units = [context.compile_unit(SOURCE, &CompileOptions::new())?];
        // SAFETY: a stand-in runs no code of an image.
        let linked = || unsafe { context.link(&units, &JitOptions::new()) };
        if spec.version < (7, 14) {
            let words = ["development package", &link.to_string_lossy()];
            refused(linked(), ErrorKind::Unavailable, &words);
            std::os::unix::fs::symlink(spec.soname(), &link)?;
        }
        saxpy_of(&linked()?)
    })
}

fn a_release_claims_sharing_by_fd_only_if_it_can_create_the_memory() -> Result<()> {
    each_with_stream(&[Spec::hip(6, 1), Spec::hip(6, 2)], |driver, stream| {
        let context = stream.context();
        let claims = context.device().capabilities().contains(Capabilities::FD_SHARING);
        let works = context.alloc_shared::<u8>(1, &Default::default()).is_ok();
        assert_eq!([claims, works], [driver.spec().version == (6, 2); 2]);
        Ok(())
    })
}
