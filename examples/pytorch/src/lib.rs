//! A library for PyTorch to load: an allocator whose memory can sleep, and a kernel and a matrix
//! product for its tensors. `demo.py` uses them all. It serves the first GPU.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
use std::sync::{Mutex, OnceLock};

use polygpu::interop::{self, dlpack};
use polygpu::{Buffer, Context, DevicePtr, InOut, Kernel, Launch, SleepingPool};
use polygpu_blas::{Blas, Gemm};

const SOURCE: &str = r#"
extern "C" __global__ void scale(float* x, float factor, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= factor;
}"#;

const TAG: &str = "weights";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct State {
    pool: SleepingPool,
    /// By address.
    blocks: Mutex<BTreeMap<u64, Buffer<u8>>>,
    scale: Kernel<(InOut<f32>, f32, usize)>,
}

/// Runs `body`, and prints its error, since PyTorch has no way to take one.
fn with_state<T>(body: impl FnOnce(&'static State, &Context) -> Result<T>) -> Option<T> {
    static STATE: OnceLock<polygpu::Result<State>> = OnceLock::new();
    let state = STATE.get_or_init(|| {
        // PyTorch uses the primary context too.
        let context = Context::gpu()?;
        let scale = context.compile(SOURCE)?.kernel("scale")?;
        Ok(State { pool: context.sleeping_pool()?, blocks: Mutex::default(), scale })
    });
    let outcome = state
        .as_ref()
        .map_err(|error| error.clone().into())
        .and_then(|state| body(state, state.pool.context()));
    outcome.inspect_err(|error| eprintln!("polygpu: {error}")).ok()
}

/// The allocating half of a `CUDAPluggableAllocator`.
#[unsafe(no_mangle)]
pub extern "C" fn polygpu_alloc(bytes: usize, device: c_int, _stream: *mut c_void) -> *mut c_void {
    let address = with_state(|state, _| {
        if device != 0 {
            return Err("this allocator serves only device 0".into());
        }
        let block = state.pool.alloc::<u8>(TAG, bytes)?;
        let address = block.device_ptr().address();
        state.blocks.lock()?.insert(address, block);
        Ok(address)
    });
    with_exposed_provenance_mut(address.unwrap_or(0) as usize)
}

/// The freeing half.
#[unsafe(no_mangle)]
pub extern "C" fn polygpu_free(
    start: *mut c_void,
    _bytes: usize,
    _device: c_int,
    _stream: *mut c_void,
) {
    with_state(|state, context| {
        // PyTorch counts on a free to wait for its kernels, as `cudaFree` does.
        interop::synchronize(context)?;
        state.blocks.lock()?.remove(&(start.addr() as u64));
        Ok(context.trim()?)
    });
}

/// Saves every block to the host, and gives its device memory back.
#[unsafe(no_mangle)]
pub extern "C" fn polygpu_sleep() -> bool {
    with_state(|state, context| {
        Ok(interop::synchronize(context).and_then(|()| state.pool.sleep(&[TAG]))?)
    })
    .is_some()
}

/// Restores every block at its old address.
#[unsafe(no_mangle)]
pub extern "C" fn polygpu_wake() -> bool {
    with_state(|state, _| Ok(state.pool.wake_all()?)).is_some()
}

/// Multiplies a tensor of `float` in place, on PyTorch's stream. `taken` is set once the tensor
/// is no longer the caller's to delete.
///
/// # Safety
/// `tensor` is a `DLManagedTensor` that is ready on `stream`. PyTorch never destroys a stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn polygpu_scale(
    tensor: NonNull<c_void>,
    factor: f32,
    stream: *mut c_void,
    taken: &mut bool,
) -> bool {
    let launched = with_state(|state, context| {
        // SAFETY: as the caller promises.
        let stream = unsafe { interop::borrow_stream(context, stream, ()) }?;
        // SAFETY: as above.
        let tensor = unsafe { dlpack::import::<f32>(&stream, tensor, dlpack::Abi::Legacy) }?;
        *taken = true;
        if !tensor.is_contiguous() {
            return Err("the tensor is not contiguous".into());
        }
        let mut values = tensor.into_buffer()?;
        let len = values.len();
        // SAFETY: the kernel touches only the first `len` elements.
        Ok(unsafe { stream.launch(&state.scale, Launch::linear(len), (&mut values, factor, len)) }?)
    });
    launched.is_some()
}

/// A new `DLManagedTensorVersioned` of `len` times `value`, ready on `stream`, or null.
///
/// # Safety
/// `stream` is one of PyTorch's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn polygpu_full(len: usize, value: f32, stream: *mut c_void) -> *mut c_void {
    let managed = with_state(|_, context| {
        // SAFETY: as the caller promises.
        let (ours, theirs) =
            (context.stream()?, unsafe { interop::borrow_stream(context, stream, ()) }?);
        let mut values = ours.alloc(len)?;
        ours.fill(&mut values, value)?;
        Ok(dlpack::export(&theirs, &values, &[len], dlpack::Abi::Versioned)?)
    });
    managed.map_or(null_mut(), NonNull::as_ptr)
}

/// `c = a × b` for square matrices of `float`, on PyTorch's stream and through its copy of cuBLAS.
///
/// # Safety
/// Each matrix has `side` rows of `side`, and is ready on `stream`, which is one of PyTorch's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn polygpu_matmul(
    [a, b, c]: &[u64; 3],
    side: usize,
    stream: *mut c_void,
) -> bool {
    static BLAS: OnceLock<polygpu::Result<Blas>> = OnceLock::new();
    let queued = with_state(|_, context| {
        let blas = BLAS.get_or_init(|| Blas::new(context)).clone()?;
        // SAFETY: as the caller promises.
        let stream = unsafe { interop::borrow_stream(context, stream, ()) }?;
        // SAFETY: as above. PyTorch reuses memory only in the order of its stream.
        let matrix = |&start| unsafe {
            interop::borrow_memory::<f32>(&stream, DevicePtr::new(start), side * side, ())
        };
        let gemm = Gemm::row_major(side, side, side);
        Ok(blas.gemm(&stream, &gemm, &matrix(a)?, &matrix(b)?, &mut matrix(c)?)?)
    });
    queued.is_some()
}
