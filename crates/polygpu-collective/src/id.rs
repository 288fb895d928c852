//! The name under which ranks find each other.

use std::fmt;

use polygpu::{Result, Runtime};

use crate::{invalid, transport};

const BYTES: usize = 128;
/// How an id of the host backend starts. A vendor's starts with a random number.
pub(crate) const HOST_PREFIX: &[u8] = b"polygpu host ranks";

/// Names a communicator that is yet to be [joined](crate::Communicator::join). It serves once.
///
/// One process makes it, and gets its bytes to the others by any means, such as a file or a socket.
/// On a GPU it holds the network address at which that process waits for the ranks, and whoever has
/// it can join.
///
/// ```
/// use polygpu::{HostOptions, Runtime};
/// use polygpu_collective::Id;
///
/// let id = Id::new(&Runtime::host(&HostOptions::new())?)?;
/// assert_eq!(Id::from_bytes(&id.to_bytes())?, id);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Id(pub(crate) [u8; BYTES]);

impl Id {
    /// A new id for ranks on this backend. On a GPU this loads the vendor's library, which starts
    /// to listen. If that is missing, the error is [`Unavailable`](polygpu::ErrorKind::Unavailable).
    pub fn new(runtime: &Runtime) -> Result<Self> {
        transport::of(runtime)?.new_id()
    }

    /// Its 128 bytes. On a GPU they are the vendor's `ncclUniqueId`, so other programs can use them.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.into()
    }

    /// The id that [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let wrong = |_| invalid(format!("an id has {BYTES} bytes, not {}", bytes.len()));
        bytes.try_into().map(Self).map_err(wrong)
    }

    pub(crate) fn is_for_host(&self) -> bool {
        self.0.starts_with(HOST_PREFIX)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Id").finish_non_exhaustive()
    }
}
