//! Arguments without their types: for lists built at run time, and for the driver.

use std::any::type_name;
use std::ffi::c_void;
use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::parameters::sealed;
use super::{AcceptsAll, Signature};
use crate::backend::{Address, DeclaredLaunch, DeclaredMemory, FunctionHandle, LaunchShape};
use crate::memory::{Access, AsView, DevicePtr, Region, View};
use crate::order::{Effect, Usage};

/// The signature of a kernel whose parameters are known only at run time.
///
/// It takes a reference to a slice, array or `Vec` of [`Argument`]s. Their number and sizes are
/// checked at each launch.
///
/// ```
/// use polygpu::{Argument, Context, Dynamic, Launch};
///
/// let context = Context::gpu_or_host()?;
/// let stream = context.stream()?;
/// let module = context.compile(r#"extern "C" __global__ void set(int* to, int n) { *to = n; }"#)?;
/// let set = module.kernel::<Dynamic>("set")?;
///
/// let out = stream.zeros::<i32>(1)?;
/// let arguments = vec![Argument::writes(&out), Argument::value(7i32)];
/// // SAFETY: the kernel writes one `int`.
/// unsafe { stream.launch(&set, Launch::new(1, 1), &arguments)? };
/// assert_eq!(stream.download(&out)?, [7]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Debug)]
pub enum Dynamic {}

/// One argument of a [`Dynamic`] kernel.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    /// Holds the value, unless that is `borrowed`. After a buffer's address it has its size.
    inline: [u64; 2],
    borrowed: Option<&'a [u8]>,
    len: usize,
    access: Option<Access<'a>>,
    /// Names the value's type, for checked mode.
    type_name: fn() -> &'static str,
}

const INLINE_BYTES: usize = 16;

impl<'a> Argument<'a> {
    /// A copy of `value`. One of over 16 bytes does not compile: borrow it with [`bytes`](Self::bytes).
    #[inline]
    pub fn value<T: Pod>(value: T) -> Self {
        const { assert!(size_of::<T>() <= INLINE_BYTES, "pass a large value with `Argument::bytes`") };
        let mut inline = [0; 2];
        bytemuck::bytes_of_mut(&mut inline)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        Self {
            inline,
            borrowed: None,
            len: size_of::<T>(),
            access: None,
            type_name: type_name::<T>,
        }
    }

    /// A `bool`.
    #[inline]
    pub fn bool(value: bool) -> Self {
        Self::value(u8::from(value))
    }

    /// A null pointer, as in `bias.as_ref().map_or(Argument::null(), Argument::reads)`.
    #[inline]
    pub fn null() -> Self {
        Self::value(DevicePtr::<u8>::NULL)
    }

    /// A value of any size, as its bytes.
    #[inline]
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self {
            inline: [0; 2],
            borrowed: Some(bytes),
            len: bytes.len(),
            access: None,
            type_name: type_name::<[u8]>,
        }
    }

    #[inline]
    pub(super) fn borrowed<T: Pod>(value: &'a T) -> Self {
        Self { type_name: type_name::<T>, ..Self::bytes(bytemuck::bytes_of(value)) }
    }

    /// A pointer to memory that the kernel only reads.
    #[inline]
    pub fn reads<T: Pod>(memory: impl Into<View<'a, T>>) -> Self {
        Self::memory(memory.into().region(false))
    }

    /// A pointer to memory that the kernel writes, and may read. As with [`Aliased`](crate::Aliased),
    /// a shared borrow is enough.
    #[inline]
    pub fn writes<T: Pod>(memory: impl Into<View<'a, T>>) -> Self {
        Self::memory(memory.into().region(true))
    }

    /// Like [`writes`](Self::writes), for memory of which the kernel writes all and reads nothing, as a
    /// fill does. A buffer that held a result of [failed work](crate::interop::FailureReporter) is then
    /// good again.
    #[inline]
    pub fn overwrites<T: Pod>(memory: impl Into<View<'a, T>>) -> Self {
        let region = memory.into().target();
        Self { access: Some(region.access), ..Self::memory(region) }
    }

    /// A pointer to memory that is kept alive but not ordered, as with [`Unordered`](crate::Unordered).
    #[inline]
    pub fn unordered<T: Pod>(memory: impl Into<View<'a, T>>) -> Self {
        let region = memory.into().region(true);
        Self::memory(Region { access: Access { usage: Usage::Keep, ..region.access }, ..region })
    }

    #[inline]
    pub(crate) fn memory(region: Region<'a>) -> Self {
        let inline = [region.address, region.bytes as u64];
        let is_read = region.access.effect == Effect::None;
        let effect = if is_read { Effect::None } else { Effect::Updates };
        Self { inline, access: Some(Access { effect, ..region.access }), ..Self::null() }
    }

    /// A use of something that is no memory.
    #[inline]
    pub(crate) fn token(access: Access<'a>) -> Self {
        Self::memory(Region { access, address: 0, bytes: 0 })
    }

    /// What the kernel receives.
    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.borrowed.unwrap_or_else(|| &bytemuck::bytes_of(&self.inline)[..self.len])
    }

    pub(crate) fn access(&self) -> Option<Access<'a>> {
        self.access
    }

    /// The address and size of its memory, if that may be written.
    pub(crate) fn written_range(&self) -> Option<(Address, usize)> {
        let [address, bytes] = self.inline;
        (self.access?.usage != Usage::Read).then_some((address, bytes as usize))
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.len
    }

    /// Where its bytes are, for as long as it does not move.
    #[inline]
    pub(super) fn pointer(&self) -> *const c_void {
        self.borrowed.map_or(self.inline.as_ptr().cast(), <[u8]>::as_ptr).cast()
    }
}

impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(access) = self.access else { return write!(f, "bytes({:?})", self.as_bytes()) };
        let address: Address = bytemuck::pod_read_unaligned(self.as_bytes());
        let constructor = match access.usage {
            Usage::Keep => "unordered",
            _ if access.effect == Effect::None => "reads",
            _ if access.effect == Effect::Updates => "writes",
            _ => "overwrites",
        };
        write!(f, "{constructor}({address:#x})")
    }
}

impl<'a, B: AsView> From<&'a B> for View<'a, B::Element> {
    #[inline]
    fn from(memory: &'a B) -> Self {
        memory.as_view()
    }
}

/// A launch's arguments, with the buffers that the kernel reaches some other way: through a
/// [`DevicePtr`] in a struct or a table, a [`TensorMap`](crate::TensorMap), or a
/// module's variable. They are then ordered and kept alive like its pointer arguments.
///
/// ```
/// use polygpu::{Context, DevicePtr, In, Indirect, Launch};
///
/// let context = Context::gpu_or_host()?;
/// let stream = context.stream()?;
/// let module = context.compile("__global__ void copy(int* const* table) { *table[1] = *table[0]; }")?;
/// let copy = module.kernel::<(In<DevicePtr<i32>>,)>("copy")?;
///
/// let (from, to) = (stream.upload(&[7])?, stream.zeros::<i32>(1)?);
/// let table = stream.upload(&[from.device_ptr(), to.device_ptr()])?;
/// let arguments = Indirect::new((&table,)).reads(&from).writes(&to);
/// // SAFETY: the table has two pointers, to one `int` each.
/// unsafe { stream.launch(&copy, Launch::new(1, 1), arguments)? };
/// assert_eq!(context.stream()?.download(&to)?, [7]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Indirect<'a, A> {
    arguments: A,
    declared: SmallVec<[Argument<'a>; 4]>,
}

impl<'a, A> Indirect<'a, A> {
    /// `arguments` as a launch takes them, with nothing declared yet.
    #[inline]
    pub fn new(arguments: A) -> Self {
        Self { arguments, declared: SmallVec::new() }
    }

    /// Declares that the kernel reads `memory`.
    #[inline]
    pub fn reads<T: Pod>(mut self, memory: impl Into<View<'a, T>>) -> Self {
        self.declared.push(Argument::reads(memory));
        self
    }

    /// Declares that the kernel writes `memory`, and may read it.
    #[inline]
    pub fn writes<T: Pod>(mut self, memory: impl Into<View<'a, T>>) -> Self {
        self.declared.push(Argument::writes(memory));
        self
    }

    /// Declares that the kernel uses `memory` as [`Unordered`](crate::Unordered) describes.
    #[inline]
    pub fn unordered<T: Pod>(mut self, memory: impl Into<View<'a, T>>) -> Self {
        self.declared.push(Argument::unordered(memory));
        self
    }
}

/// All that a launch was given.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    pub(crate) arguments: &'a [Argument<'a>],
    /// To the bytes of each.
    pub(crate) pointers: &'a [*const c_void],
    declared: &'a [Argument<'a>],
}

