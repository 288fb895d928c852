//! Kernels on the host backend. `limit` is a plain Rust loop on the same cores.
//!
//! In a row that ends in `_checked`, `polygpu` is checked mode and `raw` is the ordinary one.

use anyhow::{Result, ensure};
use polygpu::{Buffer, CompileOptions, HostOptions, In, InOut, Launch, Module, Runtime, Stream};

use crate::measure::{Race, Role, Row, time};
use crate::rig::Rig;

const SOURCE: &str = include_str!("host.cu");
const ROUNDS: usize = 15;

/// Queues a kernel on its stream, into the buffer that it is given.
type Work = Box<dyn Fn(&mut Buffer<f32>) -> polygpu::Result<()>>;

/// Small whole numbers, whose sums are exact in any order.
fn numbers(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| f32::from(random.i8(-4..=4))).collect()
}

/// Calls `work` with the number and the place of each row of `out`, on all cores.
fn each_row(out: &mut [f32], width: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (share, work) = ((out.len() / width).div_ceil(cores), &work);
    std::thread::scope(|scope| {
        for (part, rows) in out.chunks_mut(share * width).enumerate() {
            let rows = (part * share..).zip(rows.chunks_mut(width));
            scope.spawn(move || rows.for_each(|(index, row)| work(index, row)));
        }
    });
}

/// Times the kernel that `prepare` sets up beside `plain`. Both must give the same `len` values.
fn race(
    name: &str,
    options: &CompileOptions,
    len: usize,
    prepare: impl Fn(&Module, Stream) -> Result<Work>,
    plain: impl Fn(&mut [f32]),
) -> Result<Vec<Row>> {
    let mut expected = vec![0.0; len];
    plain(&mut expected);
    let kernel = |host: HostOptions| -> Result<_> {
        let context = Runtime::host(&host)?.device(0)?.primary_context()?;
        let (module, stream) = (context.compile_with(SOURCE, options)?, context.stream()?);
        let (work, mut out) = (prepare(&module, stream.clone())?, stream.zeros(len)?);
        work(&mut out)?;
        ensure!(stream.download(&out)? == expected, "the kernel and the loop disagree");
        Ok(move || time(1, || Ok(work(&mut out).and_then(|()| stream.synchronize())?)))
    };
    let (mut race, mut out) = (Race::default(), vec![0.0; len]);
    race.add(Role::Polygpu, kernel(HostOptions::new())?);
    race.add(Role::Limit, move || {
        time(1, || {
            plain(std::hint::black_box(&mut out));
            Ok(())
        })
    });
    let mut checking = Race::default();
    checking.add(Role::Polygpu, kernel(HostOptions::new().checked(true))?);
    checking.add(Role::Raw, kernel(HostOptions::new())?);
    Ok(vec![race.run(name, ROUNDS)?, checking.run(&format!("{name}_checked"), ROUNDS)?])
}

/// 16 Mi weights in bf16, in rows as long as those of a 135M model and of an 8B one.
pub fn matvec(_: &Rig, name: &str) -> Result<Vec<Row>> {
    let narrow = |values: Vec<f32>| values.iter().map(|it| (it.to_bits() >> 16) as u16).collect();
    let widen = |bits: &u16| f32::from_bits(u32::from(*bits) << 16);
    let mut measured = Vec::new();
    for (suffix, columns) in [("", 576), ("_4096", 4096)] {
        let rows = (16 << 20) / columns;
        let matrix: Vec<_> = narrow(numbers(rows * columns, 1));
        let x: Vec<_> = narrow(numbers(columns, 2));
        let prepare = |module: &Module, stream: Stream| -> Result<Work> {
            let kernel = module.kernel::<(In<u16>, In<u16>, InOut<f32>, u32, u32)>("matvec")?;
            let (matrix, x) = (stream.upload(&matrix)?, stream.upload(&x)?);
            let (rows, columns) = (rows as u32, columns as u32);
            let launch = Launch::new(rows.div_ceil(8), 256);
            // SAFETY: the buffers have these sizes, and a row is a whole number of loads.
            Ok(Box::new(move |y| unsafe {
                stream.launch(&kernel, launch, (&matrix, &x, y, rows, columns))
            }))
        };
        let plain = |y: &mut [f32]| {
            each_row(y, 1, |row, y| {
                let weights = &matrix[row * columns..][..columns];
                y[0] = weights.iter().zip(&x).map(|(w, x)| widen(w) * widen(x)).sum();
            });
        };
        let options = CompileOptions::new();
        measured.extend(race(&format!("{name}{suffix}"), &options, rows, prepare, plain)?);
    }
    Ok(measured)
}

/// Square matrices of 512 floats a side, in tiles of 16 and of 32.
pub fn matmul(_: &Rig, name: &str) -> Result<Vec<Row>> {
    const N: usize = 512;
    let (a, b) = (numbers(N * N, 1), numbers(N * N, 2));
    let plain = |c: &mut [f32]| {
        each_row(c, N, |row, c| {
            c.fill(0.0);
            for (a, b) in a[row * N..][..N].iter().zip(b.chunks(N)) {
                c.iter_mut().zip(b).for_each(|(c, b)| *c += a * b);
            }
        });
    };
    let mut measured = Vec::new();
    for (suffix, tile) in [("", 16), ("_32", 32)] {
        let prepare = |module: &Module, stream: Stream| -> Result<Work> {
            let kernel = module.kernel::<(In<f32>, In<f32>, InOut<f32>, u32)>("matmul")?;
            let (a, b) = (stream.upload(&a)?, stream.upload(&b)?);
            let launch = Launch::new([N as u32 / tile; 2], [tile; 2]);
            // SAFETY: there is a thread for each element of the three matrices.
            Ok(Box::new(move |c| unsafe { stream.launch(&kernel, launch, (&a, &b, c, N as u32)) }))
        };
        let options = CompileOptions::new().define("TILE", tile);
        measured.extend(race(&format!("{name}{suffix}"), &options, N * N, prepare, plain)?);
    }
    Ok(measured)
}

/// The sum of two vectors of 4 Mi floats.
pub fn add(_: &Rig, name: &str) -> Result<Vec<Row>> {
    const N: usize = 4 << 20;
    const WIDTH: usize = 4096;
    let (a, b) = (numbers(N, 1), numbers(N, 2));
    let prepare = |module: &Module, stream: Stream| -> Result<Work> {
        let kernel = module.kernel::<(In<f32>, In<f32>, InOut<f32>, u32)>("add")?;
        let (a, b) = (stream.upload(&a)?, stream.upload(&b)?);
        // SAFETY: the three vectors have `N` elements.
        Ok(Box::new(move |sum| unsafe {
            stream.launch(&kernel, Launch::linear(N), (&a, &b, sum, N as u32))
        }))
    };
    let plain = |sum: &mut [f32]| {
        each_row(sum, WIDTH, |row, sum| {
            let pairs = a[row * WIDTH..].iter().zip(&b[row * WIDTH..]);
            sum.iter_mut().zip(pairs).for_each(|(sum, (a, b))| *sum = a + b);
        });
    };
    race(name, &CompileOptions::new(), N, prepare, plain)
}
