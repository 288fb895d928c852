//! One sort for every list that is not on a hot path.
//!
//! Each use of the standard library's sorts compiles a copy of its own, and those added up to a
//! tenth of this crate's build time.

use std::cmp::Ordering;

/// A stable sort.
pub(crate) fn by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let mut sources = order(items.len(), &|a, b| compare(&items[a], &items[b]));
    // Each cycle of the permutation is walked once, and its places are marked as done.
    for start in 0..items.len() {
        let mut place = start;
        while let source = std::mem::replace(&mut sources[place], place)
            && source != start
            && source != place
        {
            items.swap(place, source);
            place = source;
        }
    }
}

#[inline(never)]
fn order(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut indices: Vec<_> = (0..len).collect();
    indices.sort_unstable_by(|&a, &b| compare(a, b).then(a.cmp(&b)));
    indices
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let mut ours: Vec<_> = (0..len).map(|index| (random.u8(..9), index)).collect();
            let mut expected = ours.clone();
            expected.sort_by_key(|item| item.0);
            super::by(&mut ours, |a, b| a.0.cmp(&b.0));
            assert_eq!(ours, expected);
        }
    }
}
