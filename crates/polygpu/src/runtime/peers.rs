//! Letting one device's kernels at another's memory.

use std::sync::{Arc, Weak};

use super::{Context, Device};
use crate::alloc::space::Space;
use crate::sync::lock;
use crate::{Error, Result, process};

impl Device {
    /// Whether this device's kernels can be let at the memory of `peer`, another of the same runtime.
    pub fn can_access(&self, peer: &Device) -> Result<bool> {
        process::check()?;
        if self == peer || self.runtime() != peer.runtime() {
            return Ok(false);
        }
        self.runtime().driver().can_access_peer(self.ordinal(), peer.ordinal())
    }
}

impl Context {
    /// Lets this context's streams use the buffers of `peer`, in launches and copies, ordered like
    /// their own. It holds in one direction, until either context goes.
    pub fn enable_peer_access(&self, peer: &Context) -> Result<()> {
        let (ours, theirs) = (self.device(), peer.device());
        if !ours.can_access(theirs)? {
            return Err(Error::unsupported(format!("{ours} cannot have peer access to {theirs}"))
                .with_advice("`Stream::copy_across` works between any two contexts"));
        }
        let handle = peer.native().handle();
        // SAFETY: the peer is live, and of the same driver.
        self.native().call(|driver| unsafe { driver.enable_peer_access(handle) })?;
        peer.space().admit_peer(ours.ordinal())?;
        let mut peers = lock(&self.0.peers);
        peers.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(&peer.0));
        peers.push(Arc::downgrade(&peer.0));
        Ok(())
    }

    /// Its own address space, and those of the peers whose memory it may use.
    pub(crate) fn reachable_spaces(&self) -> Vec<Arc<Space>> {
        let peers: Vec<_> =
            lock(&self.0.peers).iter().filter_map(Weak::upgrade).map(Self).collect();
        peers.iter().chain([self]).map(|it| it.allocator().upstream.space.clone()).collect()
    }

    /// Fails unless this context's streams may use memory that belongs to `owner`.
    #[inline]
    pub(crate) fn expect_reachable(&self, owner: &Context) -> Result<()> {
        if self == owner { Ok(()) } else { self.expect_peer(owner) }
    }

    #[cold]
    fn expect_peer(&self, owner: &Context) -> Result<()> {
        owner.native().check()?;
        if lock(&self.0.peers).iter().any(|known| Weak::as_ptr(known) == Arc::as_ptr(&owner.0)) {
            return Ok(());
        }
        let advice = "copy it with `Stream::copy_across`, or call `Context::enable_peer_access`";
        self.expect_own(owner, "the buffer").map_err(|error| error.with_advice(advice))
    }
}
