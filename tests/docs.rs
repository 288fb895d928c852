//! Holds the manual to the code: its whole programs run, and its table of calls is complete.

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
mod guide {}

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
        let api = concat!(include_str!("api/polygpu.txt"), include_str!("api/polygpu-monitor.txt"));
        let api = api.replace("<P>::", "::");
        let exists =
            |path: &&str| ["(", "<"].iter().any(|next| api.contains(&format!("::{path}{next}")));
        let unknown: Vec<_> = quoted().filter(|it| it.contains("::") && !exists(it)).collect();
        assert_eq!(unknown, [""; 0]);
    }
}
