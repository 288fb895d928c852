//! cuBLAS and rocBLAS, which queue their work on the driver's stand-in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use half::{bf16, f16};
use polygpu_sys::cublas::*;
use polygpu_sys::rocblas::*;

use super::stream::Need;
use super::vmm::{READ, WRITE};
use super::{Args, Done, Row, State, Stop, forbid, require};
use crate::{Product, Standin};

#[derive(Clone, Default)]
pub(super) struct Handle {
    stream: u64,
    /// The caller's, with its size.
    workspace: Option<(u64, usize)>,
    /// cuBLAS may add in 16 bits, and rocBLAS before 7.0 in any order, unless it is told not to.
    is_exact: bool,
    /// rocBLAS has freed the workspace that the handle came with.
    has_freed: bool,
    /// How many of its products have been queued outside a capture, and how many of those have run.
    queued: usize,
    finished: Arc<AtomicUsize>,
}

pub(super) const CALLS: &[Row] = &[
    ("cublasGetProperty", |s, a| a.put(1, [s.spec.version.0, s.spec.version.1][a.int(0) as usize])),
    ("cublasCreate_v2 rocblas_create_handle", create),
    ("cublasDestroy_v2 rocblas_destroy_handle", |s, a| {
        let mut driver = Standin::driver().state();
        driver.forbid_in_use(a.word(0))?;
        forbid(driver.graphs.uses(a.word(0)), "a graph still uses it")?;
        driver.dispatch("cuCtxSynchronize", a)?;
        driver.foreign.remove(&a.word(0));
        s.handles.remove(a.word(0), driver.current()?)
    }),
    ("cublasSetMathMode", |s, a| {
        let is_exact = a.int(1) == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION.0;
        handle(s, a).map(|it| it.is_exact = is_exact)
    }),
    ("rocblas_set_atomics_mode", |s, a| {
        handle(s, a).map(|it| it.is_exact = a.int(1) == rocblas_atomics_not_allowed.0)
    }),
    ("rocblas_set_pointer_mode", |s, a| {
        handle(s, a)?;
        forbid(a.int(1) != rocblas_pointer_mode_host.0, "only the host's mode is modelled")
    }),
    ("cublasSetStream_v2", |s, a| {
        handle(s, a).map(|it| (it.stream, it.workspace) = (a.word(1), None))
    }),
    ("rocblas_set_stream", |s, a| {
        let previous = std::mem::replace(&mut handle(s, a)?.stream, a.word(1));
        let is_dead =
            previous != 0 && !Standin::driver().state().streams.live.contains_key(&previous);
        forbid(is_dead, "it asks HIP about the previous stream, which is destroyed")
    }),
    ("cublasSetWorkspace_v2 rocblas_set_workspace", |s, a| {
        forbid(!a.word(1).is_multiple_of(256), "a workspace that is not aligned")?;
        let (is_rocblas, it) = (s.spec.product == Product::Rocblas, handle(s, a)?);
        it.workspace = (a.word(1) != 0).then_some((a.word(1), a.size(2)));
        let frees = is_rocblas && !std::mem::replace(&mut it.has_freed, true);
        if frees { Standin::driver().state().dispatch("cuCtxSynchronize", a) } else { Ok(()) }
    }),
    // It returns a short `std::string`, through the pointer that x86-64 passes first.
    ("_Z30rocblas_internal_get_arch_nameB5cxx11v", |s, a| {
        let name = processor(s, &mut Standin::driver().state())?;
        a.put(0, [a.word(0) + 16, name.len() as u64, 0, 0])?;
        a.write(a.word(0) + 16, name.as_bytes()).and(Err(Stop::Value(a.word(0))))
    }),
    ("cublasGemmEx rocblas_gemm_ex", |s, a| gemm(s, a, false)),
    ("cublasGemmStridedBatchedEx rocblas_gemm_strided_batched_ex", |s, a| gemm(s, a, true)),
];

