//! What host code is told of a device.

use polygpu::{Backend, Capabilities, Device};

use crate::devices::numbered;
use crate::errors::{Code, Out, call, give, offer};

/// The shared memory that NVIDIA gives a block whose kernel has not asked for more.
pub(crate) const PLAIN_SHARED_BYTES: usize = 48 << 10;

/// The attribute with this number of `cudaDeviceAttr`, in the terms of NVIDIA's cards.
pub fn attribute(device: &Device, number: i32) -> Option<u64> {
    #[cfg(feature = "cuda")]
    if let Some(value) = from_the_driver(device, number) {
        return Some(value);
    }
    let (limits, (major, minor)) = (device.limits(), device.compute_capability());
    let has = |capability| device.capabilities().contains(capability).into();
    let [domain, bus, slot, _] = device.pci_address().map_or([0; 4], |it| it.parts());
    Some(match number {
        1 => limits.max_threads_per_block.into(),
        2..=4 => limits.max_block[number as usize - 2].into(),
        5..=7 => limits.max_grid[number as usize - 5].into(),
        8 => limits.max_shared_bytes_per_block.min(PLAIN_SHARED_BYTES) as u64,
        // Constant memory, and the registers of a block and of a multiprocessor.
        9 | 12 | 82 => 64 << 10,
        10 => device.warp_size().into(),
        // The largest pitch.
        11 => i32::MAX as u64,
        // The host backend's `clock64` counts nanoseconds.
        13 if device.backend() == Backend::Host => 1_000_000,
        // Alignments.
        14 | 30 => 512,
        51 => 32,
        16 => limits.multiprocessors.into(),
        18 => (device.backend() == Backend::Host).into(),
        33 => bus.into(),
        34 => slot.into(),
        50 => domain.into(),
        39 => limits.max_threads_per_multiprocessor.into(),
        75 => major.into(),
        76 => minor.into(),
        78 => has(Capabilities::STREAM_PRIORITIES),
        81 => limits.shared_bytes_per_multiprocessor as u64,
        95 => has(Capabilities::COOPERATIVE_LAUNCH),
        97 => limits.max_shared_bytes_per_block as u64,
        99 => has(Capabilities::HOST_REGISTRATION),
        // Blocks on a multiprocessor.
        106 => (limits.max_threads_per_multiprocessor / 64).into(),
        // What a block takes of shared memory beyond its own.
        111 => limits
            .shared_bytes_per_multiprocessor
            .saturating_sub(limits.max_shared_bytes_per_block)
            .min(1024) as u64,
        120 => has(Capabilities::CLUSTERS),
        // Overlap, mapped, unified and managed memory, caches, preemption and pools.
        15 | 19 | 31 | 41 | 79 | 80 | 83 | 89 | 90 | 115 => 1,
        // Copy engines.
        40 => 2,
        // polygpu does not know these, such as clocks, or they are features that this runtime lacks.
        13..=140 => 0,
        _ => return None,
    })
}

/// What only describes the card, such as its clocks and caches. NVIDIA's driver numbers these alike.
#[cfg(feature = "cuda")]
fn from_the_driver(device: &Device, number: i32) -> Option<u64> {
    use std::sync::LazyLock;

    use polygpu_sys::cuda::{CUdevice_attribute, Functions};
    use polygpu_sys::search::Library;

    static DRIVER: LazyLock<Option<(Functions, Library)>> = LazyLock::new(|| {
        // SAFETY: polygpu has it open already.
        let library = unsafe {
            Library::open_file(polygpu::Probe::of(Backend::Cuda).ok()?.library()?.path())
        }
        .ok()?;
        Some((Functions::load(&library), library))
    });
    let is_descriptive = matches!(number, 12 | 13 | 17 | 18 | 20 | 32 | 36..=38 | 40 | 82 | 84..=87 | 106 | 108 | 109 | 111);
    let (driver, _) =
        (is_descriptive && device.backend() == Backend::Cuda).then(|| DRIVER.as_ref())??;
    let (mut handle, mut value) = (Default::default(), 0);
    // SAFETY: the outputs are locals, and a failure leaves the value 0.
    unsafe {
        driver.cuDeviceGet?(&mut handle, device.ordinal() as i32);
        driver.cuDeviceGetAttribute?(&mut value, CUdevice_attribute(number as _), handle);
    }
    value.try_into().ok()
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_attribute(value: Out<'_, i32>, number: i32, device: i32) -> Code {
    give(value, || {
        let found = attribute(&numbered(device)?, number);
        let found = found
            .ok_or_else(|| Code::INVALID_VALUE.because(format!("{number} is no attribute")))?;
        Ok(found.try_into().unwrap_or(i32::MAX))
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_identity(
    name: Out<'_, [u8; 256]>,
    uuid: Out<'_, [u8; 16]>,
    bytes: Out<'_, usize>,
    device: i32,
) -> Code {
    call(|| {
        let (device, mut text) = (numbered(device)?, [0; 256]);
        text[..255].iter_mut().zip(device.name().bytes()).for_each(|(to, from)| *to = from);
        offer(name, text);
        offer(uuid, device.uuid().map_or([0; 16], |it| *it.as_bytes()));
        offer(bytes, device.total_memory());
        Ok(())
    })
}
