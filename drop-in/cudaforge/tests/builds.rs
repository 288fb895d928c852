//! What a build script gets.

use std::fs;

use cudaforge::KernelBuilder;
use polygpu_compile::{Image, PackedSource};

#[test]
fn the_chosen_files_compile_later_without_their_folder() {
    let (sources, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let kernels = "#include \"../value.h\"\nextern \"C\" __global__ void set(int* x) { *x = VALUE; }\n__global__ void other() {}";
    for (name, text) in [
        ("value.h", "#define VALUE EXTRA"),
        ("deep/set-it.cu", kernels),
        ("old/a.cu", ""),
        ("deep/moe_b.cu", ""),
    ] {
        let path = sources.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    let builder =
        KernelBuilder::new().source_dir(&sources).exclude(&["moe_*.cu", "old/*"]).arg("-DEXTRA=1");
    builder.out_dir(out.path()).build_ptx().unwrap().write(out.path().join("ptx.rs")).unwrap();
    drop(sources);

    let read = |name| fs::read_to_string(out.path().join(name)).unwrap();
    assert!(
        read("ptx.rs").starts_with("pub const SET_IT: &str") && read("ptx.rs").lines().count() == 1
    );
    let packed = PackedSource::from_text(&read("set-it.ptx")).unwrap().unwrap();
    for (kernel, count) in [(Some("set"), 1), (None, 2)] {
        assert_eq!(
            Image::compile("", &"host".parse().unwrap(), &packed.options(kernel))
                .unwrap()
                .kernels()
                .len(),
            count
        );
    }
}

#[test]
fn what_cannot_be_built_is_named() {
    let out = tempfile::tempdir().unwrap();
    let builder = || KernelBuilder::new().out_dir(out.path());
    let refused = [
        (builder().with_cutlass(None), "CUTLASS"),
        (builder().arg("--no-such-flag"), "--no-such-flag"),
        (builder().source_dir("no such folder"), "no such folder"),
        (builder().source_files(["missing.cu"]), "missing.cu"),
    ];
    for (builder, named) in refused {
        for error in [
            builder.build_ptx().unwrap_err(),
            builder.build_lib(out.path().join("libit.a")).unwrap_err(),
        ] {
            assert!(error.to_string().contains(named), "{error}");
        }
    }
}
