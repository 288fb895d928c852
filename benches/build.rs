//! Builds the launchers as a user's build script would.

fn main() {
    polygpu_compile::build::Library::new()
        .file("src/cases/launcher.cu")
        .flags(["-O3"])
        .compile("launchers");
}
