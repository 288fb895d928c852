use super::*;

/// Records an operation that writes one allocation and reads another. It gives the operations that
/// it has an edge to, and how many it had to look at.
fn record(
    all: &mut Dependencies,
    branch: usize,
    writes: RootId,
    reads: RootId,
) -> (Vec<usize>, usize) {
    let uses = [(reads, Usage::Read), (writes, Usage::Write)];
    let claims = uses.map(|(root, usage)| Claim { root, span: Span::WHOLE, usage });
    let plan = all.plan(branch, Claims::from_iter(claims), all.order == Order::Chain);
    let found = (plan.follows.to_vec(), plan.follows.len() + plan.implied.len());
    all.commit(plan, Vec::new());
    found
}

#[test]
fn an_operation_after_a_wait_looks_at_few_others_however_long_the_capture() {
    let (constant, x, y) = (0, 1, 2);
    for order in [Order::Chain, Order::Inferred] {
        for shape in ["one way", "both ways", "barriers"] {
            let mut all = Dependencies::new(order);
            all.fork(0);
            for page in 3..500 {
                let first =
                    record(&mut all, 0, if shape == "one way" { page } else { x }, constant);
                all.wait_for(1, if shape == "barriers" { 1 } else { 0 });
                let second = match shape {
                    "one way" => record(&mut all, 1, y, page),
                    _ => record(&mut all, 1, page, x),
                };
                if shape == "both ways" {
                    all.wait_for(0, 1);
                }
                assert!(first.1.max(second.1) <= 2 * WIDEST_BARRIER, "{shape}, at {page}");
            }
        }
    }
}

#[test]
fn a_chain_follows_a_write_of_another_only_once() {
    let (shared, unrelated, own) = (0, 1, 2);
    let mut all = Dependencies::new(Order::Chain);
    (0..2).for_each(|_| all.fork(0));
    record(&mut all, 2, unrelated, unrelated);
    record(&mut all, 0, shared, shared);
    let edges: usize = (0..500).map(|_| record(&mut all, 1, own, shared).0.len()).sum();
    assert_eq!(edges, 500);
}

#[test]
fn an_operation_follows_its_conflicts_and_all_that_its_branch_has_waited_for() {
    for seed in 0..600 {
        let order = if seed % 2 == 0 { Order::Chain } else { Order::Inferred };
        let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Dependencies::new(order));
        // Sets of operations: each one's ancestors, each branch's barrier and whole past, and each
        // allocation's readers and writers.
        let (mut ancestors, mut barriers, mut pasts) = (Vec::<u128>::new(), vec![0], vec![0]);
        let (mut readers, mut writers) = ([0u128; 30], [0u128; 30]);
        while ancestors.len() < 128 {
            let [branch, other] = [(); 2].map(|()| rng.usize(..barriers.len()));
            match rng.u8(..40) {
                0 => {
                    all.fork(other);
                    barriers.push(pasts[other]);
                    pasts.push(pasts[other]);
                }
                1..16 => {
                    all.wait_for(branch, other);
                    barriers[branch] |= pasts[other];
                    pasts[branch] |= pasts[other];
                }
                _ => {
                    let (writes, reads, this) =
                        (rng.usize(..30), rng.usize(..30), 1 << ancestors.len());
                    let (follows, _) = record(&mut all, branch, writes, reads);
                    let behind = follows.iter().fold(0, |set, &it| set | ancestors[it] | 1 << it);
                    let waited =
                        if order == Order::Chain { pasts[branch] } else { barriers[branch] };
                    let conflicts = readers[writes] | writers[writes] | writers[reads];
                    assert_eq!((waited | conflicts) & !behind, 0, "seed {seed}");
                    readers[reads] |= this;
                    writers[writes] |= this;
                    pasts[branch] |= this;
                    ancestors.push(behind);
                }
            }
        }
        let leaves = all.branches.iter().flat_map(|branch| branch.leaves.since(0));
        assert_eq!(leaves.fold(0, |set, &it| set | ancestors[it] | 1 << it), u128::MAX);
    }
}
