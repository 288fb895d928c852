//! Launching.

use std::ops::Range;
use std::slice;

use polygpu::{Argument, Indirect, Launch};

use super::{
    CudaEvent, CudaFunction, CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceRepr, Result,
    UnifiedSlice,
};
use crate::driver::sys::CUevent_flags;
use crate::types::bytes_of;

/// Sizes and counts lie below this range, and floats above it.
const ADDRESSES: Range<u64> = 1 << 32..1 << 48;

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct LaunchConfig {
    /// The blocks along each axis.
    pub grid_dim: (u32, u32, u32),
    /// A block's threads along each axis.
    pub block_dim: (u32, u32, u32),
    /// A block's dynamic shared memory.
    pub shared_mem_bytes: u32,
}

impl LaunchConfig {
    /// At least `count` threads, in blocks of 1,024.
    #[inline]
    pub fn for_num_elems(count: u32) -> Self {
        Self {
            grid_dim: (count.div_ceil(1024), 1, 1),
            block_dim: (1024, 1, 1),
            shared_mem_bytes: 0,
        }
    }

    #[inline]
    fn translate(self) -> Launch {
        let [grid, block] = [self.grid_dim, self.block_dim].map(<[u32; 3]>::from);
        Launch::new(grid, block).shared_bytes(self.shared_mem_bytes as usize)
    }
}

/// A launch that is being given its arguments.
#[derive(Debug)]
pub struct LaunchArgs<'a> {
    stream: &'a CudaStream,
    function: &'a CudaFunction,
    arguments: Vec<Argument<'a>>,
    /// The words of the values that may be addresses, each with its argument's index if it is all of that.
    addresses: Vec<(u64, Option<usize>)>,
    events: Option<CUevent_flags>,
}

impl CudaStream {
    /// Begins a launch of `function`.
    #[inline]
    pub fn launch_builder<'a>(&'a self, function: &'a CudaFunction) -> LaunchArgs<'a> {
        let arguments = Vec::with_capacity(function.0.argument_sizes().len());
        LaunchArgs { stream: self, function, arguments, addresses: Vec::new(), events: None }
    }
}

/// Adds one argument to a launch.
///
/// # Safety
/// What it adds stays valid until the launch has been queued.
pub unsafe trait PushKernelArg<T> {
    /// Adds the kernel's next argument.
    fn arg(&mut self, argument: T) -> &mut Self;
}

// SAFETY: the value is borrowed for as long as the launch.
unsafe impl<'a, 'b: 'a, T: DeviceRepr> PushKernelArg<&'b T> for LaunchArgs<'a> {
    #[inline]
    fn arg(&mut self, value: &'b T) -> &mut Self {
        self.value(bytes_of(slice::from_ref(value)))
    }
}

macro_rules! memory_arguments {
    ($($type:ty => |$name:ident| $region:expr;)*) => {$(
        // SAFETY: the memory is borrowed for as long as the launch, and polygpu then keeps it alive.
        unsafe impl<'a, 'b: 'a, 'c: 'b, T> PushKernelArg<$type> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, $name: $type) -> &mut Self {
                self.arguments.push(Argument::writes($region.tail()));
                self
            }
        }
    )*};
}

memory_arguments! {
    &'b CudaSlice<T> => |slice| slice.as_view().region;
    &'b mut CudaSlice<T> => |slice| CudaSlice::as_view(slice).region;
    &'b UnifiedSlice<T> => |slice| slice.as_view().region;
    &'b mut UnifiedSlice<T> => |slice| UnifiedSlice::as_view(slice).region;
    &'b CudaView<'c, T> => |view| view.region;
    &'b mut CudaViewMut<'c, T> => |view| view.0.region;
}

impl<'a> LaunchArgs<'a> {
    #[inline]
    fn value(&mut self, bytes: &'a [u8]) -> &mut Self {
        // The driver reads only as much as the parameter has, and programs pass a `usize` for an `int`.
        let index = self.arguments.len();
        let size = self.function.0.argument_sizes().get(index);
        let bytes = size.and_then(|&size| bytes.get(..size)).unwrap_or(bytes);
        for word in bytes.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)) {
            if ADDRESSES.contains(&word) {
                self.addresses.push((word, (bytes.len() == size_of::<u64>()).then_some(index)));
            }
        }
        self.arguments.push(Argument::bytes(bytes));
        self
    }

    /// Has the launch give an event from before the kernel, and one from after it.
    pub fn record_kernel_launch(&mut self, flags: CUevent_flags) -> &mut Self {
        self.events = Some(flags);
        self
    }

    /// Queues the kernel, after the work that its slices depend on.
    ///
    /// # Safety
    /// The arguments have the kernel's types, and it stays within their memory.
    #[inline]
    pub unsafe fn launch(
        &mut self,
        config: LaunchConfig,
    ) -> Result<Option<(CudaEvent, CudaEvent)>> {
        // SAFETY: as the caller promises.
        unsafe { self.between_events(config.translate()) }
    }

    /// The same for a kernel whose blocks wait for each other.
    ///
    /// # Safety
    /// Likewise.
    pub unsafe fn launch_cooperative(
        &mut self,
        config: LaunchConfig,
    ) -> Result<Option<(CudaEvent, CudaEvent)>> {
        // SAFETY: as the caller promises.
        unsafe { self.between_events(config.translate().cooperative()) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn between_events(&self, launch: Launch) -> Result<Option<(CudaEvent, CudaEvent)>> {
        let event = || self.events.map(|it| self.stream.record_event(Some(it))).transpose();
        let before = event()?;
        // SAFETY: as the caller promises.
        unsafe { self.queue(launch) }?;
        Ok(before.zip(event()?))
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    #[inline]
    unsafe fn queue(&self, launch: Launch) -> polygpu::Result<()> {
        let (stream, kernel) = (self.stream.queue(), &self.function.0);
        // The driver passes over arguments that the kernel does not have.
        let count = self.arguments.len().min(kernel.argument_sizes().len());
        if self.addresses.is_empty() {
            // SAFETY: as the caller promises, and all memory is declared as written.
            return unsafe { stream.launch(kernel, launch, &self.arguments[..count]) };
        }
        let found = self
            .addresses
            .iter()
            .filter_map(|&(address, index)| Some((polygpu_cudart::buffer_at(address)?, index)));
        let found = Vec::from_iter(
            found.filter(|it| polygpu::AsView::as_view(&it.0).context() == stream.context()),
        );
        let mut arguments = self.arguments.clone();
        for (tail, index) in &found {
            index.inspect(|&index| arguments[index] = Argument::writes(tail));
        }
        let within_structs = found.iter().filter(|it| it.1.is_none());
        let all =
            within_structs.fold(Indirect::new(&arguments[..count]), |all, it| all.writes(&it.0));
        // SAFETY: as above.
        unsafe { stream.launch(kernel, launch, all) }
    }
}
