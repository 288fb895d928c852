//! The types that tie a launch's arguments to a kernel's parameters.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::argument::{Argument, Bound};
use crate::backend::Address;
use crate::memory::{AsView, AsViewMut, View, ViewMut};

/// A `const T*` parameter. It takes `&buffer` or a [`View`].
#[derive(Debug)]
pub struct In<T>(PhantomData<fn() -> T>);

/// A `T*` parameter that the kernel writes. It takes `&mut buffer` or a [`ViewMut`].
#[derive(Debug)]
pub struct InOut<T>(PhantomData<fn() -> T>);

/// A `T*` parameter that the kernel writes, through a shared borrow: `&buffer` or a [`View`].
///
/// It is ordered as a write, like [`InOut`]. Use it where `&mut` does not borrow-check, as in an
/// in-place `(&y, &y)` or in `(&y, y.len())`.
#[derive(Debug)]
pub struct Aliased<T>(PhantomData<fn() -> T>);

/// A `T*` parameter whose memory is kept alive for the kernel, but not ordered. It takes `&buffer`
/// or a [`View`].
///
/// It is for flags through which kernels on different streams meet while they run. As [`Aliased`],
/// the second kernel would start only after the first, which is waiting for it.
///
/// The kernel may read and write the memory, and all order is the caller's to make. The launch waits
/// for no other stream's use of the memory, and no other stream's use waits for it. So wait for the
/// stream that allocated and cleared the flags before the launches, and for the kernels before
/// reading or clearing the flags elsewhere. Freeing the memory and putting it to sleep do wait for
/// the kernel.
#[derive(Debug)]
pub struct Unordered<T>(PhantomData<fn() -> T>);

/// A pointer parameter that may be null, such as `Optional<In<f32>>`.
///
/// It takes an `Option` of what `P` takes, and the kernel gets null for `None`. A bare `None` has no
/// type to infer, so write [`Null`] for that.
///
/// ```
/// use polygpu::{Bool, Buffer, Context, In, InOut, Launch, Null, Optional};
///
/// let context = Context::gpu_or_host()?;
/// let stream = context.stream()?;
/// let module = context.compile(
///     "__global__ void add(int* y, const int* bias, bool twice) { *y += (bias ? *bias : 1) << twice; }",
/// )?;
/// let add = module.kernel::<(InOut<i32>, Optional<In<i32>>, Bool)>("add")?;
///
/// let mut y = stream.zeros(1)?;
/// let bias: Option<Buffer<i32>> = Some(stream.upload(&[10])?);
/// // SAFETY: each buffer has one `int`, and the kernel looks for null.
/// unsafe {
///     stream.launch(&add, Launch::new(1, 1), (&mut y, bias.as_ref(), true))?;
///     stream.launch(&add, Launch::new(1, 1), (&mut y, Null, false))?;
/// }
/// assert_eq!(stream.download(&y)?, [21]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Debug)]
pub struct Optional<P>(PhantomData<fn() -> P>);

/// The argument for an [`Optional`] parameter that is always absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Null;

/// A `bool` parameter. It takes a `bool`, which is no [`Pod`] and so cannot stand for itself.
#[derive(Debug)]
pub enum Bool {}

/// One parameter of a kernel: a [`Pod`] passed by value, a [`Bool`], or a pointer, which is
/// [`In`], [`InOut`], [`Aliased`], [`Unordered`] or an [`Optional`] one of those.
pub trait Parameter: sealed::Parameter {}

/// A parameter that takes an argument of type `A`. Scalars never convert.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` parameter does not take a `{A}`",
    note = "a scalar takes exactly its own type, `In<T>`, `Aliased<T>` and `Unordered<T>` take `&buffer`, `InOut<T>` takes `&mut buffer`, and `Optional<P>` takes an `Option` or `Null`"
)]
pub trait Accepts<A>: Parameter + sealed::Accepts<A> {}

/// A tuple of up to 24 [`Parameter`]s, or [`Dynamic`](crate::Dynamic).
pub trait Signature: sealed::Signature {}

/// A [`Signature`] whose parameters each [accept](Accepts) their part of the tuple `A`.
#[diagnostic::on_unimplemented(
    message = "a kernel with the parameters `{Self}` does not take the arguments `{A}`"
)]
pub trait AcceptsAll<A>: Signature + sealed::AcceptsAll<A> {}

pub(crate) mod sealed {
    use super::{Argument, Bound};

    pub trait Parameter {
        const SIZE: usize;
        fn name() -> String;
    }

    pub trait Pointer: super::Parameter {}

    pub trait Accepts<A> {
        fn bind(argument: &mut A) -> Argument<'_>;
    }

    pub trait Signature {
        /// `None` if they are checked at each launch instead.
        const SIZES: Option<&'static [usize]>;
        fn names() -> Vec<String>;
    }

    pub trait AcceptsAll<A> {
        fn bind<R>(arguments: &mut A, then: impl FnOnce(Bound<'_>) -> R) -> R;
    }
}

impl<T: Pod> Parameter for T {}

impl<T: Pod> sealed::Parameter for T {
    const SIZE: usize = size_of::<T>();

