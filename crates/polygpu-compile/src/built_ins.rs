//! Deciding which built-in headers a source gets, from its includes and its names.
//!
//! 1. It may include each one whose name the user's own headers and folders do not have.
//! 2. An [`Implicit`] header goes ahead of it if it uses one of its names before it has included that.
//! 3. What it declares itself stays its own. A built-in header's functions are templates, which yield to a
//!    source's own. Its types of the same name are renamed, and its macros undefined.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::cpp::lex::{Token, text_at};
use crate::cpp::names::{Kind, Names};
use crate::cpp::preprocess::Preprocessed;
use crate::include::{self, BuiltIns, IMPLICIT, Implicit};
use crate::job::Input;
use crate::survey::{Owner, SWITCHES, Survey};
use crate::{Backend, Result, lockstep};

impl Input<'_> {
    /// What the source needs. It is an error if it is known to give a wrong result here.
    pub fn built_ins(
        self,
        survey: &Survey<'_>,
        code: &Preprocessed<'_>,
        for_ptx: &[&'static str],
    ) -> Result<BuiltIns> {
        if self.backend == Backend::Rocm {
            lockstep::check(code)?;
        }
        let names = Names::of(&code.tokens);
        let ahead = [&self.ahead(code, &names), for_ptx].concat();
        let given: BTreeSet<_> = include::macros_of(&survey.predefined).map(|it| it.0).collect();
        let defined = code.macros.iter().map(|it| &**it).filter(|it| !given.contains(it));
        let switches =
            defined.clone().filter(|it| SWITCHES.iter().any(|start| it.starts_with(start)));

        // hipRTC's header leaves macros behind, such as `MASK1`.
        let ours = BTreeSet::from_iter(include::macros_in(&include::reached_from(ahead.clone())));
        let may_be_macro = |name: &&str| self.backend == Backend::Rocm || ours.contains(name);
        let declared =
            names.declared.iter().copied().filter(|it| !it.starts_with('_') && !given.contains(it));
        let own = defined.filter(|name| !survey.may_predefine(name)).chain(declared);
        Ok(BuiltIns {
            headers: self.headers(survey, &ahead),
            switches: switches.map(String::from).collect(),
            renamed: renamed(&names).filter(|_| !ahead.is_empty()).map(String::from).collect(),
            freed: own.filter(may_be_macro).map(String::from).collect(),
            globals: names.global.keys().map(|&name| name.into()).collect(),
            meets_libcudacxx: self.backend == Backend::Cuda && self.reaches_libcudacxx(),
            clashing: self.clashing_macros(),
            // A source that has that pragma sees to this itself.
            redeclares_a_kernel: redeclares_a_kernel(&code.tokens)
                && !self.job.source.contains("force_cuda_host_device"),
            ahead,
        })
    }

    fn ahead(self, code: &Preprocessed<'_>, names: &Names<'_>) -> Vec<&'static str> {
        let mut included = BTreeMap::new();
        for (position, library) in &code.libraries {
            for header in include::reached_from([library.as_str()]) {
                included.entry(header).or_insert(*position);
            }
        }
        let is_wanted = |implicit: &&Implicit| {
            let has = implicit.names();
            let is_own = |name| !implicit.is_built_into_nvrtc && names.global.contains_key(name);
            let file = include::public()
                .find(|it| it.0 == implicit.header)
                .map(|it| format!("polygpu/{}", it.1));
            let since = included.get(file.as_deref().unwrap_or(implicit.header));
            let is_early = |position| since.is_none_or(|since| position < since);
            names.used.iter().any(|(name, at)| has(name) && !is_own(name) && is_early(at))
                || since.is_none()
                    && code.mentioned.iter().any(|name| has(name) && !code.macros.contains(name))
        };
        let implicits =
            IMPLICIT.iter().filter(|implicit| implicit.serves(self.backend)).filter(is_wanted);
        let uses_std = match names.used_from_std.is_empty() {
            true => names.used.contains_key("std"),
            false => names.used_from_std.iter().any(|it| !names.declared_in_std.contains_key(it)),
        };
        let promotions =
            (uses_std && self.backend == Backend::Cuda).then_some("polygpu/promotions.h");
        // nvcc's 64-bit integers are `long`, so a source may declare them as that, even after this.
        let has_own_integers = names.global.keys().copied().any(IMPLICIT[0].names());
        (has_own_integers.then_some("polygpu/std/stdint.h").into_iter())
            .chain(implicits.map(|implicit| implicit.header))
            .chain(promotions)
            .chain(
                (self.backend != Backend::Cuda && allocates(&code.tokens))
                    .then_some("polygpu/heap.h"),
            )
            .chain(loops_over_a_list(&code.tokens).then_some("polygpu/std/utility.h"))
            .chain(uses_std.then_some("polygpu/std/implicit.h"))
            .collect()
    }

    /// The built-in headers that the compiler may look for. Every compiler looks in memory before it
    /// looks in folders, so one that is to lose must be left out.
    fn headers(self, survey: &Survey<'_>, ahead: &[&'static str]) -> BTreeSet<&'static str> {
        let Self { backend, job, includes } = self;
        // One include path may serve several targets, and a vendor's headers compile only for its own.
        let wins = |&(folder, owner): &(&Path, Owner), name: &str, file: &str| {
            let is_usable = match owner {
                Owner::User => true,
                Owner::Nvidia => backend == Backend::Cuda && file != include::HOST_LIBRARIES,
                Owner::Amd => false,
            };
            is_usable && folder.join(name).is_file()
        };
        let is_taken = |&(name, file): &(&str, &str)| {
            job.headers.iter().any(|(own, _)| own == name)
                || survey.folders.iter().any(|folder| wins(folder, name, file))
                // Only NVRTC looks in memory even before it looks beside the file that includes.
                || backend == Backend::Cuda && includes.neighbours.contains(name)
        };
        let named = include::public()
            .map(|it| it.0)
            .filter(|&it| !includes.is_complete || includes.names.contains(it));
        let mut headers = include::reached_from(named.chain(ahead.iter().copied()));
        for (name, _) in
            Vec::from_iter(include::public().filter(|it| headers.contains(it.0) && is_taken(it)))
        {
            headers.remove(name);
        }
        headers
    }

    /// The user's macros that would spoil a built-in file. One is left out if it is not certain what
    /// it stands for, since it could not be restored.
    fn clashing_macros(self) -> BTreeMap<String, String> {
        let given = self.job.defines.iter().map(|(name, value)| format!("#define {name} {value}"));
        let mut found = BTreeMap::<String, BTreeSet<String>>::new();
        for text in self.texts().map(|text| text.replace("\\\n", "")).chain(given) {
            for (name, text) in include::macros_of(&text).filter(|it| include::clashes_with(it.0)) {
                found.entry(name.into()).or_default().insert(text.into());
            }
        }
        let only = |(name, mut definitions): (String, BTreeSet<String>)| {
            let text = definitions.pop_first().filter(|_| definitions.is_empty())?;
            let is_whole = text.matches("/*").count() == text.matches("*/").count();
            let is_certain = is_whole && !self.job.flags.iter().any(|flag| flag.contains(&name));
            is_certain.then_some((name, text))
        };
        found.into_iter().filter_map(only).collect()
    }

    fn reaches_libcudacxx(self) -> bool {
        let libraries = self.includes.folders.iter().map(|folder| folder.join("cuda/std"));
        (libraries.filter(|library| library.join("version").is_file()))
            .any(|library| self.includes.files.keys().any(|file| file.starts_with(&library)))
    }
}

