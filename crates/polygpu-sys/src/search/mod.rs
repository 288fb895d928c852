//! Finding and opening vendor libraries.
//!
//! The order is: the override variable, and then nothing else; a copy that the process has mapped
//! already; the folder of a companion library; the wheels of the active Python environment; the
//! system loader, with versioned names; the folders of `LD_LIBRARY_PATH`, which a stub may have
//! hidden; known folders. The working directory is never searched.
//!
//! The wheels come so early because PyTorch loads them by path, whatever is mapped already. If it
//! started after us and we had chosen another copy, the process would have two.
//!
//! The names are `libcuda.so.1`, `libamdhip64.so.7` and `.6`, `libnvrtc.so.13` and `.12`, and
//! `libhiprtc.so.7` and `.6`. hipRTC is first looked for beside the HIP runtime in use. On Windows, a
//! folder is searched for hipRTC of any 7.x release, newest first. A minimal ROCm, from 7.14, is found
//! in `core-X.Y/lib` under `ROCM_PATH` or `/opt/rocm`, newest first.

mod folders;
mod library;

cfg_if::cfg_if! {
    if #[cfg(windows)] {
        mod windows;
        use windows as os;
    } else {
        mod unix;
        use unix as os;
    }
}

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use library::{Library, OpenError};

/// The search's one way to read the environment. An empty variable counts as unset.
fn setting(variable: &str) -> Option<OsString> {
    std::env::var_os(variable).filter(|value| !value.is_empty())
}

/// A library to look for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Wanted {
    /// The environment variable that names its file.
    pub variable: Option<&'static str>,
    /// Its file name on Linux, up to `.so`.
    pub stem: &'static str,
    /// A symbol that every version exports.
    pub witness: &'static str,
    /// Its versioned file names, best first. One may have a `*` for the version, to find in a folder
    /// the releases that are newer than this list.
    pub names: &'static [&'static str],
    /// One of `names` that is too old to use. It is tried last, only to be named in a refusal,
    /// because its dependencies would stay loaded in the way of a newer version's.
    pub obsolete: Option<&'static str>,
    /// Where it is installed. One may start with a `$VARIABLE`, and a component may end in `*`.
    pub folders: &'static [&'static str],
}

/// A file to try.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// An absolute path, or a bare name for the system loader.
    pub path: PathBuf,
    /// Why the search looks there.
    pub origin: &'static str,
}

impl Wanted {
    /// A library with no override variable and no folders of its own. Set those fields afterwards.
    pub const fn new(
        stem: &'static str,
        witness: &'static str,
        names: &'static [&'static str],
    ) -> Self {
        Self { variable: None, stem, witness, names, obsolete: None, folders: &[] }
    }

    /// The file that the override variable names. If there is one, it is the only candidate.
    pub fn forced(&self) -> Option<Candidate> {
        let variable = self.variable?;
        let path = PathBuf::from(setting(variable)?);
        Some(Candidate { path: std::path::absolute(&path).unwrap_or(path), origin: variable })
    }

    /// The files to try, in order. `companion` is a library that this one should match.
    /// A folder without any of the names yields the first, so that a report can show it.
    pub fn candidates(&self, companion: Option<&Path>) -> Vec<Candidate> {
        if let Some(forced) = self.forced() {
            return vec![forced];
        }
        let (mut found, mut obsolete) = (Vec::new(), Vec::new());
        for path in os::mapped(self) {
            found.push(Candidate { path, origin: "already loaded" });
        }
        let add: &mut dyn FnMut(PathBuf, _) = &mut |path, origin| {
            let is_obsolete = self.obsolete.is_some_and(|name| path.ends_with(name));
            if is_obsolete { &mut obsolete } else { &mut found }.push(Candidate { path, origin });
        };
        if let Some(folder) = companion.and_then(Path::parent).filter(|folder| folder.is_absolute())
        {
            self.add_files(folder, "beside its runtime", add);
        }
        let (wheels, others): (Vec<_>, Vec<_>) =
            self.folders.iter().partition(|pattern| pattern.contains("/site-packages/"));
        self.add_folders(&wheels, add);
        let loader_path = os::loader_path();
        for name in self.exact_names() {
            if !loader_path.iter().any(|folder| os::misleads(folder, name)) {
                add(name.into(), "system loader");
            }
        }
        for folder in loader_path.iter().filter(|folder| folder.is_absolute()) {
            self.add_files(folder, os::LOADER_PATH, add);
        }
        self.add_folders(&others, add);
        found.append(&mut obsolete);
        found
    }

    /// What decides the [candidates](Self::candidates), apart from files: the copies that are
    /// mapped, and the variables. It reads no folder.
    pub fn settings(&self) -> Vec<OsString> {
        let roots =
            self.folders.iter().filter_map(|pattern| pattern.split('/').next()?.strip_prefix('$'));
        let variables = self.variable.into_iter().chain([os::LOADER_PATH]).chain(roots);
        let values = variables.map(|name| setting(name).unwrap_or_default());
        let forced = self.forced().map(|candidate| candidate.path);
        values.chain(os::mapped(self).into_iter().chain(forced).map(Into::into)).collect()
    }

    /// The files by which the system loader finds one of its bare names.
    pub fn loader_files(&self) -> Vec<PathBuf> {
        let folders = os::loader_path().into_iter().filter(|folder| folder.is_absolute());
        let files =
            folders.flat_map(|folder| self.exact_names().map(move |name| folder.join(name)));
        files.chain(cfg!(unix).then(|| "/etc/ld.so.cache".into())).collect()
    }

    fn add_folders(&self, patterns: &[&'static str], add: &mut dyn FnMut(PathBuf, &'static str)) {
        for pattern in patterns {
            let (origin, folders) = folders::expand(pattern);
            folders.iter().for_each(|folder| self.add_files(folder, origin, add));
        }
    }

    fn add_files(
        &self,
        folder: &Path,
        origin: &'static str,
        add: &mut dyn FnMut(PathBuf, &'static str),
    ) {
        // PyTorch's wheels ship their copies without a version in the name.
        let unversioned = format!("{}.so", self.stem);
        let mut files = Vec::new();
        for name in [self.names, &[&unversioned]].concat() {
            for path in folders::matching(folder, name) {
                if path.exists() && !files.contains(&path) {
                    files.push(path);
                }
            }
        }
        if files.is_empty() {
            files.extend(self.exact_names().next().map(|name| folder.join(name)));
        }
        files.into_iter().for_each(|path| add(path, origin));
    }

    fn exact_names(&self) -> impl Iterator<Item = &'static &'static str> + use<> {
        self.names.iter().filter(|name| !name.contains('*'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_newer_than_the_known_names_is_found_first() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["rtc0702.dll", "rtc0731.dll", "rtc0731.lib", "rtc0800.dll", "rtc0604.dll"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let wanted = Wanted::new("librtc", "", &["rtc07*.dll", "rtc0702.dll", "rtc0604.dll"]);
        let candidates = wanted.candidates(Some(&folder.path().join("runtime.dll")));
        let beside = candidates.iter().filter_map(|it| it.path.strip_prefix(&folder).ok());
        assert!(beside.eq(["rtc0731.dll", "rtc0702.dll", "rtc0604.dll"].map(Path::new)));
        assert!(candidates.iter().all(|it| !it.path.to_string_lossy().contains('*')));
    }
}
