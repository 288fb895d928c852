//! The allocations of a server for a model of 70 billion parameters, made up from a seed.
//!
//! The weights take 45% of the device. Each request has a KV buffer that grows by being allocated
//! anew, and each step has the activations of a batch of 1 to 16,384 tokens.

use fastrand::Rng;

const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Event {
    /// The next buffer, which is numbered from 0.
    Allocate {
        bytes: usize,
        stream: usize,
    },
    Free(usize),
    /// A kernel of a millisecond.
    Compute {
        stream: usize,
    },
    /// A step begins, once the stream's previous one has finished.
    Step {
        stream: usize,
    },
}

#[derive(Default)]
pub struct Trace {
    pub events: Vec<Event>,
    pub peak_live_bytes: usize,
    live_bytes: usize,
    sizes: Vec<usize>,
}

struct Request {
    buffer: usize,
    tokens: usize,
    most_tokens: usize,
    stream: usize,
}

impl Trace {
    fn allocate(&mut self, bytes: usize, stream: usize) -> usize {
        self.live_bytes += bytes;
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
        self.events.push(Event::Allocate { bytes, stream });
        self.sizes.push(bytes);
        self.sizes.len() - 1
    }

    fn free(&mut self, buffer: usize) {
        self.live_bytes -= self.sizes[buffer];
        self.events.push(Event::Free(buffer));
    }

    /// For a device of `total` bytes, of which at most `percent` are live.
    pub fn new(total: usize, percent: usize, streams: usize, steps: usize) -> Self {
        let scaled =
            |bytes: usize| ((bytes as f64 * (total as f64 / 85e9).min(1.0)) as usize).max(512);
        let (mut trace, mut random, cap) =
            (Self::default(), Rng::with_seed(1), total / 100 * percent);
        trace.allocate(scaled(2 << 30), 0);
        while trace.live_bytes < total / 100 * 45 {
            for bytes in [16384, 160 * MIB, 128 * MIB, 16384, 896 * MIB, 448 * MIB] {
                trace.allocate(scaled(bytes), 0);
            }
        }
        let (token, activations) =
            (scaled(327_680), scaled(16384 * (8192 * 4 + 57344 * 2 + 28672 * 2)));
        let mut requests = Vec::<Request>::new();
        for stream in (0..streams).cycle().take(steps) {
            trace.events.push(Event::Step { stream });
            for _ in 0..3 {
                let tokens = 100 + random.usize(..4000);
                if trace.live_bytes + tokens * token + activations < cap {
                    let buffer = trace.allocate(tokens * token, stream);
                    let most_tokens = (tokens + 200 + random.usize(..2400)).min(6500);
                    requests.push(Request { buffer, tokens, most_tokens, stream });
                }
            }
            for _ in 0..4 {
                let own: Vec<_> =
                    (0..requests.len()).filter(|&it| requests[it].stream == stream).collect();
                if own.is_empty() {
                    break;
                }
                let index = own[random.usize(..own.len())];
                let request = &mut requests[index];
                let (old, tokens) = (request.buffer, request.tokens + 256);
                let needed = (tokens * token).max(256 * token + activations);
                if tokens > request.most_tokens || trace.live_bytes + needed > cap {
                    requests.swap_remove(index);
                } else {
                    (request.buffer, request.tokens) =
                        (trace.allocate(tokens * token, stream), tokens);
                }
                trace.free(old);
            }
            trace.run_batch(&mut random, stream, scaled);
        }
        trace
    }

    fn run_batch(&mut self, random: &mut Rng, stream: usize, scaled: impl Fn(usize) -> usize) {
        let tokens = match random.bool() {
            true => 1 + random.usize(..256),
            false => 2f64.powf(7.0 + 7.0 * random.f64()) as usize,
        };
        let tables: Vec<_> =
            (0..6).map(|_| self.allocate(512 << random.usize(..8), stream)).collect();
        let mut hidden = self.allocate(scaled(tokens * 16384), stream);
        for _ in 0..8 {
            let mut input = self.allocate(scaled(tokens * 20480), stream);
            for width in [16384, 114_688, 57344, 16384] {
                let output = self.allocate(scaled(tokens * width), stream);
                self.free(std::mem::replace(&mut input, output));
            }
            self.free(std::mem::replace(&mut hidden, input));
            self.events.push(Event::Compute { stream });
        }
        [hidden].into_iter().chain(tables).for_each(|buffer| self.free(buffer));
    }
}