/// The source's types and variables that an implicit header has too.
fn renamed<'a>(names: &Names<'a>) -> impl Iterator<Item = &'a str> {
    let implicits = IMPLICIT.iter().filter(|implicit| !implicit.is_built_into_nvrtc);
    let tests = Vec::from_iter(implicits.map(Implicit::names));
    let macros = BTreeSet::from_iter(
        include::FILES.iter().flat_map(|it| include::macros_of(it.1)).map(|it| it.0),
    );
    let global = names.global.iter().filter(move |(name, _)| tests.iter().any(|has| has(name)));
    let types = global.chain(&names.declared_in_std).filter(|(_, kind)| **kind == Kind::Other);
    types.map(|(name, _)| *name).filter(move |name| !macros.contains(name))
}

/// Whether it uses `new` or `delete`, and has no such operator of its own.
fn allocates(tokens: &[Token<'_>]) -> bool {
    let places = (0..tokens.len()).filter(|&at| matches!(text_at(tokens, at), "new" | "delete"));
    places.clone().any(|at| text_at(tokens, at + 1) != ";")
        && places.into_iter().all(|at| text_at(tokens, at.wrapping_sub(1)) != "operator")
}

/// Whether a kernel is declared or instantiated without its body, or is specialised.
fn redeclares_a_kernel(tokens: &[Token<'_>]) -> bool {
    let texts = Vec::from_iter(tokens.iter().map(|it| &*it.text));
    let is_again = |head: &&[&str]| matches!(head, ["template", "<", ">", ..] | [.., ";"]);
    let heads = texts.split_inclusive(|it| matches!(*it, ";" | "{" | "}"));
    heads.filter(is_again).any(|head| head.contains(&"__global__"))
}

/// Whether it has a `for (… : {…})`, which needs `std::initializer_list`.
fn loops_over_a_list(tokens: &[Token<'_>]) -> bool {
    (0..tokens.len()).filter(|&at| text_at(tokens, at) == "for").any(|at| {
        let mut heading =
            tokens[at + 1..].iter().skip_while(|&it| it != ":" && it != ";" && it != "for");
        heading.next().is_some_and(|it| it == ":") && heading.next().is_some_and(|it| it == "{")
    })
}
