//! The memory that C++ allocates, and finding what is at an address.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, LazyLock, OnceLock, RwLock};

use polygpu::interop::{self, AddressMap, BufferTail};
use polygpu::{
    Argument, AsView, Buffer, Capabilities, Context, HostBuffer, MemoryKind, Pod, Stream, View,
};

use crate::devices::{Device, once};
use crate::errors::{Code, Out, Outcome, call, give, offer, release};
use crate::handles::Handle;
use crate::streams::Queue;
use crate::{read, write};

pub(crate) static MEMORY: LazyLock<RwLock<Memory>> = LazyLock::new(RwLock::default);

/// All memory that the runtime knows, on any device.
#[derive(Default)]
pub(crate) struct Memory {
    /// By their start. One that the host and the device see at two addresses has both.
    blocks: BTreeMap<u64, Arc<Block>>,
    /// Rust's buffers.
    pub buffers: AddressMap,
}

/// The address at which kernels reach `buffer`, as a launcher takes it.
///
/// From now on the runtime knows the buffer. A launch, copy or fill that is given an address within it,
/// also in a struct, keeps it alive and is ordered with its other uses, on whichever streams. A pointer
/// to `const` counts as a read, and any other as a write.
///
/// An address that a kernel loads from memory is not seen. Pass such a buffer to
/// [`interop::declare`] before and after the launcher.
pub fn address<T: Pod>(buffer: &Buffer<T>) -> *mut c_void {
    if !read(&MEMORY).buffers.contains(buffer) {
        write(&MEMORY).buffers.insert(buffer);
    }
    pointer(buffer.device_ptr().address())
}

/// The rest of the live buffer that holds `address`, if that was passed to [`address`].
pub fn buffer_at(address: u64) -> Option<BufferTail> {
    read(&MEMORY).buffers.find(address)
}

pub(crate) fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// One allocation of C++'s, or one variable.
pub(crate) struct Block {
    storage: Storage,
    pub origin: Origin,
    /// Where the host has it, or 0.
    pub host: u64,
}

enum Storage {
    Device(Buffer<u8>),
    Host(HostBuffer<u8>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Allocated,
    Registered,
    /// It goes with its module.
    Variable,
    /// It lasts until the process ends.
    ManagedVariable,
}

impl Block {
    pub fn on_device(buffer: Buffer<u8>, origin: Origin) -> Self {
        Self { storage: Storage::Device(buffer), origin, host: 0 }
    }

    fn on_host(mut buffer: HostBuffer<u8>, origin: Origin) -> Outcome<Self> {
        let host = buffer.write()?.as_mut_ptr().expose_provenance() as u64;
        Ok(Self { storage: Storage::Host(buffer), origin, host })
    }

    /// A device without managed memory gets pinned memory, which does all the same more slowly.
    pub fn managed(context: &Context, bytes: usize, origin: Origin) -> Outcome<Self> {
        let has_it = context.device().capabilities().contains(Capabilities::MANAGED_MEMORY);
        Self::on_host(
            if has_it { context.alloc_managed(bytes) } else { context.alloc_pinned(bytes) }?,
            origin,
        )
    }

    pub fn view(&self) -> View<'_, u8> {
        match &self.storage {
            Storage::Device(buffer) => buffer.as_view(),
            Storage::Host(buffer) => buffer.as_view(),
        }
    }

    pub fn kind(&self) -> MemoryKind {
        if let Storage::Host(buffer) = &self.storage { buffer.kind() } else { MemoryKind::Device }
    }

    fn starts(&self) -> impl Iterator<Item = u64> + use<> {
        [self.view().device_ptr().address(), self.host].into_iter().filter(|&it| it != 0)
    }

    /// Makes it known, and gives the address that C++ gets.
    pub fn enter(self) -> *mut c_void {
        let (block, mut memory) = (Arc::new(self), write(&MEMORY));
        memory.blocks.extend(block.starts().map(|start| (start, block.clone())));
        pointer(block.starts().last().unwrap_or(0))
    }
}

/// Known memory, from some address to its end.
pub(crate) enum Tail {
    Block(Arc<Block>, usize),
    Buffer(BufferTail),
}

impl Tail {
    pub fn view(&self) -> View<'_, u8> {
        match self {
            Self::Block(block, offset) => {
                block.view().slice(offset..).expect("the offset is within it")
            }
            Self::Buffer(tail) => tail.as_view(),
        }
    }

    pub fn kind(&self) -> MemoryKind {
        if let Self::Block(block, _) = self { block.kind() } else { MemoryKind::Device }
    }
}