/// What rocBLAS takes the current card for. A file `renamed` beside it stands for a distribution's patch.
fn processor(state: &State, driver: &mut State) -> Done<String> {
    let own = driver.current_gpu()?.architecture.split(':').next().unwrap_or_default();
    Ok(std::fs::read_to_string(state.file.with_file_name("renamed")).unwrap_or(own.into()))
}

fn create(state: &mut State, args: &Args) -> Done {
    let mut driver = Standin::driver().state();
    if state.spec.product == Product::Rocblas {
        let processor = processor(state, &mut driver)?;
        let has_list = |folder: &String| {
            let list = format!("rocblas/library/{folder}/TensileLibrary_lazy_{processor}.dat");
            state.file.with_file_name(list).exists()
        };
        let folders = [format!("{processor}-xnack-"), processor.clone(), ".".into()];
        forbid(!folders.iter().any(has_list), "it aborts for want of its kernels")?;
        forbid(driver.has_open_capture(), "hipBLASLt exits, since HIP refuses its fill")?;
        forbid(driver.free_bytes()? < 32 << 20, "hipBLASLt exits for want of memory")?;
    }
    let handle = state.handles.add(driver.current()?, Handle::default());
    driver.foreign.insert(handle);
    args.put(0, handle)
}

fn handle<'a>(state: &'a mut State, args: &Args) -> Done<&'a mut Handle> {
    let context = Standin::driver().state().current()?;
    state.handles.get(args.word(0), context)
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    F16,
    Bf16,
    F32,
    F64,
}

/// A batch of column-major matrices.
#[derive(Clone, Copy, PartialEq)]
struct Matrix {
    start: u64,
    element: Type,
    leading: u64,
    stride: u64,
    is_transposed: bool,
}

impl Matrix {
    /// The address and the size of an element.
    fn at(&self, [index, row, column]: [u64; 3]) -> (u64, usize) {
        let (within, line) = if self.is_transposed { (column, row) } else { (row, column) };
        let bytes = [2, 2, 4, 8][self.element as usize];
        (self.start + (index * self.stride + line * self.leading + within) * bytes, bytes as usize)
    }

    fn load(&self, driver: &State, place: [u64; 3]) -> Done<f64> {
        let (address, len) = self.at(place);
        let bits = driver.read(address, len)?.iter().rfold(0, |all, &it| all << 8 | u64::from(it));
        Ok(match self.element {
            Type::F16 => f16::from_bits(bits as u16).into(),
            Type::Bf16 => bf16::from_bits(bits as u16).into(),
            Type::F32 => f32::from_bits(bits as u32).into(),
            Type::F64 => f64::from_bits(bits),
        })
    }

    fn store(&self, driver: &mut State, place: [u64; 3], value: f64) -> Done {
        let bits = match self.element {
            Type::F16 => f16::from_f64(value).to_bits().into(),
            Type::Bf16 => bf16::from_f64(value).to_bits().into(),
            Type::F32 => (value as f32).to_bits().into(),
            Type::F64 => value.to_bits(),
        };
        let (address, len) = self.at(place);
        driver.write(address, &u64::to_le_bytes(bits)[..len])
    }
}