    fn name() -> String {
        std::any::type_name::<T>().into()
    }
}

macro_rules! pointer_parameters {
    ($($marker:ident),*) => {$(
        impl<T: Pod> Parameter for $marker<T> {}

        impl<T: Pod> sealed::Pointer for $marker<T> {}

        impl<T: Pod> sealed::Parameter for $marker<T> {
            const SIZE: usize = size_of::<Address>();

            fn name() -> String {
                format!("{}<{}>", stringify!($marker), std::any::type_name::<T>())
            }
        }
    )*};
}

pointer_parameters!(In, InOut, Aliased, Unordered);

macro_rules! accepts {
    ($([$($generics:tt)*] $parameter:ty, $argument:ty, |$name:ident| $bound:expr;)*) => {$(
        impl<T: Pod, $($generics)*> Accepts<$argument> for $parameter {}

        impl<T: Pod, $($generics)*> sealed::Accepts<$argument> for $parameter {
            #[inline]
            fn bind<'s>($name: &'s mut $argument) -> Argument<'s> {
                $bound
            }
        }
    )*};
}

accepts! {
    [] T, T, |value| Argument::borrowed(value);
    [B: AsView<Element = T>] In<T>, &B, |memory| Argument::memory(memory.as_view().region(false));
    [] In<T>, View<'_, T>, |view| Argument::memory(view.region(false));
    [B: AsViewMut<Element = T>] InOut<T>, &mut B, |memory| Argument::memory(memory.as_view_mut().region());
    [] InOut<T>, ViewMut<'_, T>, |view| Argument::memory(view.region());
    [B: AsView<Element = T>] Aliased<T>, &B, |memory| Argument::memory(memory.as_view().target());
    [] Aliased<T>, View<'_, T>, |view| Argument::memory(view.target());
    [B: AsView<Element = T>] Unordered<T>, &B, |memory| Argument::unordered(memory.as_view());
    [] Unordered<T>, View<'_, T>, |view| Argument::unordered(*view);
}

impl<P: sealed::Pointer> Parameter for Optional<P> {}

impl<P: sealed::Pointer> sealed::Parameter for Optional<P> {
    const SIZE: usize = P::SIZE;

    fn name() -> String {
        format!("Optional<{}>", P::name())
    }
}

impl<A, P: sealed::Pointer + Accepts<A>> Accepts<Option<A>> for Optional<P> {}

impl<A, P: sealed::Pointer + Accepts<A>> sealed::Accepts<Option<A>> for Optional<P> {
    #[inline]
    fn bind(argument: &mut Option<A>) -> Argument<'_> {
        argument.as_mut().map_or(Argument::null(), P::bind)
    }
}

impl<P: sealed::Pointer> Accepts<Null> for Optional<P> {}

impl<P: sealed::Pointer> sealed::Accepts<Null> for Optional<P> {
    #[inline]
    fn bind(_: &mut Null) -> Argument<'_> {
        Argument::null()
    }
}

impl Parameter for Bool {}

impl sealed::Parameter for Bool {
    const SIZE: usize = size_of::<bool>();

    fn name() -> String {
        "Bool".into()
    }
}

impl Accepts<bool> for Bool {}

impl sealed::Accepts<bool> for Bool {
    #[inline]
    fn bind(value: &mut bool) -> Argument<'_> {
        Argument::bool(*value)
    }
}

macro_rules! tuple {
    ($($P:ident $A:ident)*) => {
        impl<$($P: Parameter),*> Signature for ($($P,)*) {}

        impl<$($P: Parameter),*> sealed::Signature for ($($P,)*) {
            const SIZES: Option<&'static [usize]> = Some(&[$($P::SIZE),*]);

            fn names() -> Vec<String> {
                vec![$($P::name()),*]
            }
        }

        impl<$($A, $P: Accepts<$A>),*> AcceptsAll<($($A,)*)> for ($($P,)*) {}

        impl<$($A, $P: Accepts<$A>),*> sealed::AcceptsAll<($($A,)*)> for ($($P,)*) {
            #[inline]
            #[allow(non_snake_case)]
            fn bind<R>(($($A,)*): &mut ($($A,)*), then: impl FnOnce(Bound<'_>) -> R) -> R {
                let bound = [$($P::bind($A)),*];
                then(Bound::new(&bound, &bound.each_ref().map(Argument::pointer)))
            }
        }
    };
}

macro_rules! tuples {
    () => { tuple!(); };
    ($P:ident $A:ident $($rest:ident)*) => {
        tuple!($P $A $($rest)*);
        tuples!($($rest)*);
    };
}

tuples!(
    P24 A24 P23 A23 P22 A22 P21 A21 P20 A20 P19 A19 P18 A18 P17 A17 P16 A16 P15 A15 P14 A14 P13 A13
    P12 A12 P11 A11 P10 A10 P9 A9 P8 A8 P7 A7 P6 A6 P5 A5 P4 A4 P3 A3 P2 A2 P1 A1
);
