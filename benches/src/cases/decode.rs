//! Allocating and dropping as an eager framework does while it decodes, with no kernel in between.
//!
//! The model has the shape of a Llama of 135M parameters in bf16. Each operation allocates its output.
//! The attention's temporaries grow with every token, and so does the KV cache, which is copied.

use std::hint::black_box;

use anyhow::Result;

use crate::measure::{Cost, Race, Role, Row, time};
use crate::raw::{cu, cu_get};
use crate::rig::Rig;

const LAYERS: usize = 30;
/// The length of the context in each step.
const TOKENS: std::ops::Range<usize> = 32..160;
/// Bytes for each token.
const HIDDEN: usize = 576 * 2;
const KEY_OR_VALUE: usize = 192 * 2;
const SCORES: usize = 9 * 4;
const FEED_FORWARD: usize = 1536 * 2;
const LOGITS: usize = 49152 * 2;

#[derive(Clone, Copy)]
enum Call {
    Allocate { slot: u32, bytes: u32 },
    Drop { slot: u32 },
}

/// The calls of one sequence. A slot stands for a variable of the program.
#[derive(Default)]
struct Script {
    calls: Vec<Call>,
    slots: u32,
    vacant: Vec<u32>,
}

impl Script {
    fn allocate(&mut self, bytes: usize) -> u32 {
        let slot = self.vacant.pop().unwrap_or(self.slots);
        self.slots = self.slots.max(slot + 1);
        self.calls.push(Call::Allocate { slot, bytes: bytes as u32 });
        slot
    }

    fn drop(&mut self, slot: u32) {
        self.calls.push(Call::Drop { slot });
        self.vacant.push(slot);
    }

    /// An operation that consumes `inputs`.
    fn apply(&mut self, inputs: &[u32], bytes: usize) -> u32 {
        let output = self.allocate(bytes);
        inputs.iter().for_each(|&input| self.drop(input));
        output
    }

    /// Operations of which each consumes the result of the one before.
    fn chain(&mut self, input: u32, sizes: &[usize]) -> u32 {
        sizes.iter().fold(input, |input, &bytes| self.apply(&[input], bytes))
    }

    fn layer(&mut self, input: u32, cache: &mut [u32; 2], tokens: usize) -> u32 {
        let normed = self.allocate(HIDDEN);
        let [query, key] = [HIDDEN, KEY_OR_VALUE].map(|bytes| self.allocate(bytes));
        let value = self.apply(&[normed], KEY_OR_VALUE);
        let (query, key) = (self.chain(query, &[HIDDEN]), self.chain(key, &[KEY_OR_VALUE]));
        *cache =
            [[cache[0], key], [cache[1], value]].map(|it| self.apply(&it, tokens * KEY_OR_VALUE));
        let [keys, values] = [tokens * HIDDEN; 2].map(|bytes| self.allocate(bytes));
        let scores = self.apply(&[query, keys], tokens * SCORES);
        let weights = self.chain(scores, &[tokens * SCORES; 2]);
        let mixed = self.apply(&[weights, values], 2 * HIDDEN);
        let projected = self.chain(mixed, &[HIDDEN; 2]);
        let attended = self.apply(&[input, projected], HIDDEN);

        let normed = self.allocate(HIDDEN);
        let gate = self.allocate(FEED_FORWARD);
        let (gate, up) = (self.chain(gate, &[FEED_FORWARD]), self.apply(&[normed], FEED_FORWARD));
        let product = self.apply(&[gate, up], FEED_FORWARD);
        let down = self.chain(product, &[HIDDEN]);
        self.apply(&[attended, down], HIDDEN)
    }

    fn new() -> Self {
        let mut script = Self::default();
        let mut caches =
            [[TOKENS.start * KEY_OR_VALUE; 2]; LAYERS].map(|it| it.map(|it| script.allocate(it)));
        for tokens in TOKENS {
            let token = script.allocate(4);
            let mut hidden = script.chain(token, &[HIDDEN]);
            for cache in &mut caches {
                hidden = script.layer(hidden, cache, tokens + 1);
            }
            let next = script.chain(hidden, &[HIDDEN, LOGITS, 2 * LOGITS, 4]);
            script.drop(next);
        }
        caches.into_iter().flatten().for_each(|slot| script.drop(slot));
        script
    }

    /// The cost of one allocation with its drop.
    fn run<B>(
        &self,
        allocate: impl Fn(usize) -> Result<B>,
        free: impl Fn(B) -> Result<()>,
    ) -> Result<Cost> {
        let mut slots = Vec::from_iter((0..self.slots).map(|_| None));
        let Cost { wall_ns, cpu_ns } = time(1, || {
            for &call in &self.calls {
                match call {
                    Call::Allocate { slot, bytes } => {
                        slots[slot as usize] = Some(black_box(allocate(bytes as usize)?));
                    }
                    Call::Drop { slot } => slots[slot as usize].take().map_or(Ok(()), &free)?,
                }
            }
            Ok(())
        })?;
        let pairs = (self.calls.len() / 2) as f64;
        Ok(Cost { wall_ns: wall_ns / pairs, cpu_ns: cpu_ns / pairs })
    }
}

/// The raw driver and cudarc use the driver's pool.
pub fn allocations(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let script = &Script::new();
    let (mut race, stream) = (Race::default(), rig.context.stream()?);
    race.add(Role::Polygpu, move || script.run(|bytes| Ok(stream.alloc::<u8>(bytes)?), |_| Ok(())));
    if let Some(peers) = &rig.peers {
        let (raw, stream) = (&peers.raw, peers.raw.stream()?);
        race.add(Role::Raw, move || {
            let stream = &stream;
            let allocate = |bytes| Ok(cu_get!(raw, cuMemAllocAsync(bytes, stream.handle)));
            script.run(allocate, |address| {
                cu!(raw, cuMemFreeAsync(address, stream.handle));
                Ok(())
            })
        });
        let stream = peers.cudarc.new_stream()?;
        race.add(Role::Cudarc, move || {
            // SAFETY: the memory is never read.
            script.run(|bytes| Ok(unsafe { stream.alloc::<u8>(bytes) }?), |_| Ok(()))
        });
    }
    Ok(vec![race.run(name, 7)?])
}
