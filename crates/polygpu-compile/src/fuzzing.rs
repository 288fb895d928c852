//! Every parser of this crate behind one function, for `fuzz/` and for a quick seeded test.

use polygpu_base::PciAddress;

use crate::cache::entry;
use crate::cpp::names::Names;
use crate::cpp::preprocess::preprocess_alone;
use crate::{Bundle, Target, Unit, includes, lockstep, text};

/// Gives `bytes` to each parser. It panics only if one does, or does not read back its own output.
pub fn parse(bytes: &[u8]) {
    if let Ok(bundle) = Bundle::from_bytes(bytes) {
        let again = Bundle::from_bytes(&bundle.to_bytes().unwrap()).unwrap();
        let kernels = |bundle: &Bundle| {
            bundle
                .parts()
                .flat_map(|part| part.images())
                .map(|it| it.kernels().to_vec())
                .collect::<Vec<_>>()
        };
        assert_eq!(kernels(&again), kernels(&bundle));
        let parts = bundle.parts().filter(|part| !part.images().is_empty());
        assert_eq!(again.parts().len(), parts.count());
    }
    let _ = Unit::from_bytes(bytes);
    let key = entry::Key([0; 32]);
    let _ = entry::decode(&key, &entry::seal(&key, bytes));
    let Ok(text) = text::of_file("".as_ref(), bytes) else { return };
    includes::scan(&text);
    // It has a seeded test of its own, on sources.
    #[cfg(fuzzing)]
    crate::whole::split_both_ways(&text);
    let code = preprocess_alone(&text);
    Names::of(&code.tokens);
    let _ = lockstep::check(&code);
    crate::ptx::Translation::of_code(&code, &|file| file.name.into());
    #[cfg(all(feature = "host", target_os = "linux"))]
    crate::host::rewrite_each_way(&text);
    if let Ok(target) = text.parse::<Target>() {
        assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
    }
    if let Ok(address) = text.parse::<PciAddress>() {
        assert_eq!(address.to_string().parse::<PciAddress>().unwrap(), address);
    }
}

#[test]
fn seeded_damage_to_real_files_panics_no_parser() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/images");
    let mut seeds: Vec<_> = (std::fs::read_dir(folder).unwrap())
        .filter_map(|file| std::fs::read(file.unwrap().path()).ok())
        .collect();
    seeds.sort();
    assert!(seeds.iter().filter(|seed| Bundle::from_bytes(seed).is_ok()).count() >= 10);
    let mut random = fastrand::Rng::with_seed(6);
    for seed in &seeds {
        for _ in 0..300 {
            let mut bytes = seed.clone();
            for _ in 0..random.usize(1..4) {
                // Headers and tables are at the ends.
                let near = random.usize(..bytes.len().min(400));
                let at =
                    [near, bytes.len() - 1 - near, random.usize(..bytes.len())][random.usize(..3)];
                bytes[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            bytes.truncate(random.usize(..4 * seed.len()));
            parse(&bytes);
        }
    }
}
