//! Owned parts of a buffer, and an owned cast.

use bytemuck::Pod;

use super::{AsView, Buffer, HostBuffer};
use crate::{Error, Rejected, Result};

impl<T: Pod> Buffer<T> {
    fn part(&self, start: usize, len: usize) -> Self {
        Self::new(self.allocation.part(start * size_of::<T>(), len * size_of::<T>()), len)
    }

    /// Splits it into consecutive parts of these lengths, which must add up to its own.
    ///
    /// Each part is a buffer like any other, and is ordered apart from the rest: work on two parts
    /// can overlap. Work that is queued on the whole still comes first. The memory is reused when
    /// the last part has gone. A part is aligned only as far as its offset makes it.
    ///
    /// ```
    /// let context = polygpu::Context::gpu_or_host()?;
    /// let (first, second) = (context.stream()?, context.stream()?);
    /// let arena = first.alloc::<u8>(1024)?;
    /// let [weights, counts] = arena.into_parts([768, 256])?.try_into().unwrap();
    /// let (mut weights, mut counts) = (weights.cast::<f32>()?, counts.cast::<u32>()?);
    /// first.fill(&mut weights, 0.5)?;
    /// second.fill(&mut counts, 7)?; // does not wait for the first fill
    /// assert_eq!(first.download(&counts)?, [7; 64]);
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn into_parts(
        self,
        lengths: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<Self>, Rejected<Self>> {
        let (mut parts, mut start, len) = (Vec::new(), 0, self.len());
        for part_len in lengths {
            if part_len > len - start {
                let message = format!("the parts have more than the buffer's {len} elements");
                return Err(Rejected::new(Error::invalid(message), self));
            }
            parts.push(self.part(start, part_len));
            start += part_len;
        }
        if start < len {
            let message = format!("the parts have {start} of the buffer's {len} elements");
            return Err(Rejected::new(Error::invalid(message), self));
        }
        Ok(parts)
    }

    /// Splits it into [parts](Self::into_parts) of `len` elements, such as the pages of a KV cache.
    /// The last is shorter if `len` does not divide its length.
    pub fn into_chunks(self, len: usize) -> Result<Vec<Self>, Rejected<Self>> {
        if len == 0 {
            return Err(Rejected::new(Error::invalid("a chunk cannot be empty"), self));
        }
        let all = self.len();
        self.into_parts((0..all).step_by(len).map(|start| len.min(all - start)))
    }

    /// Splits it into the [parts](Self::into_parts) before `index` and from it on.
    pub fn split_at(self, index: usize) -> Result<(Self, Self), Rejected<Self>> {
        match self.slice(index..).map(|rest| rest.len()) {
            Ok(rest) => Ok((self.part(0, index), self.part(index, rest))),
            Err(error) => Err(Rejected::new(error, self)),
        }
    }

    /// Joins it with `next`, a part of the same buffer that starts where this one ends.
    pub fn join(self, next: Self) -> Result<Self, Rejected<(Self, Self)>> {
        match self.len().checked_add(next.len()) {
            Some(len) if self.allocation.adjoins(&next.allocation) => Ok(self.part(0, len)),
            _ => {
                let error = Error::invalid("the two are not adjoining parts of one buffer");
                Err(Rejected::new(error, (self, next)))
            }
        }
    }

    /// The same bytes as elements of `U`. Their number and address must suit `U`.
    pub fn cast<U: Pod>(self) -> Result<Buffer<U>, Rejected<Self>> {
        match self.as_view().cast::<U>().map(|view| view.len()) {
            Ok(len) => Ok(Buffer::new(self.allocation, len)),
            Err(error) => Err(Rejected::new(error, self)),
        }
    }
}

impl<T: Pod> HostBuffer<T> {
    /// As [`Buffer::into_parts`]. Each part has guards of its own, so the host can fill one while
    /// the device reads another.
    pub fn into_parts(
        self,
        lengths: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<Self>, Rejected<Self>> {
        let parts = self.0.into_parts(lengths).map_err(|it| it.map(Self))?;
        Ok(parts.into_iter().map(Self).collect())
    }

    /// As [`Buffer::into_chunks`].
    pub fn into_chunks(self, len: usize) -> Result<Vec<Self>, Rejected<Self>> {
        let parts = self.0.into_chunks(len).map_err(|it| it.map(Self))?;
        Ok(parts.into_iter().map(Self).collect())
    }

    /// As [`Buffer::split_at`].
    pub fn split_at(self, index: usize) -> Result<(Self, Self), Rejected<Self>> {
        let (before, after) = self.0.split_at(index).map_err(|it| it.map(Self))?;
        Ok((Self(before), Self(after)))
    }

    /// As [`Buffer::join`].
    pub fn join(self, next: Self) -> Result<Self, Rejected<(Self, Self)>> {
        self.0.join(next.0).map(Self).map_err(|it| it.map(|(a, b)| (Self(a), Self(b))))
    }

    /// As [`Buffer::cast`].
    pub fn cast<U: Pod>(self) -> Result<HostBuffer<U>, Rejected<Self>> {
        // Registered memory may have another address on the host than on the device.
        let host = self.0.allocation.host_address(self.0.allocation.address);
        if !host.is_multiple_of(align_of::<U>() as u64) {
            let message = format!("{host:#x} is not aligned for `{}`", std::any::type_name::<U>());
            return Err(Rejected::new(Error::invalid(message), self));
        }
        self.0.cast().map(HostBuffer).map_err(|it| it.map(Self))
    }
}
