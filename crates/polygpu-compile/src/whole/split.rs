//! Choosing what of a file the device gets.
//!
//! It starts from the kernels and the device's variables, and takes each declaration whose name one
//! that is taken mentions. So whatever only the host needs falls away, of whichever library it is.

use std::collections::{HashMap, HashSet};

use super::code::{Code, Edits, words_of};
use super::declarations::{Declaration, Kind, Outline, UNNAMED};
use super::detect::{HOST_CALLS, HOST_HEADERS, HOST_TYPES, is_in};
use super::{dependent, managed};
use crate::job::CompileJob;

/// The choice of what the device gets.
pub(super) struct Split<'c, 'a> {
    code: &'c Code<'a>,
    pub outline: Outline,
    job: &'c CompileJob,
    /// The names that host functions and variables mention.
    on_host: HashSet<&'c str>,
    /// The functions that only the host has.
    host_functions: HashSet<&'c str>,
    /// All that the file declares in its namespaces, but for what it takes from others.
    own: HashSet<&'c str>,
    /// It names things of `std` without that.
    uses_std: bool,
}

impl<'c, 'a> Split<'c, 'a> {
    pub fn new(code: &'c Code<'a>, job: &'c CompileJob) -> Self {
        let outline = Outline::of(code);
        let all = || outline.declarations.iter().flat_map(Declaration::with_members);
        let is_hosts = |it: &&Declaration| {
            it.is_host_function(code)
                || matches!(it.kind, Kind::Variable) && !it.is_device_variable(code)
        };
        let on_host = all().filter(is_hosts).flat_map(|it| code.words(it.range.clone())).collect();
        let names = |is_hosts: bool| -> HashSet<_> {
            let functions =
                outline.declarations.iter().filter(|it| it.is_host_function(code) == is_hosts);
            functions.flat_map(|it| &it.names).map(|&at| code.at(at)).collect()
        };
        let host_functions = &names(true) - &names(false);
        let (usings, others): (Vec<_>, Vec<_>) = outline
            .declarations
            .iter()
            .partition(|it| code.at(it.range.start) == "using" && !code.has(it.range.clone(), "="));
        let own = others.iter().flat_map(|it| &it.names).map(|&at| code.at(at)).collect();
        let uses_std = usings.iter().any(|it| code.has(it.range.clone(), "std"));
        Self { code, outline, job, on_host, host_functions, own, uses_std }
    }

    /// Whether only the C++ compiler can tell which kernels there are.
    pub fn launches_templates(&self) -> bool {
        let kernels = self
            .outline
            .declarations
            .iter()
            .filter(|it| it.is_kernel(self.code) && it.template.is_some());
        kernels.flat_map(|it| &it.names).any(|&at| self.on_host.contains(self.code.at(at)))
    }

    /// The names of the device's functions and variables that it declares and never defines.
    pub fn undefined(&self) -> Vec<usize> {
        let code = self.code;
        let is_devices =
            |it: &&Declaration| it.is(code, "__device__") || it.is_device_variable(code);
        let is_defined = |it: &&Declaration| match it.function() {
            Some(function) => function.body.is_some(),
            None => !it.is(code, "extern") || code.has(it.range.clone(), "="),
        };
        let all = self.outline.declarations.iter().flat_map(Declaration::with_members);
        let (defined, declared): (Vec<_>, Vec<_>) = all.filter(is_devices).partition(is_defined);
        let defined: HashSet<_> =
            defined.iter().flat_map(|it| &it.names).map(|&at| code.at(at)).collect();
        let names = declared.iter().flat_map(|it| it.names.clone());
        names.filter(|&at| !defined.contains(code.at(at))).collect()
    }

    /// Whether a device could have it at all.
    fn is_possible(&self, declaration: &Declaration) -> bool {
        let code = self.code;
        let needs_host = |mut range: std::ops::Range<usize>| {
            range.any(|at| match (code.before(at), code.at(at), code.at(at + 1)) {
                (_, word, "(") if self.host_functions.contains(word) || is_in(HOST_CALLS, word) => {
                    true
                }
                (_, word, _) if !is_in(HOST_HEADERS, word) && !is_in(HOST_TYPES, word) => false,
                ("::", ..) => code.before(at - 1) == "std" && code.at(at.wrapping_sub(4)) != "cuda",
                // After a type, it is the name of something else.
                (before, word, _) => {
                    self.uses_std
                        && !self.own.contains(word)
                        && (matches!(before, "<" | "const" | "static" | "typedef" | "=")
                            || at == declaration.head.start)
                }
            })
        };
        let range = declaration.range.clone();
        match &declaration.kind {
            Kind::Function(_) => !declaration.is_host_function(code),
            Kind::Variable
                if declaration.is_device_variable(code) || declaration.is(code, "__shared__") =>
            {
                true
            }
            Kind::Variable => {
                (declaration.is_constant(code) || declaration.is_instantiation(code))
                    && !needs_host(range)
            }
            Kind::Class(_) => !needs_host(
                range.start
                    ..code
                        .outer(range.clone())
                        .find(|&at| code.at(at) == "{")
                        .unwrap_or(range.start),
            ),
            Kind::Name => !needs_host(range),
            Kind::UsingNamespace => code.words(range.start + 2..range.end).all(|word| {
                is_in("std nvcuda wmma cooperative_groups cub", word)
                    || self.outline.namespaces.iter().any(|it| it == word)
                    || self.is_alias(word)
            }),
            Kind::Other => false,
        }
    }

    fn is_alias(&self, word: &str) -> bool {
        let mut aliases = self
            .outline
            .declarations
            .iter()
            .filter(|it| self.code.at(it.range.start) == "namespace");
        aliases.any(|it| self.code.at(it.range.start + 1) == word && self.is_possible(it))
    }

