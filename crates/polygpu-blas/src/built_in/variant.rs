//! Which kernel a product gets, and with which settings. The numbers come from measurements on an H100
//! and an H200.

use polygpu::{CompileOptions, Context, Dynamic, Kernel, Launch, Result};

use crate::element::Type;
use crate::problem::{Matrix, Problem};

/// The most columns of B that `thin.cu` takes.
const THIN: usize = 8;
/// What one of its threads loads at once.
const PACK_BYTES: usize = 16;
/// `SIDE` of `tiled.cu`.
const TILE: usize = 64;
/// The size of a block of the other kernels.
const THREADS: usize = 256;

/// What a device can do beyond plain CUDA.
#[derive(Clone, Copy)]
pub(super) struct Hardware {
    /// NVIDIA's matrix instruction for both 16-bit types.
    pub has_mma: bool,
}

impl Hardware {
    /// Whether a built-in kernel beats the vendor's library at this product.
    pub fn favours_built_in(self, problem: &Problem) -> bool {
        let problem = problem.with_fewer_columns();
        let Problem { m, n, k, batch, a, .. } = problem;
        let (rows, columns) = (m.saturating_mul(batch), n.next_power_of_two());
        let bytes = rows.saturating_mul(k).saturating_mul(a.element.bytes());
        // The library's call alone takes the host some 9 µs, which is longer than a small product runs.
        // Past that, its tensor cores beat plain arithmetic at many columns, and it spreads a long sum
        // over many blocks.
        if n > THIN {
            false
        } else if !a.is_transposed {
            bytes <= (16 << 20) / columns && k <= 8192 / columns
        } else if self.uses_mma(&problem) {
            (rows >= 1024 || k <= 16384) && (bytes <= 16 << 20 || k >= 1024)
        } else {
            (rows >= 1024 || k <= 65536 / columns) && (n == 1 || bytes <= (64 << 20) / columns)
        }
    }

    fn uses_mma(self, Problem { n, a, .. }: &Problem) -> bool {
        self.has_mma && (2..=THIN).contains(n) && a.is_transposed && a.element.bytes() == 2
    }
}

/// A kernel, with all that it is compiled for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    input: Type,
    output: Type,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Thin(Thin),
    ThinMma(ThinMma),
    Tiled,
    #[cfg(any(feature = "cuda", feature = "rocm"))]
    Scale,
}

/// The settings of `thin.cu`, which says what they mean.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Thin {
    columns: usize,
    rows: usize,
    sharers: usize,
    threads: usize,
    unroll: usize,
    packs_along_rows: bool,
    is_aligned: bool,
}

impl Thin {
    fn new(problem: &Problem) -> Self {
        let Problem { m, n, k, batch, a, .. } = *problem;
        let (pack, columns) = (PACK_BYTES / a.element.bytes(), n.next_power_of_two());
        if !a.is_transposed {
            let is_aligned = has_whole_packs(a, k, m);
            let (rows, sharers, threads, unroll) = (pack, 128, 512, 4);
            return Self {
                columns,
                rows,
                sharers,
                threads,
                unroll,
                packs_along_rows: false,
                is_aligned,
            };
        }
        // The more columns there are, the more rows share each load of them.
        let (rows, unroll) = match columns {
            1 => (2, 4),
            2 | 4 => (2, 2),
            _ => (4, 1),
        };
        // A thread has a round of loads or more. With many rows, fewer sharers have less to add up.
        let one_round = k.div_ceil(pack * unroll).next_power_of_two();
        let enough = ((1 << 20) / (m * batch)).next_power_of_two().max(32);
        let sharers = one_round.min(enough).clamp(8, 256);
        let (threads, is_aligned) = (sharers.max(128), has_aligned_rows(problem));
        Self { columns, rows, sharers, threads, unroll, packs_along_rows: true, is_aligned }
    }
}

/// The settings of `thin_mma.cu`, which says what they mean.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ThinMma {
    rows: usize,
    warps: usize,
    unroll: usize,
    is_aligned: bool,
}

impl ThinMma {
    fn new(problem: &Problem) -> Self {
        // The fewer rows there are, the more warps it takes for each to keep the memory busy.
        let (rows, warps, unroll) = match (problem.m * problem.batch, problem.k) {
            (8192.., 4096..) => (8, 4, 2),
            (8192.., _) => (16, 2, 2),
            (rows, k) => (8, (16384 / rows).min(k / 256).next_power_of_two().clamp(2, 16), 4),
        };
        Self { rows, warps, unroll, is_aligned: has_aligned_rows(problem) }
    }
}

