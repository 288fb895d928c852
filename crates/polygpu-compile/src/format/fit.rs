//! Which code runs on which device, and which is best.

use super::Target;
use super::target::{Nvidia, Scope};
use crate::Backend;

/// More is better: the kind of match, then the newer architecture, then the narrower target.
pub(crate) type Fit = (Match, u32, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    Ptx,
    Compatible,
    Exact,
}

/// AMD's generic targets, and the processors of each.
const GENERIC: [(&str, &str); 7] = [
    ("gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"),
    ("gfx9-4-generic", "gfx942 gfx950"),
    ("gfx10-1-generic", "gfx1010 gfx1011 gfx1012 gfx1013"),
    ("gfx10-3-generic", "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"),
    ("gfx11-generic", "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"),
    ("gfx12-generic", "gfx1200 gfx1201"),
    ("gfx12-5-generic", "gfx1250 gfx1251"),
];

/// How well `code` suits a `device`. `None` if it does not run there.
pub(crate) fn fit(code: &Target, device: &Target) -> Option<Fit> {
    match code.backend() {
        Backend::Cuda => nvidia(Nvidia::parse(code.name())?, Nvidia::parse(device.name())?.number),
        Backend::Rocm => amd(code.name(), device.name()),
        _ => (code == device).then_some((Match::Exact, 0, 0)),
    }
}

fn nvidia(Nvidia { is_ptx, number, scope }: Nvidia, device: u32) -> Option<Fit> {
    let runs = match scope {
        Scope::Architecture => number == device,
        Scope::Later if is_ptx => number <= device,
        Scope::Later | Scope::Family => number <= device && number / 10 == device / 10,
    };
    let kind = match number == device {
        _ if is_ptx => Match::Ptx,
        true => Match::Exact,
        false => Match::Compatible,
    };
    runs.then_some((kind, number, scope as usize))
}

/// Code that leaves a feature out runs with it on or off.
fn amd(code: &str, device: &str) -> Option<Fit> {
    let (mut wanted, mut present) = (code.split(':'), device.split(':'));
    let (name, processor) = (wanted.next()?, present.next()?);
    let covers = |&(generic, all): &(&str, &str)| {
        generic == name && all.split(' ').any(|member| member == processor)
    };
    let kind = match name == processor {
        true => Match::Exact,
        false => GENERIC.iter().any(covers).then_some(Match::Compatible)?,
    };
    let features = wanted.clone().count();
    wanted.all(|feature| present.clone().any(|it| it == feature)).then_some((kind, 0, features))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those of `targets` that run on `device`, the best first.
    fn ranked(targets: &str, device: &str) -> String {
        let mut fits: Vec<_> = (targets.split_whitespace())
            .filter_map(|name| Some((fit(&name.parse().unwrap(), &device.parse().unwrap())?, name)))
            .collect();
        fits.sort();
        fits.iter().rev().map(|fit| fit.1).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn nvidia_gets_exact_then_compatible_code_and_then_the_newest_ptx() {
        let all = "compute_75 compute_80 compute_90a compute_100f sm_80 sm_86 sm_90 sm_90a \
                   sm_100a sm_100f gfx942 host";
        for (device, expected) in [
            ("sm_70", ""),
            ("sm_80", "sm_80 compute_80 compute_75"),
            ("sm_89", "sm_86 sm_80 compute_80 compute_75"),
            ("sm_90", "sm_90a sm_90 compute_90a compute_80 compute_75"),
            ("sm_100", "sm_100a sm_100f compute_100f compute_80 compute_75"),
            ("sm_103", "sm_100f compute_100f compute_80 compute_75"),
            ("sm_120", "compute_80 compute_75"),
        ] {
            assert_eq!(ranked(all, device), expected, "on {device}");
        }
    }

    #[test]
    fn amd_gets_matching_features_then_any_and_then_a_generic_target() {
        let all = "gfx942 gfx942:xnack+ gfx942:xnack- gfx942:sramecc+:xnack- gfx942:sramecc- \
                   gfx9-4-generic gfx9-generic gfx11-generic compute_75 host";
        for (device, expected) in [
            (
                "gfx942:sramecc+:xnack-",
                "gfx942:sramecc+:xnack- gfx942:xnack- gfx942 gfx9-4-generic",
            ),
            ("gfx942:sramecc+:xnack+", "gfx942:xnack+ gfx942 gfx9-4-generic"),
            ("gfx950:sramecc+:xnack-", "gfx9-4-generic"),
            ("gfx90a:sramecc+:xnack-", ""),
            ("gfx1151", "gfx11-generic"),
        ] {
            assert_eq!(ranked(all, device), expected, "on {device}");
        }
    }
}