impl<'a> Bound<'a> {
    #[inline]
    pub(super) fn new(arguments: &'a [Argument<'a>], pointers: &'a [*const c_void]) -> Self {
        Self { arguments, pointers, declared: &[] }
    }

    #[inline]
    pub(crate) fn accesses(&self) -> impl Iterator<Item = Access<'a>> + Clone + use<'a> {
        self.arguments.iter().chain(self.declared).filter_map(|argument| argument.access)
    }

    /// A launch with these arguments, as checked mode takes it.
    pub(crate) fn declare(
        &self,
        function: FunctionHandle,
        shape: &'a LaunchShape,
    ) -> DeclaredLaunch<'a> {
        let direct = self.arguments.iter().enumerate().map(|(index, it)| (Some(index), it));
        let all = direct.chain(self.declared.iter().map(|it| (None, it)));
        let memory = all.filter_map(|(argument, it)| {
            let (is_writable, [address, bytes]) = (it.access?.effect != Effect::None, it.inline);
            Some(DeclaredMemory { argument, address, bytes: bytes as usize, is_writable })
        });
        let types = self.arguments.iter().map(|argument| (argument.type_name)()).collect();
        DeclaredLaunch {
            function,
            shape,
            arguments: self.pointers,
            types,
            memory: memory.collect(),
        }
    }

    /// The values that it passes as they are, unless it declares memory that they may point to.
    pub(crate) fn undeclared_values(&self) -> impl Iterator<Item = &[u8]> {
        let values =
            self.arguments.iter().filter(|it| it.access.is_none() && self.declared.is_empty());
        values.map(Argument::as_bytes)
    }

    /// Whether the kernel is given memory that the host can change while it runs: some that is not
    /// ordered, or an address that is not declared. `is_memory` is asked about what looks like one.
    #[inline]
    pub(crate) fn escapes_ordering(&self, is_memory: impl Fn(u64) -> bool) -> bool {
        // Sizes and counts lie below this range, and floats above it.
        const ADDRESSES: Range<u64> = 1 << 32..1 << 48;
        let has_address = |bytes: &[u8]| {
            let mut words = bytes.chunks_exact(size_of::<u64>()).map(bytemuck::pod_read_unaligned);
            words.any(|word: u64| ADDRESSES.contains(&word) && is_memory(word))
        };
        let escapes = |argument: &Argument<'_>| match argument.access {
            Some(access) => access.usage == Usage::Keep,
            None => self.declared.is_empty() && has_address(argument.as_bytes()),
        };
        self.arguments.iter().any(escapes) || self.declared.iter().any(escapes)
    }

    /// [`accesses`](Self::accesses) from a simpler iterator, unless something is declared.
    #[inline]
    pub(crate) fn direct_accesses(
        &self,
    ) -> Option<impl Iterator<Item = Access<'a>> + Clone + use<'a>> {
        self.declared
            .is_empty()
            .then(|| self.arguments.iter().filter_map(|argument| argument.access))
    }
}

impl Signature for Dynamic {}

impl sealed::Signature for Dynamic {
    const SIZES: Option<&'static [usize]> = None;

    fn names() -> Vec<String> {
        Vec::new()
    }
}

impl<'a, L: AsRef<[Argument<'a>]> + ?Sized> AcceptsAll<&L> for Dynamic {}

impl<'a, L: AsRef<[Argument<'a>]> + ?Sized> sealed::AcceptsAll<&L> for Dynamic {
    #[inline]
    fn bind<R>(list: &mut &L, then: impl FnOnce(Bound<'_>) -> R) -> R {
        let arguments = list.as_ref();
        let (mut few, many) = ([std::ptr::null(); 16], arguments.iter().map(Argument::pointer));
        let spilled: Vec<_>;
        let pointers = match few.get_mut(..arguments.len()) {
            Some(slots) => {
                slots.iter_mut().zip(many).for_each(|(slot, pointer)| *slot = pointer);
                &*slots
            }
            None => {
                spilled = many.collect();
                &spilled
            }
        };
        then(Bound::new(arguments, pointers))
    }
}

impl<A, P: AcceptsAll<A>> AcceptsAll<Indirect<'_, A>> for P {}

impl<A, P: AcceptsAll<A>> sealed::AcceptsAll<Indirect<'_, A>> for P {
    #[inline]
    fn bind<R>(indirect: &mut Indirect<'_, A>, then: impl FnOnce(Bound<'_>) -> R) -> R {
        let Indirect { arguments, declared } = indirect;
        <P as sealed::AcceptsAll<A>>::bind(arguments, |inner| match inner.declared {
            [] => then(Bound { declared, ..inner }),
            more => then(Bound { declared: &[declared, more].concat(), ..inner }),
        })
    }
}
