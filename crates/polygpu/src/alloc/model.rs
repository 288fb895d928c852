//! A seeded property test of the free list, against a model that has one cell for each unit of memory.

use std::sync::Weak;

use fastrand::Rng;

use super::{Extent, FreeList, Reuse};
use crate::order::{Pending, Progress};

const UNIT: usize = 256;
const CELLS_PER_SEGMENT: usize = 24;
/// They adjoin, so that a merge across their border would show.
const SEGMENTS: usize = 3;
const STREAMS: usize = 3;

/// `None` while it is lent out. Otherwise each stream's last use of it.
type Cell = Option<[u64; STREAMS]>;

struct Model {
    free: FreeList,
    cells: Vec<Cell>,
    streams: [Progress; STREAMS],
    submitted: [u64; STREAMS],
    lent: Vec<(Extent, Pending)>,
}

fn cells_of(extent: Extent) -> std::ops::Range<usize> {
    extent.address as usize / UNIT..extent.end() as usize / UNIT
}

impl Model {
    fn new() -> Self {
        let mut free = FreeList::default();
        for start in (0..SEGMENTS).map(|segment| (segment * CELLS_PER_SEGMENT * UNIT) as u64) {
            free.insert(Extent::segment(start, CELLS_PER_SEGMENT * UNIT), Pending::default());
        }
        let streams = std::array::from_fn(|_| Progress::new(Weak::new()));
        let cells = vec![Some([0; STREAMS]); SEGMENTS * CELLS_PER_SEGMENT];
        Self { free, cells, streams, submitted: [0; STREAMS], lent: Vec::new() }
    }

    /// Whether it is free, and only the streams that are `allowed` may still be using it.
    fn is_usable(&self, cell: &Cell, allowed: impl Fn(usize) -> bool) -> bool {
        cell.is_some_and(|uses| {
            (0..STREAMS).all(|it| allowed(it) || self.streams[it].has_finished(uses[it]))
        })
    }

    /// Says whether the free list found room.
    fn take(&mut self, random: &mut Rng) -> bool {
        let (len, stream, how) = (random.usize(1..14), random.usize(..STREAMS), random.u8(..6));
        let progress = self.streams[stream].clone();
        let reuse = [Reuse::Clean, Reuse::Anyhow].get(how as usize).copied();
        let allowed = |other| how == 1 || how > 1 && other == stream;
        let found = match reuse {
            Some(reuse) => self.free.search(len * UNIT, reuse, |_| true),
            // The model is too small for the limit of a quick search to matter.
            None => self.free.take(len * UNIT, Reuse::By(&progress), |_| true),
        };
        let Some((extent, inherited)) = found else {
            let mut windows =
                self.cells.chunks(CELLS_PER_SEGMENT).flat_map(|segment| segment.windows(len));
            let fits = windows.any(|cells| cells.iter().all(|cell| self.is_usable(cell, allowed)));
            assert!(!fits, "there was room for {len} cells");
            return false;
        };
        let cells = cells_of(extent);
        assert_eq!(cells.len(), len);
        assert_eq!(
            cells.start / CELLS_PER_SEGMENT,
            (cells.end - 1) / CELLS_PER_SEGMENT,
            "two segments"
        );
        for index in cells {
            assert!(self.is_usable(&self.cells[index], allowed), "cell {index} was not to be had");
            let uses = self.cells[index].take().expect("it is free");
            let mut earlier = Pending::default();
            self.streams.iter().zip(uses).for_each(|(it, number)| earlier.add(it.clone(), number));
            assert!(earlier.is_within(&inherited), "a use of cell {index} was lost");
        }
        self.lent.push((extent, inherited));
        true
    }

    fn put(&mut self, random: &mut Rng) {
        let (extent, mut pending) = self.lent.swap_remove(random.usize(..self.lent.len()));
        for _ in 0..random.usize(..3) {
            let stream = random.usize(..STREAMS);
            self.submitted[stream] += 1;
            pending.add(self.streams[stream].clone(), self.submitted[stream]);
        }
        let uses = self.streams.each_ref().map(|stream| {
            pending.points().iter().find(|it| it.stream == *stream).map_or(0, |it| it.number)
        });
        self.cells[cells_of(extent)].fill(Some(uses));
        self.free.insert(extent, pending);
    }
}

#[test]
fn the_free_list_lends_exactly_what_the_model_allows() {
    let mut outcomes = [0; 2];
    for seed in 0..200 {
        let (mut model, mut random) = (Model::new(), Rng::with_seed(seed));
        for _ in 0..400 {
            match random.u8(..10) {
                0..4 if !model.lent.is_empty() => model.put(&mut random),
                0..9 => outcomes[usize::from(model.take(&mut random))] += 1,
                _ => {
                    let stream = random.usize(..STREAMS);
                    model.streams[stream].note_finished(random.u64(..=model.submitted[stream]));
                }
            }
            for (index, cell) in model.cells.iter().enumerate() {
                let found = model.free.around((index * UNIT) as u64);
                assert_eq!(found.is_some(), cell.is_some(), "seed {seed}: cell {index}");
            }
        }
        while !model.lent.is_empty() {
            model.put(&mut random);
        }
        model.streams.iter().for_each(|stream| stream.note_finished(u64::MAX));
        model.free.settle();
        let whole: Vec<_> = model.free.clean_segments(0..usize::MAX).map(|it| it.bytes).collect();
        assert_eq!(whole, [CELLS_PER_SEGMENT * UNIT; SEGMENTS], "seed {seed}: not all has merged");
        assert_eq!(model.free.clean_bytes(), SEGMENTS * CELLS_PER_SEGMENT * UNIT);
    }
    assert!(outcomes.iter().all(|&count| count > 5000), "{outcomes:?} refusals and grants");
}

#[test]
fn a_request_looks_at_no_more_extents_beside_more_holes() {
    let looked_at = |holes: u64| {
        let (mut free, stream) = (FreeList::default(), Progress::new(Weak::new()));
        let whole = Extent::segment(0, 4 * UNIT * holes as usize);
        for hole in 0..holes {
            let (start, mut pending) = (4 * UNIT as u64 * hole, Pending::default());
            // Every other one is busy.
            pending.add(stream.clone(), hole % 2 * hole);
            free.insert(whole.between(start, start + UNIT as u64), pending);
        }
        let count = std::cell::Cell::new(0);
        // One request fits in no hole, and the other in none that suits it.
        for (bytes, suits) in [(2 * UNIT, true), (UNIT, false)] {
            let suit = |_: &Extent| {
                count.set(count.get() + 1);
                suits
            };
            assert!(free.take(bytes, Reuse::By(&stream), suit).is_none());
        }
        count.get()
    };
    assert_eq!(looked_at(10_000), looked_at(1000));
}
