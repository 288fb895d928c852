//! One rank of a communicator.

use std::ffi::c_char;
use std::sync::Arc;

use polygpu::{AsView, Error, Runtime};
use polygpu_collective::{Communicator, Options};

use super::calls::{Call, Held, Kind};
use super::{NcclType, ReduceOp, Result};
use crate::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut};

/// The name under which ranks find each other.
#[derive(Clone, Copy, Debug)]
pub struct Id([c_char; 128]);

impl Id {
    /// A new one.
    pub fn new() -> Result<Self> {
        let bytes = polygpu_collective::Id::new(&Runtime::gpu()?)?.to_bytes();
        Ok(Self(std::array::from_fn(|index| bytes[index] as c_char)))
    }

    /// One that another process made.
    pub fn uninit(bytes: [c_char; 128]) -> Self {
        Self(bytes)
    }

    /// The bytes to send to the others.
    pub fn internal(&self) -> &[c_char; 128] {
        &self.0
    }
}

/// One rank, with the stream that its calls go to.
#[derive(Debug)]
pub struct Comm {
    communicator: Arc<Communicator>,
    stream: Arc<CudaStream>,
}

impl Comm {
    /// A rank for each stream's device, all in this process.
    pub fn from_devices(streams: Vec<Arc<CudaStream>>) -> Result<Vec<Self>> {
        let contexts = Vec::from_iter(streams.iter().map(|it| it.context().inner.clone()));
        let ranks =
            Communicator::for_contexts(&contexts, &Options::new())?.into_iter().map(Arc::new);
        Ok(ranks.zip(streams).map(|(communicator, stream)| Self { communicator, stream }).collect())
    }

    /// Joins as one of `size` ranks, and waits for the others.
    pub fn from_rank(stream: Arc<CudaStream>, rank: usize, size: usize, id: Id) -> Result<Self> {
        let id = polygpu_collective::Id::from_bytes(&id.0.map(|it| it.to_ne_bytes()[0]))?;
        let communicator =
            Communicator::join(&stream.context().inner, &id, rank, size, &Options::new())?;
        Ok(Self { communicator: Arc::new(communicator), stream })
    }

    /// The stream that its calls go to.
    pub fn stream(&self) -> Arc<CudaStream> {
        self.stream.clone()
    }

    /// The context of that.
    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// The number of its device.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal()
    }

    /// Its number among the ranks.
    pub fn rank(&self) -> usize {
        self.communicator.rank()
    }

    /// How many ranks there are.
    pub fn world_size(&self) -> usize {
        self.communicator.size()
    }

    fn call<T: NcclType>(&self, kind: Kind<T>) -> Result {
        Call {
            communicator: self.communicator.clone(),
            stream: self.stream.queue().into_owned(),
            kind: Box::new(kind),
        }
        .submit()
    }

    fn checked(&self, rank: i32) -> polygpu::Result<usize> {
        let found = usize::try_from(rank).ok().filter(|&it| it < self.world_size());
        found.ok_or_else(|| {
            Error::invalid(format!("there is no rank {rank} among {}", self.world_size()))
        })
    }

    /// Sends `values` to `peer`.
    pub fn send<S: DevicePtr<T>, T: NcclType>(&self, values: &S, peer: i32) -> Result<()> {
        self.call(Kind::Send(Held::input(values, &self.stream)?, self.checked(peer)?)).map(drop)
    }

    /// Receives `values` from `peer`.
    pub fn recv<R: DevicePtrMut<T>, T: NcclType>(&self, values: &mut R, peer: i32) -> Result {
        self.call(Kind::Receive(Held::output(values, &self.stream)?, self.checked(peer)?))
    }

    /// Gives every rank the `input` of `root`. Only that one needs an input.
    pub fn broadcast<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        input: Option<&S>,
        output: &mut R,
        root: i32,
    ) -> Result {
        let (mut output, root) = (Held::output(output, &self.stream)?, self.checked(root)?);
        if root == self.rank() {
            let input =
                input.ok_or_else(|| Error::invalid("the root of a broadcast needs an input"))?;
            self.stream.queue().copy(&Held::input(input, &self.stream)?, &mut output)?;
        }
        self.call(Kind::Broadcast(output, root))
    }

    /// Gives every rank the `values` of `root`.
    pub fn broadcast_in_place<R: DevicePtrMut<T>, T: NcclType>(
        &self,
        values: &mut R,
        root: i32,
    ) -> Result {
        self.call(Kind::Broadcast(Held::output(values, &self.stream)?, self.checked(root)?))
    }

    /// Gives every rank all inputs, in the order of the ranks.
    pub fn all_gather<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        input: &S,
        output: &mut R,
    ) -> Result {
        self.call(Kind::AllGather(
            Held::input(input, &self.stream)?,
            Held::output(output, &self.stream)?,
        ))
    }

    /// Gives every rank the combination of all inputs.
    pub fn all_reduce<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        input: &S,
        output: &mut R,
        how: &ReduceOp,
    ) -> Result {
        self.call(Kind::AllReduce(
            Held::input(input, &self.stream)?,
            Held::output(output, &self.stream)?,
            how.translate(),
        ))
    }

    /// The same, over the inputs.
    pub fn all_reduce_in_place<R: DevicePtrMut<T>, T: NcclType>(
        &self,
        values: &mut R,
        how: &ReduceOp,
    ) -> Result {
        self.call(Kind::AllReduceInPlace(Held::output(values, &self.stream)?, how.translate()))
    }

    /// Gives `root` the combination of all inputs. It costs as much as [`all_reduce`](Self::all_reduce).
    pub fn reduce<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        input: &S,
        output: Option<&mut R>,
        how: &ReduceOp,
        root: i32,
    ) -> Result {
        let input = Held::input(input, &self.stream)?;
        if self.checked(root)? != self.rank() {
            return self.contribute(input, how);
        }
        let output =
            output.ok_or_else(|| Error::invalid("the root of a reduction needs an output"))?;
        self.call(Kind::AllReduce(input, Held::output(output, &self.stream)?, how.translate()))
    }

    /// The same, over the input of `root`.
    pub fn reduce_in_place<R: DevicePtrMut<T>, T: NcclType>(
        &self,
        values: &mut R,
        how: &ReduceOp,
        root: i32,
    ) -> Result {
        match self.checked(root)? == self.rank() {
            true => self.all_reduce_in_place(values, how),
            false => self.contribute(Held::output(values, &self.stream)?, how),
        }
    }

    /// Takes part in a reduction, and discards the result.
    fn contribute<T: NcclType>(&self, input: Held<T>, how: &ReduceOp) -> Result {
        let scratch = Held::scratch(input.as_view().len(), &self.stream)?;
        self.call(Kind::AllReduce(input, scratch, how.translate()))
    }

    /// Gives each rank its share of the combination of all inputs.
    pub fn reduce_scatter<S: DevicePtr<T>, R: DevicePtrMut<T>, T: NcclType>(
        &self,
        input: &S,
        output: &mut R,
        how: &ReduceOp,
    ) -> Result {
        self.call(Kind::ReduceScatter(
            Held::input(input, &self.stream)?,
            Held::output(output, &self.stream)?,
            how.translate(),
        ))
    }
}