impl Memory {
    /// The block that holds `address`, and the offset in it.
    pub fn block_at(&self, address: u64) -> Option<(&Arc<Block>, usize)> {
        let (start, block) = self.blocks.range(..=address).next_back()?;
        Some((block, (address - start) as usize)).filter(|it| it.1 < block.view().len())
    }

    pub fn find(&self, address: u64) -> Option<Tail> {
        let own = self.block_at(address).map(|(block, offset)| Tail::Block(block.clone(), offset));
        own.or_else(|| self.buffers.find(address).map(Tail::Buffer))
    }

    pub fn everything(&self) -> impl Iterator<Item = Tail> {
        let blocks = self.blocks.values().map(|block| Tail::Block(block.clone(), 0));
        blocks.chain(self.buffers.iter().map(Tail::Buffer))
    }

    fn remove(&mut self, start: *mut c_void, origin: Origin) -> Option<Arc<Block>> {
        let block =
            self.blocks.get(&(start.addr() as u64)).filter(|it| it.origin == origin)?.clone();
        block.starts().for_each(|start| _ = self.blocks.remove(&start));
        Some(block)
    }
}

/// What one device allocates with.
#[derive(Default)]
pub(crate) struct Heap {
    /// A stream without work. Memory that it can use at once, any can.
    idle: OnceLock<Stream>,
    /// A byte that stands for C++'s device memory in a launch.
    token: OnceLock<Buffer<u8>>,
}

impl Device {
    fn alloc(&self, bytes: usize) -> Outcome<Buffer<u8>> {
        let stream = once(&self.heap.idle, || Ok(self.context.stream()?))?;
        let buffer = stream.alloc(bytes)?;
        // When memory is short, it may be some that another stream is still using.
        interop::declare(stream, &[Argument::writes(&buffer)])?;
        stream.synchronize()?;
        Ok(buffer)
    }

    pub fn token(&self) -> Outcome<&Buffer<u8>> {
        once(&self.heap.token, || self.alloc(1))
    }
}

/// Forgets the memory that C++ has on a device that is idle.
pub(crate) fn free_all(device: &Device) {
    let mut memory = write(&MEMORY);
    let goes = |block: &Block| {
        *block.view().context() == device.context && block.origin != Origin::ManagedVariable
    };
    let (gone, kept): (BTreeMap<_, _>, _) =
        std::mem::take(&mut memory.blocks).into_iter().partition(|it| goes(&it.1));
    memory.blocks = kept;
    drop((memory, gone));
}

/// A `cudaMemoryType`.
const UNREGISTERED: i32 = 0;
const PINNED: i32 = 1;
const DEVICE: i32 = 2;
const MANAGED: i32 = 3;

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_alloc(start: Out<'_, *mut c_void>, bytes: usize, kind: i32) -> Code {
    give(start, || {
        let device = Device::current()?;
        let block = match kind {
            _ if bytes == 0 => return Ok(ptr::null_mut()),
            _ if bytes > isize::MAX as usize => return Err(too_large(bytes)),
            PINNED => Block::on_host(device.context.alloc_pinned(bytes)?, Origin::Allocated)?,
            MANAGED => Block::managed(&device.context, bytes, Origin::Allocated)?,
            _ => Block::on_device(device.alloc(bytes)?, Origin::Allocated),
        };
        Ok(block.enter())
    })
}

pub(crate) fn too_large(bytes: usize) -> crate::errors::Failure {
    polygpu::Error::new(polygpu::ErrorKind::OutOfMemory, format!("no device has {bytes} bytes"))
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_alloc_on(
    start: Out<'_, *mut c_void>,
    bytes: usize,
    stream: Handle,
) -> Code {
    give(start, || match bytes {
        0 => Ok(ptr::null_mut()),
        _ if bytes > isize::MAX as usize => Err(too_large(bytes)),
        _ => Queue::of(stream)?.submit(|stream| {
            let buffer = stream.alloc(bytes)?;
            interop::declare(stream, &[Argument::writes(&buffer)])?;
            Ok(Block::on_device(buffer, Origin::Allocated).enter())
        }),
    })
}

fn allocation_at(start: *mut c_void) -> Outcome<Arc<Block>> {
    let found = write(&MEMORY).remove(start, Origin::Allocated);
    found.ok_or_else(|| {
        Code::INVALID_VALUE.because(format!("{start:p} is not the start of an allocation"))
    })
}

/// Kernels do not declare this memory, so all work has to finish first, as it does in CUDA.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_free(start: *mut c_void) -> Code {
    release(|| match start.is_null() {
        true => Device::current().map(drop),
        false => finish_with(allocation_at(start)?).map(drop),
    })
}