    /// Whether it is taken although nothing names it.
    fn is_root(&self, declaration: &Declaration) -> bool {
        let code = self.code;
        match &declaration.kind {
            _ if declaration.is_kernel(code) => {
                self.job.embedded.is_none() || self.job.instances.is_empty()
            }
            Kind::Function(function) => {
                let is_free = self.owner(declaration).is_none();
                is_free
                    && (self.job.relocatable
                        || matches!(code.at(function.name), "operator" | "begin" | "end" | "get"))
            }
            Kind::UsingNamespace => true,
            _ => declaration.is_device_variable(code),
        }
    }

    /// The class of a member that is defined outside it.
    fn owner(&self, declaration: &Declaration) -> Option<&'c str> {
        let qualifiers = Declaration::qualifiers(self.code, *declaration.names.first()?);
        let words = self.code.outermost(qualifiers).map(|at| self.code.at(at));
        let is_namespace =
            |word: &str| self.outline.namespaces.iter().any(|it| it == word) || word == "std";
        words
            .filter(|it| crate::cpp::lex::is_word(it) && !is_namespace(it))
            .last()
            .filter(|_| !matches!(declaration.kind, Kind::Name))
    }

    /// The parts of a class that only the host has.
    fn host_members<'d>(&self, declaration: &'d Declaration) -> Vec<&'d Declaration> {
        let is_hosts = |it: &&Declaration| match it.kind {
            Kind::Variable => it.is(self.code, "static") && !self.is_possible(it),
            Kind::Class(_) => false,
            _ => !self.is_possible(it),
        };
        declaration.with_members().into_iter().skip(1).filter(is_hosts).collect()
    }

    pub fn device_code(&self, instances: &[String]) -> Edits<'c, 'a> {
        let (code, mut edits) = (self.code, Edits::new(self.code));
        let all = &self.outline.declarations;
        let (mut by_name, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        let undefined: HashSet<_> = self.undefined().into_iter().collect();
        for (index, it) in all.iter().enumerate().filter(|it| self.is_possible(it.1)) {
            // NVRTC would take another file's variable for a new one.
            let is_foreign =
                it.is_device_variable(code) && it.names.iter().all(|at| undefined.contains(at));
            if is_foreign && !self.job.relocatable {
                continue;
            }
            if it.is_instantiation(code) && (self.job.embedded.is_some() || !it.is_kernel(code)) {
                continue;
            }
            pending.extend(self.is_root(it).then_some(index));
            let names = self.owner(it).map_or_else(
                || it.names.iter().map(|&at| code.at(at)).collect(),
                |owner| vec![owner],
            );
            names.into_iter().for_each(|name| by_name.entry(name).or_default().push(index));
        }
        let named = instances.iter().flat_map(|it| words_of(it));
        pending.extend(named.filter_map(|word| by_name.remove(&*word)).flatten());
        let mut is_taken = vec![false; all.len()];
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut is_taken[index], true) {
                continue;
            }
            self.host_members(&all[index]).into_iter().for_each(|it| edits.erase(it.range.clone()));
            for at in all[index].range.clone().filter(|&at| !edits.is_erased(at)) {
                // A kernel's name in device code is that of a local or a member.
                if let Some(list) =
                    code.words(at..at + 1).next().and_then(|word| by_name.get_mut(word))
                {
                    pending.extend(list.extract_if(.., |it| !all[*it].is_kernel(code)));
                }
            }
        }
        for (declaration, is_taken) in all.iter().zip(is_taken) {
            match is_taken {
                true => self.adapt(&mut edits, declaration),
                false => edits.erase(declaration.range.clone()),
            }
        }
        if !self.job.relocatable {
            for &at in &self.outline.unnamed {
                edits.replace(
                    at - usize::from(code.before(at) == "inline")..at + 1,
                    &format!("inline namespace {UNNAMED}"),
                );
            }
        }
        dependent::mark_templates(&mut edits, &self.outline);
        if self.job.embedded.is_some() {
            managed::on_device(&mut edits, &self.outline);
        }
        edits
    }

    /// Makes a declaration fit for a compiler of device code, and for a driver that finds it by name.
    fn adapt(&self, edits: &mut Edits<'_, '_>, declaration: &Declaration) {
        let (code, head) = (self.code, declaration.head.clone());
        for it in declaration.with_members().into_iter().filter(|it| !it.is(code, "__device__")) {
            edits.erase_each(it.head.clone(), "__host__");
        }
        if let Some(at) = head.clone().find(|&at| code.at(at) == "__managed__") {
            edits.replace(
                at..at + 1,
                if declaration.is(code, "__device__") { "" } else { "__device__" },
            );
        }
        let is_variable = declaration.is_device_variable(code)
            && declaration.template.is_none()
            && !declaration.is(code, "constexpr");
        let is_named = declaration.names.iter().any(|&at| self.on_host.contains(code.at(at)));
        let is_constant = is_variable && declaration.is_constant(code);
        if self.job.relocatable
            || !(declaration.is_kernel(code) || is_variable && (is_named || !is_constant))
        {
            return;
        }
        edits.erase_each(head.clone(), "static");
        // Not every backend finds a constant. An array can do without, and a number may be a size.
        let last = head.clone().rfind(|&at| code.at(at) == "const").filter(|_| is_constant);
        match last {
            Some(at) if code.at(head.end + 1) == "[" => edits.erase(at..at + 1),
            Some(_) if !declaration.is(code, "extern") => edits.insert(head.start, "extern"),
            _ => {}
        }
    }
}