fn gemm(state: &mut State, args: &Args, is_batched: bool) -> Done {
    let (spec, Handle { stream, workspace, is_exact, queued, finished, .. }) =
        (state.spec, handle(state, args)?.clone());
    let is_rocblas = spec.product == Product::Rocblas;
    forbid(!is_exact, "results that depend on the kernel or the run")?;
    let shared = || Stop::Violation("the handle's own workspace, which streams would share".into());
    let (workspace, workspace_bytes) = workspace.ok_or_else(shared)?;
    let invalid = spec.by_vendor(CUBLAS_STATUS_INVALID_VALUE.0, rocblas_status_invalid_value.0);
    let find = |value: i32, known: &[i32]| {
        known.iter().position(|&it| it == value).ok_or(Stop::Status(invalid))
    };
    let operations = spec.by_vendor(
        [CUBLAS_OP_N.0, CUBLAS_OP_T.0],
        [rocblas_operation_none.0, rocblas_operation_transpose.0],
    );
    let types = spec.by_vendor(
        [CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F].map(|it| it.0),
        [
            rocblas_datatype_f16_r,
            rocblas_datatype_bf16_r,
            rocblas_datatype_f32_r,
            rocblas_datatype_f64_r,
        ]
        .map(|it| it.0),
    );
    let matrix = |at: usize, operation: i32| -> Done<Matrix> {
        Ok(Matrix {
            start: args.word(at),
            element: [Type::F16, Type::Bf16, Type::F32, Type::F64][find(args.int(at + 1), &types)?],
            leading: args.int(at + 2) as u64,
            stride: if is_batched { args.word(at + 3) } else { 0 },
            is_transposed: find(operation, &operations)? == 1,
        })
    };
    // The arguments are alpha, A, B, beta, C, in rocBLAS D, a batch's count, and the type of the sums.
    let each = 3 + usize::from(is_batched);
    let (a, b, beta_at) = (matrix(7, args.int(1))?, matrix(7 + each, args.int(2))?, 7 + 2 * each);
    let last_at = beta_at + 1 + spec.by_vendor(0, each);
    let (c, d) = (matrix(beta_at + 1, operations[0])?, matrix(last_at, operations[0])?);
    let batch = if is_batched { args.int(last_at + each) as u64 } else { 1 };
    let sums = spec.by_vendor([CUBLAS_COMPUTE_32F.0, CUBLAS_COMPUTE_64F.0], [types[2], types[3]]);
    let is_double = find(args.int(last_at + each + usize::from(is_batched)), &sums)? == 1;
    require(a.element == b.element && is_double == (a.element == Type::F64), invalid)?;
    let scalar = |at| -> Done<f64> {
        Ok(if is_double { args.list(at, 1)?[0] } else { args.list::<f32>(at, 1)?[0].into() })
    };
    let ([m, n, k], alpha, beta) =
        ([3, 4, 5].map(|at| args.int(at) as u64), scalar(6)?, scalar(beta_at)?);

    forbid(is_rocblas && n > 1 << 19, "columns past the grid's limit, which it drops")?;
    forbid([m, n, k].iter().any(|&size| size > 1 << 30), "a size at which it fails or hangs")?;

    let is_captured = Standin::driver().state().is_capturing(stream)?;
    handle(state, args)?.queued += usize::from(!is_captured);
    let mut driver = Standin::driver().state();
    let mut uses =
        [vec![args.word(0)], driver.reachable(workspace, workspace_bytes, WRITE)?].concat();
    for (it, [rows, columns], access) in [(a, [m, k], READ), (b, [k, n], READ), (d, [m, n], WRITE)]
    {
        require(
            it.start != 0 && it.leading >= [rows, columns][usize::from(it.is_transposed)].max(1),
            invalid,
        )?;
        let lines = if it.is_transposed { rows } else { columns };
        let span = lines * it.leading * it.at([0; 3]).1 as u64;
        forbid(is_rocblas && span >= 1 << 31, "offsets that overflow 31 bits")?;
        if batch * rows * columns > 0 {
            let (last, bytes) = it.at([batch - 1, rows - 1, columns - 1]);
            uses.extend(driver.reachable(it.start, (last - it.start) as usize + bytes, access)?);
        }
    }
    driver.enqueue_foreign(stream, Need::Nothing, uses, move |driver| {
        let overtakes = !is_captured && finished.fetch_add(1, Relaxed) != queued;
        forbid(is_rocblas && overtakes, "a handle with work on two streams at once, which hangs")?;
        driver.write(workspace, &[0xee; 256])?;
        (0..batch * m * n).map(|at| [at / (m * n), at % m, at / m % n]).try_for_each(|place| {
            let [index, i, j] = place;
            let term = |l| Ok(a.load(driver, [index, i, l])? * b.load(driver, [index, l, j])?);
            let kept = if beta == 0.0 { 0.0 } else { beta * c.load(driver, place)? };
            let sum = (0..k).map(term).sum::<Done<f64>>()?;
            d.store(driver, place, alpha * sum + kept)
        })
    })
}
