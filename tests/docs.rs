//! Holds the manual to the code: its Rust blocks compile and run, its links resolve, and its tables
//! name what exists.

/// Makes a doc test of each Rust block on these pages.
macro_rules! tested_pages {
    ($($(#[$only:meta])* $name:ident: $path:literal,)+) => {
        $(
            $(#[$only])*
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )+

        #[cfg(test)]
        const TESTED_PAGES: &[&str] = &[$($path),+];
    };
}

tested_pages! {
    readme: "README.md",
    architecture: "docs/architecture.md",
    blas: "docs/blas.md",
    collectives: "docs/collectives.md",
    compiling: "docs/compiling.md",
    dlpack: "docs/dlpack.md",
    graphs: "docs/graphs.md",
    guide: "docs/guide.md",
    images: "docs/images.md",
    interop: "docs/interop.md",
    launching: "docs/launching.md",
    memory: "docs/memory.md",
    profiling: "docs/profiling.md",
    #[cfg(target_os = "linux")]
    testing_kernels: "docs/testing-kernels.md",
    tools: "docs/tools.md",
    virtual_memory: "docs/virtual-memory.md",
    whole_files: "docs/whole-files.md",
}

#[cfg(test)]
mod figures;
#[cfg(test)]
mod pages;

#[cfg(test)]
mod calls {
    const PAGE: &str = include_str!("../docs/calls.md");

    fn quoted() -> impl Iterator<Item = &'static str> {
        PAGE.split('`').skip(1).step_by(2)
    }

    #[test]
    fn every_required_call_has_a_row() {
        let required = include_str!("../crates/polygpu-sys/tests/required-calls.txt").lines();
        let missing: Vec<_> = required.filter(|&call| !quoted().any(|it| it == call)).collect();
        assert_eq!(missing, [""; 0]);
    }

    #[test]
    fn every_function_that_it_names_is_public() {
        let api = concat!(
            include_str!("api/polygpu.txt"),
            include_str!("api/polygpu-base.txt"),
            include_str!("api/polygpu-compile.txt"),
            include_str!("api/polygpu-monitor.txt")
        );
        let api = api.replace("<P>::", "::");
        let exists =
            |path: &&str| ["(", "<"].iter().any(|next| api.contains(&format!("::{path}{next}")));
        let unknown: Vec<_> = quoted().filter(|it| it.contains("::") && !exists(it)).collect();
        assert_eq!(unknown, [""; 0]);
    }
}

#[cfg(test)]
mod safety {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_promise_names_a_test_that_exists() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let sources: String = ["conformance", "conformance/checked", "standin/tests/standin"]
            .iter()
            .flat_map(|folder| fs::read_dir(root.join(folder)).unwrap())
            .filter_map(|file| fs::read_to_string(file.unwrap().path()).ok())
            .collect();
        let page = include_str!("../docs/safety.md");
        let section = page.split("\n## ").find(|it| it.starts_with("What holds")).unwrap();
        let rows: Vec<_> = section.lines().filter(|line| line.starts_with('|')).skip(2).collect();
        assert!(!rows.is_empty());
        for row in rows {
            let test = row.rsplit('`').nth(1).unwrap_or(row);
            assert!(sources.contains(&format!("fn {test}(")), "there is no test for: {row}");
        }
    }
}
