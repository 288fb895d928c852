//! Launching.

use std::{ptr, slice};

use polygpu::interop::BufferTail;
use polygpu::{Argument, AsView, Backend, Dynamic, Indirect, Kernel, Launch, Need, Stream};
use smallvec::SmallVec;

use crate::devices::Device;
use crate::errors::{Code, Failure, Outcome, call};
use crate::handles::Handle;
use crate::kernels::{Description, Function, Kind};
use crate::memory::{MEMORY, Tail};
use crate::streams::Queue;
use crate::{lock, read, spill};

/// What is between `<<<` and `>>>`, and the attributes.
#[repr(C)]
struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: usize,
    stream: Handle,
    /// All 0 if there are no clusters.
    cluster: [u32; 3],
    is_cooperative: bool,
    is_dependent: bool,
}

impl Shape {
    #[inline]
    fn launch(&self) -> Outcome<Launch> {
        if self.grid.contains(&0) {
            return Err(
                Code::INVALID_CONFIGURATION.because(format!("the grid {:?} is empty", self.grid))
            );
        }
        let mut launch = Launch::new(self.grid, self.block);
        if self.is_cooperative {
            launch = launch.cooperative();
        }
        if self.is_dependent {
            launch = launch.dependent(Need::Preferred);
        }
        if self.cluster != [0; 3] && self.cluster != [1; 3] {
            launch = launch.cluster(self.cluster, Need::Required);
        }
        Ok(launch)
    }

    /// CUDA has codes of their own for some launches that are too large.
    #[cold]
    fn refusal(&self, failure: Failure, kernel: &Kernel<Dynamic>) -> Failure {
        let code = match failure.code {
            Code::INVALID_CONFIGURATION
                if self.shared_bytes > kernel.max_dynamic_shared_bytes() =>
            {
                Code::INVALID_VALUE
            }
            Code::INVALID_CONFIGURATION if self.is_cooperative => Code::COOPERATIVE_TOO_LARGE,
            code => code,
        };
        Failure { code, ..failure }
    }
}

/// Each argument's kind and bytes.
type Values<'a> = SmallVec<[(Kind, &'a [u8]); 32]>;

/// Launches the kernel with this `description`, or else the one with this `stub`.
#[unsafe(no_mangle)]
unsafe extern "C" fn polygpu_cudart_launch(
    stub: usize,
    description: Option<&'static Description>,
    shape: Option<&Shape>,
    arguments: *const *const u8,
) -> Code {
    call(|| {
        let shape = shape.ok_or_else(|| {
            Code::MISSING_CONFIGURATION.because("a kernel was called without `<<<…>>>`")
        })?;
        let (description, launch) =
            (description.map_or_else(|| Description::of(stub), Ok)?, shape.launch()?);
        if arguments.is_null() && !description.parameters().is_empty() {
            return Err(Code::INVALID_VALUE.because("the list of a launch's arguments is null"));
        }
        let queue = Queue::of(shape.stream)?;
        let (device, function) = (queue.device, Function::of(queue.device, description));
        let spills = function.spills(shape.shared_bytes)?;
        let (kernel, added) =
            (function.loaded(spills)?, if spills { spill::PARAMETERS } else { 0 });
        let sizes = &kernel.argument_sizes()[added..];
        let parameters = description.parameters().iter().zip(sizes).enumerate();
        // SAFETY: C++ passes a pointer to each argument, and the device's sizes are at most the host's.
        let value = |(index, (parameter, &size)): (usize, (&crate::kernels::Parameter, &usize))| unsafe {
            (parameter.kind, slice::from_raw_parts(*arguments.add(index), size))
        };
        let values: Values<'_> = parameters.map(value).collect();
        if device.context.device().backend() == Backend::Host {
            // SAFETY: it takes null. Kernels on the CPU print at once, and must come after what the host has printed.
            unsafe { libc::fflush(ptr::null_mut()) };
        }
        // SAFETY: the C++ code answers for its kernel.
        let submit = |stream: &Stream, launch, values: &Values<'_>| unsafe {
            match device.context.is_checked() {
                true => launch_checked(device, stream, kernel, launch, values),
                false => launch_plain(device, stream, kernel, launch, values),
            }
        };
        if spills {
            return queue.submit(|stream| {
                let area = spill::Area::new(stream, shape.grid, shape.shared_bytes)?;
                submit(stream, launch, &[&area.arguments(), &values[..]].concat().into())
            });
        }
        let launched =
            queue.submit(|stream| submit(stream, launch.shared_bytes(shape.shared_bytes), &values));
        launched.map_err(|failure| shape.refusal(failure, kernel))
    })
}

