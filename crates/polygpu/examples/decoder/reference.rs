//! The model, and a plain CPU version of it to check against.

pub const DIM: usize = 256;
pub const HEAD: usize = 64;
pub const HIDDEN: usize = 512;
pub const LAYERS: usize = 4;
pub const VOCABULARY: usize = 512;
pub const MAX_TOKENS: usize = 2048;

/// A layer's matrices, as rows and columns: queries, keys and values; output; up; down.
pub const MATRICES: [(usize, usize); 4] =
    [(3 * DIM, DIM), (DIM, DIM), (HIDDEN, DIM), (DIM, HIDDEN)];

/// Each layer's matrices in a row, and then the embeddings and the output matrix.
pub fn random_weights(seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let shapes =
        MATRICES.repeat(LAYERS).into_iter().chain([(VOCABULARY * DIM, 1), (VOCABULARY, DIM)]);
    let scales = shapes.flat_map(|(rows, columns)| {
        std::iter::repeat_n((12.0 / columns as f32).sqrt(), rows * columns)
    });
    scales.map(|scale| (random.f32() - 0.5) * scale).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn multiply(matrix: &[f32], x: &[f32]) -> Vec<f32> {
    matrix.chunks(x.len()).map(|row| dot(row, x)).collect()
}

fn normalize(x: &[f32]) -> Vec<f32> {
    let norm = (dot(x, x) / DIM as f32 + 1e-5).sqrt();
    x.iter().map(|value| value / norm).collect()
}

fn add(x: &mut [f32], more: Vec<f32>) {
    x.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// `history` has the queries, keys and values of each position, up to the current one.
fn attend(history: &[Vec<f32>]) -> Vec<f32> {
    let (now, mut out) = (&history[history.len() - 1], Vec::new());
    for head in (0..DIM).step_by(HEAD) {
        let score =
            |then: &Vec<f32>| dot(&now[head..][..HEAD], &then[DIM + head..]) / (HEAD as f32).sqrt();
        let shares: Vec<_> = history.iter().map(|then| score(then).exp()).collect();
        let total: f32 = shares.iter().sum();
        let mix = |at: usize| {
            history.iter().zip(&shares).map(|(then, share)| share * then[at]).sum::<f32>()
        };
        out.extend((0..HEAD).map(|i| mix(2 * DIM + head + i) / total));
    }
    out
}

/// The logits after each of `tokens`.
pub fn logits(weights: &[f32], tokens: &[u32]) -> Vec<Vec<f32>> {
    let (layers, tables) = weights.split_at(weights.len() - 2 * VOCABULARY * DIM);
    let (embeddings, output) = tables.split_at(VOCABULARY * DIM);
    let mut histories = vec![Vec::new(); LAYERS];
    let step = |(position, &token): (usize, &u32)| {
        let embed =
            |i| embeddings[token as usize * DIM + i] + (position as f32 / (1 + i) as f32).sin();
        let (mut x, mut rest): (Vec<_>, _) = ((0..DIM).map(embed).collect(), layers);
        for history in &mut histories {
            let [qkv, out, up, down] =
                MATRICES.map(|(rows, columns)| rest.split_off(..rows * columns).unwrap());
            history.push(multiply(qkv, &normalize(&x)));
            add(&mut x, multiply(out, &attend(history)));
            let hidden: Vec<_> =
                multiply(up, &normalize(&x)).iter().map(|value| value.max(0.0)).collect();
            add(&mut x, multiply(down, &hidden));
        }
        multiply(output, &normalize(&x))
    };
    tokens.iter().enumerate().map(step).collect()
}
