//! Copies between contexts.

use bytemuck::Pod;

use super::copy::{copy_on_host, lease_both};
use super::{Copy2d, same_length};
use crate::backend::{Place, pointer};
use crate::memory::{AsView, AsViewMut, Region};
use crate::order::{Deadline, Purpose};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::{Error, Result};

/// How much passes through the host at a time.
const RELAY_BYTES: usize = 64 << 20;

impl Stream {
    /// Copies `source` over `target`, which has the same length and may be of any other context.
    /// This stream must belong to the context of one of them.
    ///
    /// Between device buffers of one [`Runtime`](crate::Runtime) the copy is queued, and needs no
    /// peer access. Otherwise, as between vendors or with a module's variable on AMD, it passes through
    /// the host and the call waits.
    ///
    /// A [capture](crate::graph::Capture) takes a copy within one runtime, unless both sides are pinned.
    /// Between devices that cannot access each other it refuses virtual memory, which large buffers are
    /// made of: use [`alloc_uncached`](Context::alloc_uncached) there.
    pub fn copy_across<T: Pod>(
        &self,
        source: &impl AsView<Element = T>,
        target: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        let (source, target) = (source.as_view(), target.as_view_mut());
        same_length(source.len(), target.len())?;
        let (source, target) = (source.region(false), target.region());
        let (from, to) = (&source.access.allocation.context, &target.access.allocation.context);
        if from != self.context() {
            self.context().expect_own(to, "the target, like the source,")?;
        }
        from.native().check().and(to.native().check())?;
        if self.recorder().is_none() {
            source.access.admit_outside_graphs().and(target.access.admit_outside_graphs())?;
        }
        match (source.place(), target.place()) {
            _ if from == to => self.copy_bytes(source, target),
            _ if source.bytes == 0 => Ok(()),
            (Place::Pinned(_), Place::Pinned(_)) if self.recorder().is_some() => {
                self.timeline().map(drop)
            }
            (from_place, to_place)
                if self.recorder().is_some()
                    && from.device().runtime() == to.device().runtime() =>
            {
                // The drivers' peer copies cannot be captured, but a plain copy may span contexts.
                open_to(source, to).and(open_to(target, from))?;
                // SAFETY: the regions are equally long and tracked, and keep their contexts alive.
                self.recorder().expect("it has one").submit(
                    &[source.access, target.access],
                    &|driver, stream| unsafe {
                        driver.copy(stream, to_place, from_place, source.bytes)
                    },
                )
            }
            (Place::Device(_), Place::Device(_)) if has_peer_copy(source, target)? => {
                let (from, to) = (
                    (from.native().handle(), source.address),
                    (to.native().handle(), target.address),
                );
                // SAFETY: the regions are equally long and tracked, and keep their contexts alive.
                self.submit_slow_copy(source, target, |driver, stream| unsafe {
                    driver.copy_peer(stream, to, from, source.bytes)
                })
            }
            _ => {
                self.timeline()?;
                let stream_of = |context: &Context| {
                    if context == self.context() { Ok(self.clone()) } else { context.stream() }
                };
                relay(&stream_of(from)?, source, &stream_of(to)?, target)
            }
        }
    }
}

/// Whether a driver can copy between these two regions of device memory by itself.
fn has_peer_copy(source: Region<'_>, target: Region<'_>) -> Result<bool> {
    let [from, to] = [source, target].map(|region| region.access.allocation);
    let reaches_variables = || from.context.native().call(|it| Ok(it.peers_reach_variables()));
    Ok(from.context.device().runtime() == to.context.device().runtime()
        && (!from.is_variable && !to.is_variable || reaches_variables()?))
}

/// Lets the device of `peer` at `region`, if that is virtual memory. Only the drivers' peer copies
/// reach such memory without that.
fn open_to(region: Region<'_>, peer: &Context) -> Result<()> {
    let owner = &region.access.allocation.context;
    let (ours, theirs) = (owner.device(), peer.device());
    if ours == theirs || !owner.space().is_reserved(region.address) {
        return Ok(());
    }
    if !theirs.can_access(ours)? {
        let message = format!(
            "a graph cannot copy virtual memory between {ours} and {theirs}, which have no peer access"
        );
        return Err(Error::unsupported(message).with_advice(
            "allocate both sides with `Context::alloc_uncached`, or copy outside the graph",
        ));
    }
    owner.space().admit_peer(theirs.ordinal())
}

fn relay(down: &Stream, source: Region<'_>, up: &Stream, target: Region<'_>) -> Result<()> {
    if let Place::Pinned(host) = source.place() {
        if let Place::Pinned(_) = target.place() {
            return copy_on_host(source, target, Copy2d::new(source.bytes, 1).0);
        }
        let _lease = source.lease(Purpose::Copy, Deadline::Never)?;
        // SAFETY: the lease keeps writers off the region.
        return up.upload_bytes(
            unsafe { std::slice::from_raw_parts(pointer(host), source.bytes) },
            target,
        );
    }
    // Leases make one operation of several pieces. Each piece waits for the streams, and doing so
    // first holds nobody up who would end that wait.
    let _leases = if source.bytes > RELAY_BYTES {
        [down, up].iter().try_for_each(|stream| stream.home().synchronize(Deadline::Never))?;
        lease_both(source, target)?
    } else {
        Vec::new()
    };
    let mut passing = Vec::<u8>::with_capacity(source.bytes.min(RELAY_BYTES));
    for offset in (0..source.bytes).step_by(RELAY_BYTES) {
        let bytes = RELAY_BYTES.min(source.bytes - offset);
        passing.clear();
        down.download_admitted(
            source.slice(offset, bytes),
            &mut passing.spare_capacity_mut()[..bytes],
        )?;
        // SAFETY: the download filled that many.
        unsafe { passing.set_len(bytes) };
        up.upload_bytes(&passing, target.slice(offset, bytes))?;
    }
    Ok(())
}