fn has_whole_packs(matrix: Matrix, lines: usize, line_len: usize) -> bool {
    let pack = PACK_BYTES / matrix.element.bytes();
    let leading = if lines > 1 { matrix.leading } else { 0 };
    matrix.address().is_multiple_of(PACK_BYTES as u64)
        && [line_len, leading, matrix.stride].iter().all(|it| it.is_multiple_of(pack))
}

/// Whether A's rows, which are its lines, and B's columns are all whole packs.
fn has_aligned_rows(&Problem { m, n, k, a, b, .. }: &Problem) -> bool {
    has_whole_packs(a, m, k) && b.row_step() == 1 && has_whole_packs(b, n, k)
}

impl Variant {
    /// For a product that has no more columns than rows.
    pub fn of_product(problem: &Problem, hardware: Hardware) -> Self {
        let kind = match problem.n {
            _ if hardware.uses_mma(problem) => Kind::ThinMma(ThinMma::new(problem)),
            ..=THIN => Kind::Thin(Thin::new(problem)),
            _ => Kind::Tiled,
        };
        Self { input: problem.a.element, output: problem.c.element, kind }
    }

    #[cfg(any(feature = "cuda", feature = "rocm"))]
    pub fn of_scaling(problem: &Problem) -> Self {
        Self { input: problem.a.element, output: problem.c.element, kind: Kind::Scale }
    }

    pub fn launch(&self, problem: &Problem) -> Launch {
        let Problem { m, n, batch, .. } = *problem;
        match self.kind {
            Kind::Thin(Thin { rows, sharers, threads, .. }) => {
                Launch::new([m.div_ceil(threads / sharers * rows), batch], threads)
            }
            Kind::ThinMma(ThinMma { rows, warps, .. }) => {
                Launch::new([m.div_ceil(rows), batch], warps * 32)
            }
            Kind::Tiled => Launch::new([m.div_ceil(TILE), n.div_ceil(TILE), batch], THREADS),
            #[cfg(any(feature = "cuda", feature = "rocm"))]
            Kind::Scale => Launch::new([(m * n).div_ceil(THREADS), batch], THREADS),
        }
    }

    pub fn compile(&self, context: &Context) -> Result<Kernel<Dynamic>> {
        let options = CompileOptions::new()
            .header("product.h", include_str!("product.h"))
            .header("packs.h", include_str!("packs.h"))
            .define("INPUT_TYPE", in_cuda(self.input))
            .define("OUTPUT_TYPE", in_cuda(self.output))
            .define("SUM_TYPE", in_cuda(self.input.of_sums()));
        let (name, source, options) = match self.kind {
            Kind::Thin(thin) => {
                let options = options
                    .define("COLUMNS", thin.columns)
                    .define("ROWS", thin.rows)
                    .define("SHARERS", thin.sharers)
                    .define("THREADS", thin.threads)
                    .define("UNROLL", thin.unroll)
                    .define("PACKS_ALONG_ROWS", thin.packs_along_rows)
                    .define("ALIGNED", thin.is_aligned);
                ("thin", include_str!("thin.cu"), options)
            }
            Kind::ThinMma(thin) => {
                let options = options
                    .define("INPUT_IN_PTX", if self.input == Type::F16 { "f16" } else { "bf16" })
                    .define("ROWS", thin.rows)
                    .define("WARPS", thin.warps)
                    .define("UNROLL", thin.unroll)
                    .define("ALIGNED", thin.is_aligned);
                ("thin_mma", include_str!("thin_mma.cu"), options)
            }
            Kind::Tiled => ("tiled", include_str!("tiled.cu"), options.define("SIDE", TILE)),
            #[cfg(any(feature = "cuda", feature = "rocm"))]
            Kind::Scale => ("scale", include_str!("scale.cu"), options),
        };
        context.compile_with(source, &options.name(&format!("{name}.cu")))?.kernel(name)
    }
}

fn in_cuda(element: Type) -> &'static str {
    match element {
        Type::F16 => "__half",
        Type::Bf16 => "__nv_bfloat16",
        Type::F32 => "float",
        Type::F64 => "double",
    }
}
