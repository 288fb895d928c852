//! Files as users have them: from other tools, end to end, and inside objects and libraries.

use polygpu::{Backend, Bundle, CompileOptions, ErrorKind, Image, InOut, JitOptions, Launch, Unit};

use crate::harness::*;

tests![
    a_code_object_needs_no_target_in_its_notes,
    a_section_without_bytes_is_no_damage,
    a_unit_with_a_large_shared_array_links_and_runs,
    an_image_without_its_final_zeros_is_whole,
    every_container_of_a_row_is_listed,
    what_follows_a_container_is_listed_or_refused,
    objects_archives_and_libraries_list_every_part,
    a_file_without_gpu_code_says_so,
    a_cut_library_is_an_error_or_whole,
    parts_survive_saving,
    a_file_may_have_more_entries_than_a_real_library,
    stated_sizes_past_the_limits_are_refused_unread,
];

const BUNDLE: &[u8] = include_bytes!("../images/sm_90-gfx942.bundle");
const FATBIN: &[u8] = include_bytes!("../images/nvcc-lz4.fatbin");
const CUBIN: &[u8] = include_bytes!("../images/triton.cubin");
const CODE_OBJECT: &[u8] = include_bytes!("../images/triton.hsaco");
/// Both have `kernels.cu` and then `second.cu`. The first is for sm_80 and sm_90, and the second
/// for gfx942 and gfx1201, in compressed bundles.
pub const ARCHIVE: &[u8] = include_bytes!("../images/nvcc.a");
pub const LIBRARY: &[u8] = include_bytes!("../images/clang-hip.so");
pub const SECOND: &str = include_str!("../images/second.cu");

const INVALID: ErrorKind = ErrorKind::InvalidImage;

/// The targets of each part, and the last kernel of its first image.
fn outline(bundle: &Bundle) -> Vec<String> {
    let outline = |images: &[Image]| {
        let targets: Vec<_> = images.iter().map(|image| image.target().to_string()).collect();
        format!("{}: {}", targets.join(" "), images[0].kernels().last().unwrap().name())
    };
    bundle.parts().map(|part| outline(part.images())).collect()
}

/// `module` is of [`SECOND`].
pub fn check_negate(module: &polygpu::Module) -> Outcome {
    let stream = module.context().stream()?;
    let mut x = stream.upload(&[3f32])?;
    // SAFETY: one thread uses the one element.
    unsafe {
        stream.launch(&module.kernel::<(InOut<f32>,)>("negate")?, Launch::new(1, 1), (&mut x,))?
    };
    assert_eq!(stream.download(&x)?, [-3.0]);
    Ok(())
}

fn a_code_object_needs_no_target_in_its_notes(fx: &Fixture) -> Outcome {
    let without_target = |image: &[u8]| {
        let mut bytes = image.to_vec();
        let key = bytes.windows(13).position(|window| window == b"amdhsa.target").unwrap();
        bytes[key] = b'x';
        bytes
    };
    let read = Bundle::from_bytes(&without_target(CODE_OBJECT))?;
    assert_eq!(outline(&read), ["gfx942: add"]);
    if fx.backend == Backend::Rocm {
        let own = Image::compile(SECOND, &fx.device().target(), &CompileOptions::new())?;
        // SAFETY: only a key of the metadata differs from the compiler's output.
        check_negate(&unsafe { fx.context.load(&without_target(own.as_bytes()))? })?;
    }
    Ok(())
}

fn a_section_without_bytes_is_no_damage(fx: &Fixture) -> Outcome {
    let relocatable = include_bytes!("../images/nvcc-rdc.cubin");
    assert_eq!(outline(&Bundle::from_bytes(relocatable)?), ["sm_90: negate"]);
    let unit = Unit::from_bytes(relocatable)?;
    if fx.device().architecture() == "sm_90" {
        // SAFETY: it is nvcc's output.
        let (loaded, linked) =
            unsafe { (fx.context.load(relocatable), fx.context.link(&[unit], &JitOptions::new())) };
        let unlinked = loaded.and_then(|module| module.kernel::<(InOut<f32>,)>("negate"));
        assert_error(unlinked, INVALID, &["`Context::link`"]);
        check_negate(&linked?)?;
    }
    Ok(())
}

fn a_unit_with_a_large_shared_array_links_and_runs(fx: &Fixture) -> Outcome {
    let unit = fx.context.compile_unit(SECOND, &CompileOptions::new())?;
    // SAFETY: it has just been compiled.
    check_negate(&unsafe { fx.context.link(&[unit], &JitOptions::new())? })
}

fn an_image_without_its_final_zeros_is_whole(fx: &Fixture) -> Outcome {
    for whole in [CUBIN, CODE_OBJECT] {
        for missing in 1..8 {
            assert_eq!(Image::from_bytes(&whole[..whole.len() - missing])?.as_bytes(), whole);
        }
        assert_error(Image::from_bytes(&whole[..whole.len() - 8]), INVALID, &["cut short"]);
    }
    if fx.backend != Backend::Host {
        let own = Image::compile(SECOND, &fx.device().target(), &CompileOptions::new())?;
        // SAFETY: it is the compiler's output, but for a zero.
        check_negate(&unsafe { fx.context.load(own.as_bytes().strip_suffix(&[0]).unwrap())? })?;
    }
    Ok(())
}

