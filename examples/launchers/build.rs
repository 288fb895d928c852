//! Builds the CUDA file into a static library.

fn main() {
    polygpu_compile::build::Library::new()
        .file("kernels/scale.cu")
        .flags(["-O3", "--use_fast_math"])
        // Any other device compiles each kernel when it is first launched.
        .targets(["host"])
        .compile("scale");
}
