//! Sharing device memory with other processes.
//!
//! A [`SharedBuffer`] is the safe way: each process holds the memory in its own right, and what it
//! receives is checked. [`IpcBuffer`] and [`IpcEvent`] are the drivers' older handles, whose creator
//! must outlive their users.
//!
//! polygpu orders work within a process. Between processes, order it with the buffer's
//! [signals](SharedBuffer::signals), or with an [`IpcEvent`].

mod buffer;
mod descriptor;
mod ipc;
#[cfg(unix)]
mod socket;
pub(crate) mod wire;

pub use buffer::{SharedBuffer, SharedOptions};
pub use descriptor::SharedDescriptor;
pub use ipc::{IpcBuffer, IpcEvent, IpcHandle};
