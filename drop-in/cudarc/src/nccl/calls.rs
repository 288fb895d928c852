//! Calls that own their memory, so that a thread can gather them into a group.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use polygpu::interop::BufferTail;
use polygpu::{AsView, AsViewMut, Buffer, Error, Stream, View, ViewMut};
use polygpu_collective::{Communicator, Element, Group, Operation, Reduction};

use super::Result;
use super::result::NcclStatus;
use crate::driver::safe::buffer_at;
use crate::driver::{CudaStream, DevicePtr, DevicePtrMut};

/// An integer or a float that collectives take.
pub trait NcclType: Element {}

impl<T: Element> NcclType for T {}

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

impl ReduceOp {
    pub(super) fn translate(self) -> Reduction {
        match self {
            Self::Sum => Reduction::Sum,
            Self::Prod => Reduction::Product,
            Self::Max => Reduction::Max,
            Self::Min => Reduction::Min,
            Self::Avg => Reduction::Average,
        }
    }
}

/// Elements that stay alive without a borrow.
pub(super) enum Held<T> {
    Lent(BufferTail, usize, PhantomData<T>),
    Own(Buffer<T>),
}

impl<T: Element> Held<T> {
    fn at(address: u64, len: usize, stream: &CudaStream) -> polygpu::Result<Self> {
        if len == 0 {
            return Self::scratch(0, stream);
        }
        let (tail, bytes) = (buffer_at(address)?, len * size_of::<T>());
        tail.as_view().slice(..bytes)?.cast::<T>()?;
        Ok(Self::Lent(tail, bytes, PhantomData))
    }

    pub fn input(slice: &impl DevicePtr<T>, stream: &CudaStream) -> polygpu::Result<Self> {
        Self::at(slice.device_ptr(stream).0, slice.len(), stream)
    }

    pub fn output(slice: &mut impl DevicePtrMut<T>, stream: &CudaStream) -> polygpu::Result<Self> {
        let len = slice.len();
        Self::at(slice.device_ptr_mut(stream).0, len, stream)
    }

    pub fn scratch(len: usize, stream: &CudaStream) -> polygpu::Result<Self> {
        stream.queue().alloc(len).map(Self::Own)
    }
}

impl<T: Element> AsView for Held<T> {
    type Element = T;

    fn as_view(&self) -> View<'_, T> {
        match self {
            Self::Lent(tail, bytes, _) => {
                tail.as_view().slice(..*bytes).and_then(|it| it.cast()).expect("that was checked")
            }
            Self::Own(buffer) => buffer.as_view(),
        }
    }
}

impl<T: Element> AsViewMut for Held<T> {
    fn as_view_mut(&mut self) -> ViewMut<'_, T> {
        // SAFETY: only outputs are written, and polygpu orders that with their other uses.
        unsafe { self.as_view().assume_mut() }
    }
}

pub(super) enum Kind<T> {
    Send(Held<T>, usize),
    Receive(Held<T>, usize),
    Broadcast(Held<T>, usize),
    AllGather(Held<T>, Held<T>),
    AllReduce(Held<T>, Held<T>, Reduction),
    AllReduceInPlace(Held<T>, Reduction),
    ReduceScatter(Held<T>, Held<T>, Reduction),
}

/// A [`Kind`] of any element.
pub(super) trait AnyKind {
    fn operation(&mut self) -> Operation<'_>;
}

impl<T: Element> AnyKind for Kind<T> {
    fn operation(&mut self) -> Operation<'_> {
        match self {
            Self::Send(values, peer) => Operation::send(values, *peer),
            Self::Receive(values, peer) => Operation::receive(values, *peer),
            Self::Broadcast(values, root) => Operation::broadcast(values, *root),
            Self::AllGather(input, output) => Operation::all_gather(input, output),
            Self::AllReduce(input, output, how) => Operation::all_reduce(input, output, *how),
            Self::AllReduceInPlace(values, how) => Operation::all_reduce_in_place(values, *how),
            Self::ReduceScatter(input, output, how) => {
                Operation::reduce_scatter(input, output, *how)
            }
        }
    }
}

pub(super) struct Call {
    pub communicator: Arc<Communicator>,
    pub stream: Stream,
    pub kind: Box<dyn AnyKind>,
}

thread_local! {
    /// How many groups are open, and their calls.
    static GROUP: RefCell<(usize, Vec<Call>)> = RefCell::default();
}

impl Call {
    /// Queues it, or keeps it for the end of the open group.
    pub fn submit(self) -> Result {
        group_start()?;
        GROUP.with_borrow_mut(|group| group.1.push(self));
        group_end()
    }
}

/// Has this thread's calls wait for [`group_end`], and then run together. Groups nest.
pub fn group_start() -> Result {
    GROUP.with_borrow_mut(|group| group.0 += 1);
    Ok(NcclStatus::Success)
}

/// Ends a group. The outermost one queues all calls.
pub fn group_end() -> Result {
    let calls = GROUP.with_borrow_mut(|(depth, calls)| {
        *depth = depth.checked_sub(1)?;
        Some(if *depth == 0 { std::mem::take(calls) } else { Vec::new() })
    });
    let mut calls = calls.ok_or_else(|| Error::invalid("no group has been started"))?;
    let group = calls.iter_mut().fold(Group::new(), |group, it| {
        group.add(&it.communicator, &it.stream, it.kind.operation())
    });
    group.enqueue()?;
    Ok(NcclStatus::Success)
}