/// The words of an argument that may be addresses.
#[inline]
fn addresses((kind, bytes): (Kind, &[u8])) -> impl Iterator<Item = u64> {
    let words = bytes.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it));
    words.filter(move |&it| kind != Kind::Float && it >= 1 << 16)
}

/// # Safety
/// As for [`Stream::launch`].
#[inline]
unsafe fn launch_plain(
    device: &Device,
    stream: &Stream,
    kernel: &Kernel<Dynamic>,
    launch: Launch,
    values: &Values<'_>,
) -> Outcome {
    // Rust's buffers, each after the index of the argument that points into it.
    let mut buffers = SmallVec::<[(usize, BufferTail); 12]>::new();
    let (mut has_own, mut host_sees_some, memory) = (false, false, read(&MEMORY));
    for (index, &value) in values.iter().enumerate() {
        for address in addresses(value) {
            match memory.block_at(address) {
                Some((block, _)) => {
                    (has_own, host_sees_some) = (true, host_sees_some || block.host != 0)
                }
                None => buffers.extend(memory.buffers.find(address).map(|tail| (index, tail))),
            }
        }
    }
    drop(memory);
    let mut arguments: SmallVec<[_; 24]> = values.iter().map(|it| Argument::bytes(it.1)).collect();
    for (index, tail) in &buffers {
        match values[*index].0 {
            Kind::PointerToConst => arguments[*index] = Argument::reads(tail),
            Kind::Pointer => arguments[*index] = Argument::writes(tail),
            _ => {}
        }
    }
    let within = buffers.iter().filter(|it| values[it.0].0 == Kind::Other);
    let mut all = within.fold(Indirect::new(&arguments), |all, (_, tail)| all.writes(tail));
    // polygpu puts a fence ahead of a launch with undeclared memory, since the host could hold that
    // kernel up through it. Device memory needs none, and declaring anything says so.
    if has_own && !host_sees_some {
        all = all.reads(device.token()?);
    }
    // SAFETY: as the caller promises.
    Ok(unsafe { stream.launch(kernel, launch, all) }?)
}

/// Checked mode lets a kernel touch only what is declared, and CUDA code may reach all that it has.
///
/// # Safety
/// As for [`Stream::launch`].
#[cold]
unsafe fn launch_checked(
    device: &Device,
    stream: &Stream,
    kernel: &Kernel<Dynamic>,
    launch: Launch,
    values: &Values<'_>,
) -> Outcome {
    let (memory, peers) = (read(&MEMORY), lock(&device.peers).clone());
    let is_reachable = |place: &Tail| {
        let context = place.view().context();
        *context == device.context || peers.contains(&context.device().ordinal())
    };
    let everything = Vec::from_iter(memory.everything().filter(is_reachable));
    let named = values
        .iter()
        .enumerate()
        .flat_map(|(index, &value)| addresses(value).map(move |it| (index, it)));
    let named =
        Vec::from_iter(named.filter_map(|(index, address)| {
            Some((index, memory.find(address).filter(is_reachable)?))
        }));
    drop(memory);
    let mut arguments = Vec::from_iter(values.iter().map(|it| Argument::bytes(it.1)));
    for (index, place) in named.iter().filter(|it| values[it.0].0 != Kind::Other) {
        if values[*index].1 == place.view().device_ptr().address().to_ne_bytes() {
            arguments[*index] = Argument::unordered(place.view());
        }
    }
    let mut all =
        everything.iter().fold(Indirect::new(&arguments), |all, it| all.unordered(it.view()));
    for (index, place) in &named {
        if let Tail::Buffer(tail) = place {
            all = if values[*index].0 == Kind::PointerToConst {
                all.reads(tail.as_view())
            } else {
                all.writes(tail.as_view())
            };
        }
    }
    // SAFETY: as the caller promises.
    Ok(unsafe { stream.launch(kernel, launch, all) }?)
}
