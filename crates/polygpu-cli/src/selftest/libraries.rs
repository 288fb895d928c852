//! Checks of matrix products and collectives, on the vendors' libraries where those are installed.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use polygpu::{Backend, Buffer, Context, ErrorKind, Stream, bf16};
use polygpu_blas::{Blas, Gemm, Kernels};
use polygpu_collective::{Communicator, Group, Operation, Options, Reduction};
use serde_json::{Value, json};

use super::checks::{numbers, same, skipped};
use super::suspects::rounds;

/// All ranks are in one process, so they need no network. RCCL may not start without the second.
pub const COLLECTIVE_SETTINGS: &[(&str, &str)] =
    &[("NCCL_SOCKET_IFNAME", "lo"), ("HSA_NO_SCRATCH_RECLAIM", "1")];

/// More than a `Blas` has handles of rocBLAS, so that some streams share one.
const STREAMS: usize = 6;

fn streams(context: &Context) -> polygpu::Result<Vec<Stream>> {
    (0..STREAMS).map(|_| context.stream()).collect()
}

/// A library's products on several streams at once may deadlock, or spoil each other's partial sums.
pub fn products(context: &Context, _: &Stream) -> Result<Value> {
    let (streams, mut details) = (streams(context)?, Vec::new());
    // The library splits a long sum over blocks, which then wait for each other.
    let routes: [(_, &[_]); 2] = [
        (Kernels::Vendor, &[[16, 16, 4096]]),
        (Kernels::BuiltIn, &[[1, 48, 512], [4, 48, 512], [20, 48, 64]]),
    ];
    for (kernels, shapes) in routes {
        let blas = match Blas::with_kernels(context, kernels) {
            Err(error) if kernels == Kernels::Vendor && error.kind() == ErrorKind::Unavailable => {
                details.push(error.summary());
                continue;
            }
            blas => blas?,
        };
        let name = match (kernels, blas.library().and_then(|path| path.file_name())) {
            (_, Some(file)) => file.to_string_lossy(),
            (Kernels::Vendor, None) => "the CPU's".into(),
            _ => "built-in".into(),
        };
        for &shape in shapes {
            multiply(&blas, &streams, shape).with_context(|| format!("{name}, at {shape:?}"))?;
        }
        details.push(format!("{name} on {STREAMS} streams"));
    }
    Ok(json!({ "detail": details.join("; ") }))
}

/// Each stream scales the product by a number of its own. All sums are whole, and exact in `f32`.
fn multiply(blas: &Blas, streams: &[Stream], [m, n, k]: [usize; 3]) -> Result<()> {
    let digits = Vec::from_iter(numbers((m + n) * k).into_iter().map(|number| number >> 29));
    let row = |index: usize| &digits[index * k..][..k];
    let sum = |at| row(at / n).iter().zip(row(m + at % n)).map(|(a, b)| a * b).sum::<u32>();
    let sums = Vec::from_iter((0..m * n).map(sum));
    let both = Vec::from_iter(digits.iter().map(|&digit| bf16::from(digit as u8)));
    let (a, b) = (streams[0].upload(&both[..m * k])?, streams[0].upload(&both[m * k..])?);
    for _ in rounds(5) {
        let mut results = Vec::new();
        for (stream, scale) in streams.iter().zip(1u32..) {
            let gemm = Gemm::row_major(m, n, k).transpose_b(true).alpha(scale.into());
            let mut c = stream.zeros::<f32>(m * n)?;
            blas.gemm(stream, &gemm, &a, &b, &mut c)?;
            results.push((stream, scale, c));
        }
        for (stream, scale, c) in results {
            let expected = sums.iter().map(|sum| (sum * scale) as f32);
            let mut pairs = stream.download(&c)?.into_iter().zip(expected).enumerate();
            let wrong = pairs.find(|(_, (found, expected))| found != expected);
            ensure!(wrong.is_none(), "the index, the result and the right one are {wrong:?}");
        }
    }
    Ok(())
}

/// An all-reduce with each later device, so that a whole run has every pair. The last device is alone.
pub fn collectives(context: &Context, _: &Stream) -> Result<Value> {
    let device = context.device();
    let later = device.runtime().devices().skip(device.ordinal() + 1);
    let pair = |peer: polygpu::Device| Ok(vec![context.clone(), peer.primary_context()?]);
    let mut jobs = later.map(pair).collect::<Result<Vec<_>>>()?;
    if jobs.is_empty() {
        jobs.push(vec![context.clone(); if device.backend() == Backend::Host { 2 } else { 1 }]);
    }
    let (options, mut details) = (Options::new().timeout(Duration::from_secs(45)), Vec::new());
    for contexts in jobs {
        let ranks = match Communicator::for_contexts(&contexts, &options) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                return Ok(skipped(&error.summary()));
            }
            ranks => ranks?,
        };
        let devices = Vec::from_iter(contexts.iter().map(|it| it.device().ordinal()));
        add_up(&ranks).with_context(|| format!("on the devices {devices:?}"))?;
        details.push(format!("{devices:?}"));
    }
    Ok(json!({ "detail": format!("on {STREAMS} streams of the devices {}", details.join(", ")) }))
}

/// Queues an all-reduce on each stream in turn. The longest is of mapped pages, where buffers are.
fn add_up(ranks: &[Communicator]) -> Result<()> {
    const LENS: [usize; STREAMS] = [1, 7, 1000, 4097, 100_003, 6 << 20];
    let streams = ranks.iter().map(|it| streams(it.context())).collect::<Result<Vec<_>, _>>()?;
    let mut queued = Vec::new();
    for (turn, len) in LENS.into_iter().enumerate() {
        let upload = |own: &Vec<Stream>| own[turn].upload(&numbers(len));
        let mut buffers = streams.iter().map(upload).collect::<Result<Vec<Buffer<u32>>, _>>()?;
        let mut group = Group::new();
        for ((rank, own), values) in ranks.iter().zip(&streams).zip(&mut buffers) {
            group =
                group.add(rank, &own[turn], Operation::all_reduce_in_place(values, Reduction::Sum));
        }
        group.enqueue()?;
        queued.push(buffers);
    }
    for (buffers, len) in queued.iter().zip(LENS) {
        let sums =
            Vec::from_iter(numbers(len).iter().map(|it| it.wrapping_mul(ranks.len() as u32)));
        for (values, own) in buffers.iter().zip(&streams) {
            same(&own[0].download(values)?, &sums)?;
        }
    }
    Ok(())
}
