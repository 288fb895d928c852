//! Files that hold both host code and kernels.
//!
//! Like nvcc, this reads such a file twice.
//!
//! - The [host half](host) goes to the system's C++ compiler. Each kernel becomes a stub that calls
//!   `polygpu-cudart`, and the object file tells which instances of templates there are.
//! - The [device half](device) is the kernels with the declarations that they reach. It needs no C++
//!   compiler, so a program that [carries](EmbeddedFile) its sources makes it where it runs, for the
//!   device that is there. From then on it is compiled like any source without host code.
//!
//! Both work on preprocessed tokens, which [`declarations`] divides up. A kernel has one name in both
//! halves: a C++ expression such as `ops::scale<float, 4>`.

mod code;
mod declarations;
mod dependent;
mod detect;
mod device;
mod embedded;
mod headers;
mod host;
mod lambdas;
mod language;
mod launches;
mod managed;
mod packed;
mod references;
mod sources;
mod spill;
mod split;
mod stubs;
mod vendors;

pub(crate) use device::DeviceHalf;
pub use embedded::EmbeddedFile;
pub(crate) use host::{HostHalf, compiler};
pub(crate) use language::Language;
pub use packed::PackedSource;
pub(crate) use sources::Sources;

/// Makes both halves of `text`, and compiles neither.
#[cfg(any(test, fuzzing))]
pub(crate) fn split_both_ways(text: &str) {
    let _ = host::rewrite(&format!("# 1 \"a.cu\"\n{text}"));
    let mut options = crate::CompileOptions::new().instantiate("apply<int>");
    if text.len().is_multiple_of(2) {
        options = options.define(spill::MACRO, 1);
    }
    options.embedded = Some(Sources { text: text.into(), ..Sources::default() }.into());
    let job = options.job("", &"sm_90".parse().unwrap()).unwrap();
    let _ = DeviceHalf::of(crate::job::Input {
        backend: crate::Backend::Cuda,
        job: &job,
        includes: &Default::default(),
    });
}

#[test]
fn seeded_damage_to_real_programs_panics_neither_half() {
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["launches", "memory", "shared"] {
        let path = format!("{}/../../tests/programs/{name}.cu", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        let tokens = Vec::from_iter(
            crate::cpp::lex::Lines::of(&text, 0).filter(|it| &it[0] != "#").flatten(),
        );
        for _ in 0..1000 {
            let start = random.usize(..tokens.len());
            let mut words = Vec::from_iter(
                tokens[start..].iter().take(random.usize(1..200)).map(|it| &*it.text),
            );
            for _ in 0..random.usize(..6) {
                let at = random.usize(..words.len());
                words[at] = &tokens[random.usize(..tokens.len())].text;
            }
            split_both_ways(&words.join(" "));
        }
    }
}