/// Waits for the devices that may be using `block`. If that fails, the memory is never reused.
fn finish_with(block: Arc<Block>) -> Outcome<Arc<Block>> {
    let (owner, current) = (Device::of(block.view().context()), Device::current()?);
    let waited = owner
        .synchronize()
        .and_then(|()| if ptr::eq(owner, current) { Ok(()) } else { current.synchronize() });
    waited.inspect_err(|_| std::mem::forget(block.clone())).map(|()| block)
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_free_on(start: *mut c_void, stream: Handle) -> Code {
    release(|| {
        let queue = Queue::of(stream)?;
        if start.is_null() {
            return Ok(());
        }
        let block = allocation_at(start)?;
        match *block.view().context() == queue.device.context {
            true => queue
                .submit(|stream| Ok(interop::declare(stream, &[Argument::writes(block.view())])?)),
            false => finish_with(block).map(drop),
        }
    })
}

/// Memory that C++ has, and keeps until it is unregistered.
struct Foreign(*mut [u8]);

// SAFETY: it is only an address, and C++ lets any thread use the memory.
unsafe impl Send for Foreign {}

impl AsMut<[u8]> for Foreign {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: C++ registers memory that is there, and polygpu takes only its address.
        unsafe { &mut *self.0 }
    }
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_pin(start: *mut u8, bytes: usize) -> Code {
    call(|| {
        let first = start.expose_provenance() as u64;
        let end = first
            .checked_add(bytes as u64)
            .filter(|_| first != 0 && (1..=isize::MAX as usize).contains(&bytes));
        let end = end.ok_or_else(|| {
            Code::INVALID_VALUE.because(format!("there are no {bytes} bytes at {start:p}"))
        })?;
        let is_known = |memory: &Memory| {
            memory.block_at(first).is_some() || memory.blocks.range(first..end).next().is_some()
        };
        if is_known(&read(&MEMORY)) {
            return Err(Code::ALREADY_REGISTERED
                .because(format!("the memory at {start:p} is pinned already")));
        }
        let pinned = Device::current()?
            .context
            .register(Foreign(ptr::slice_from_raw_parts_mut(start, bytes)));
        Block::on_host(pinned.map_err(polygpu::Error::from)?, Origin::Registered)?.enter();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_unpin(start: *mut c_void) -> Code {
    release(|| {
        let found = write(&MEMORY).remove(start, Origin::Registered);
        let block = finish_with(found.ok_or_else(|| {
            Code::NOT_REGISTERED.because(format!("{start:p} was not registered"))
        })?)?;
        // The caller may free the memory next, so it is unpinned now and not when the device is idle.
        if let Some(Block { storage: Storage::Host(buffer), .. }) = Arc::into_inner(block) {
            buffer.into_owner::<Foreign>().map_err(polygpu::Error::from)?;
        }
        Ok(())
    })
}

/// What the allocator keeps for reuse counts as free.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_memory_info(free: Out<'_, usize>, total: Out<'_, usize>) -> Code {
    call(|| {
        let context = &Device::current()?.context;
        let all = context.device().total_memory();
        offer(free, all.min(context.free_memory()? + context.memory_cache_stats()?.idle_bytes));
        offer(total, all);
        Ok(())
    })
}

/// A `cudaPointerAttributes`.
#[repr(C)]
struct PointerAttributes {
    kind: i32,
    device: i32,
    on_device: *mut c_void,
    on_host: *mut c_void,
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_pointer_info(
    attributes: Out<'_, PointerAttributes>,
    address: *mut c_void,
) -> Code {
    give(attributes, || {
        let (number, null) = (address.addr() as u64, ptr::null_mut());
        let place = read(&MEMORY).find(number);
        let (kind, device, on_device) = match &place {
            Some(place) => (
                place.kind(),
                place.view().context().device().ordinal(),
                pointer(place.view().device_ptr().address()),
            ),
            None => match Device::current()?.context.pointer_info(number)? {
                Some(info) => (info.kind, info.device, address),
                None => {
                    return Ok(PointerAttributes {
                        kind: UNREGISTERED,
                        device: -2,
                        on_device: null,
                        on_host: address,
                    });
                }
            },
        };
        let (kind, on_host) = match kind {
            MemoryKind::Pinned => (PINNED, address),
            MemoryKind::Managed => (MANAGED, address),
            _ => (DEVICE, null),
        };
        Ok(PointerAttributes { kind, device: device as i32, on_device, on_host })
    })
}