fn every_container_of_a_row_is_listed(_: &Fixture) -> Outcome {
    let pieces = [
        (BUNDLE, "sm_90 gfx942: saxpy"),
        (FATBIN, "sm_90 compute_90: saxpy"),
        (CUBIN, "sm_90a: add"),
        (CODE_OBJECT, "gfx942: add"),
    ];
    for (first, second) in pieces.iter().flat_map(|first| pieces.iter().map(move |it| (first, it)))
    {
        for padding in [0, 1, 4096] {
            let row = [first.0, second.0, first.0].join(&vec![0; padding][..]);
            let bundle = Bundle::from_bytes(&row)?;
            assert_eq!(outline(&bundle), [first.1, second.1, first.1]);
            assert_eq!(bundle.skipped().len(), 0);
        }
    }
    Ok(())
}

fn what_follows_a_container_is_listed_or_refused(_: &Fixture) -> Outcome {
    for first in [BUNDLE, FATBIN] {
        let bundle = Bundle::from_bytes(&[first, b"signature"].concat())?;
        let stray = format!("9 bytes at byte {}", first.len());
        assert_eq!(bundle.skipped().collect::<Vec<_>>(), [(&*stray, "their format is unknown")]);
        assert_eq!(bundle.parts().len(), 1);
        let cut = Bundle::from_bytes(&[first, &first[..first.len() / 2]].concat());
        assert_error(cut, INVALID, &["cut short", &format!("at byte {}", first.len())]);
    }
    Ok(())
}

fn objects_archives_and_libraries_list_every_part(_: &Fixture) -> Outcome {
    let archive = Bundle::from_bytes(ARCHIVE)?;
    assert_eq!(outline(&archive), ["sm_90 sm_80: saxpy", "sm_90 sm_80: negate"]);
    let names: Vec<_> = archive.parts().map(|part| part.to_string()).collect();
    assert_eq!(names, ["part 0 (kernels.o)", "part 1 (second.o)"]);

    let last_member = ARCHIVE.windows(4).rposition(|window| window == b"\x7fELF").unwrap();
    assert_eq!(outline(&Bundle::from_bytes(&ARCHIVE[last_member..])?), ["sm_90 sm_80: negate"]);

    let library = Bundle::from_bytes(LIBRARY)?;
    assert_eq!(outline(&library), ["gfx1201 gfx942: saxpy", "gfx1201 gfx942: negate"]);
    Ok(())
}

fn a_file_without_gpu_code_says_so(_: &Fixture) -> Outcome {
    let mut plain = LIBRARY.to_vec();
    let name = plain.windows(12).rposition(|window| window == b".hip_fatbin\0").unwrap();
    plain[name + 1] = b'x';
    assert_error(Bundle::from_bytes(&plain), INVALID, &["no code for a GPU"]);
    assert_error(Bundle::from_bytes(b"!<arch>\n"), INVALID, &["no code for a GPU"]);
    assert_error(Bundle::from_bytes(b"!<thin>\n"), INVALID, &["thin archive"]);
    Ok(())
}

fn a_cut_library_is_an_error_or_whole(_: &Fixture) -> Outcome {
    for whole in [ARCHIVE, LIBRARY] {
        for len in (0..whole.len() - 1).rev().step_by(53) {
            assert_error(Bundle::from_bytes(&whole[..len]), INVALID, &[]);
        }
    }
    Ok(())
}

fn parts_survive_saving(_: &Fixture) -> Outcome {
    let mut bundle = Bundle::from_bytes(ARCHIVE)?;
    bundle.append("mon café\n.cu", Bundle::from_bytes(BUNDLE)?);
    let again = Bundle::from_bytes(&bundle.to_bytes()?)?;
    assert_eq!(outline(&again), outline(&bundle));
    let names: Vec<_> = again.parts().filter_map(|part| part.name()).collect();
    assert_eq!(names, ["kernels.o", "second.o", "mon café .cu"]);
    assert_eq!(outline(&again.part(1).unwrap().to_bundle()), ["sm_90 sm_80: negate"]);
    Ok(())
}

fn a_file_may_have_more_entries_than_a_real_library(_: &Fixture) -> Outcome {
    // cuBLASLt 13 has over 4,000 images.
    let one = Bundle::from(Image::from_bytes(b".version 8.0\n.target sm_80\n.entry k() {}")?);
    let many = Bundle::from_bytes(&one.to_bytes()?.repeat(10_000))?;
    assert_eq!(
        (many.parts().len(), many.parts().flat_map(|part| part.images()).count()),
        (10_000, 10_000)
    );
    Ok(())
}

fn stated_sizes_past_the_limits_are_refused_unread(_: &Fixture) -> Outcome {
    // Unpacking it would fail with another message, since it holds much less than it states.
    let stating = |bytes: usize| {
        let mut fatbin = include_bytes!("../images/nvcc-zstd.fatbin").to_vec();
        fatbin[16 + 56..][..8].copy_from_slice(&(bytes as u64).to_le_bytes());
        fatbin
    };
    let together = stating(Image::MAX_BYTES).repeat(Bundle::MAX_BYTES / Image::MAX_BYTES + 1);
    assert_error(Bundle::from_bytes(&together), INVALID, &["file is over the limit"]);
    assert_error(Bundle::from_bytes(&stating(Image::MAX_BYTES + 1)), INVALID, &["image is over"]);

    let no_container = tempfile::NamedTempFile::new()?;
    no_container.as_file().set_len(Image::MAX_BYTES as u64 + 1)?;
    assert_error(Bundle::open(&no_container), INVALID, &["image is over the limit"]);
    Ok(())
}
