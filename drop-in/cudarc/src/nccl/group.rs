//! A group that borrows its slices.

use std::marker::PhantomData;

use super::{Comm, NcclType, ReduceOp, Result, group_end, group_start};
use crate::driver::{CudaView, CudaViewMut, DriverError};

/// Calls that are queued together when it is dropped. Each is that of [`Comm`] with the same name.
#[derive(Debug)]
pub struct Group<'g> {
    comm: &'g Comm,
    /// The calls are kept by the thread that began it.
    thread: PhantomData<*const ()>,
}

impl Comm {
    /// Begins a group. If that cannot be queued, the next wait says so.
    pub fn group(&self) -> Group<'_> {
        group_start().expect("that only counts");
        Group { comm: self, thread: PhantomData }
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        let ended = group_end()
            .map_err(|error| DriverError::from(polygpu::Error::invalid(error.to_string())));
        self.comm.context().record_err(ended);
    }
}

#[allow(missing_docs)]
impl<'g> Group<'g> {
    pub fn comm(&self) -> &'g Comm {
        self.comm
    }

    pub fn send<T: NcclType>(&mut self, values: CudaView<'g, T>, peer: i32) -> Result<()> {
        self.comm.send(&values, peer)
    }

    pub fn recv<T: NcclType>(&mut self, mut values: CudaViewMut<'g, T>, peer: i32) -> Result {
        self.comm.recv(&mut values, peer)
    }

    pub fn broadcast<T: NcclType>(
        &mut self,
        input: Option<CudaView<'g, T>>,
        mut output: CudaViewMut<'g, T>,
        root: i32,
    ) -> Result {
        self.comm.broadcast(input.as_ref(), &mut output, root)
    }

    pub fn broadcast_in_place<T: NcclType>(
        &mut self,
        mut values: CudaViewMut<'g, T>,
        root: i32,
    ) -> Result {
        self.comm.broadcast_in_place(&mut values, root)
    }

    pub fn all_gather<T: NcclType>(
        &mut self,
        input: CudaView<'g, T>,
        mut output: CudaViewMut<'g, T>,
    ) -> Result {
        self.comm.all_gather(&input, &mut output)
    }

    pub fn all_reduce<T: NcclType>(
        &mut self,
        input: CudaView<'g, T>,
        mut output: CudaViewMut<'g, T>,
        how: &ReduceOp,
    ) -> Result {
        self.comm.all_reduce(&input, &mut output, how)
    }

    pub fn all_reduce_in_place<T: NcclType>(
        &mut self,
        mut values: CudaViewMut<'g, T>,
        how: &ReduceOp,
    ) -> Result {
        self.comm.all_reduce_in_place(&mut values, how)
    }

    pub fn reduce<T: NcclType>(
        &mut self,
        input: CudaView<'g, T>,
        mut output: Option<CudaViewMut<'g, T>>,
        how: &ReduceOp,
        root: i32,
    ) -> Result {
        self.comm.reduce(&input, output.as_mut(), how, root)
    }

    pub fn reduce_in_place<T: NcclType>(
        &mut self,
        mut values: CudaViewMut<'g, T>,
        how: &ReduceOp,
        root: i32,
    ) -> Result {
        self.comm.reduce_in_place(&mut values, how, root)
    }

    pub fn reduce_scatter<T: NcclType>(
        &mut self,
        input: CudaView<'g, T>,
        mut output: CudaViewMut<'g, T>,
        how: &ReduceOp,
    ) -> Result {
        self.comm.reduce_scatter(&input, &mut output, how)
    }
}
