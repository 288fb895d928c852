//! Passing a descriptor over a Unix socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use sendfd::{RecvWithFd, SendWithFd};

use super::SharedDescriptor;
use super::wire::{self, malformed};
use crate::{Error, Result};

fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

impl SharedDescriptor {
    /// Sends it, with its file descriptor. It may be sent to many.
    pub fn send(&self, mut socket: &UnixStream) -> Result<()> {
        let (bytes, fd) = (self.to_bytes(), self.fd().map(|fd| fd.as_raw_fd()));
        let sent = uninterrupted(|| socket.send_with_fd(&bytes, fd.as_slice()));
        sent.and_then(|count| socket.write_all(&bytes[count..]))
            .map_err(|error| Error::io("send the descriptor", error))
    }

    /// Receives one, and reads nothing past it. The socket's read timeout applies.
    pub fn receive(socket: &UnixStream) -> Result<Self> {
        let failed = |error| Error::io("receive a descriptor", error);
        // An even number of slots leaves no padding into which the kernel could put one more.
        let (mut bytes, mut numbers) = (vec![0; wire::BYTES], [-1; 4]);
        let (count, received) =
            uninterrupted(|| socket.recv_with_fd(&mut bytes, &mut numbers)).map_err(failed)?;
        // SAFETY: the kernel has just opened these for us.
        let fds: Vec<_> = numbers[..received]
            .iter()
            .map(|&number| unsafe { OwnedFd::from_raw_fd(number) })
            .collect();
        bytes.truncate(count);
        socket.take((wire::BYTES - count) as u64).read_to_end(&mut bytes).map_err(failed)?;
        match &fds[..] {
            [] => Self::from_bytes(&bytes),
            // Unlike the original, a copy is closed when a child program starts.
            [fd] => Self::from_bytes_and_fd(&bytes, fd.try_clone().map_err(failed)?),
            _ => Err(malformed("it came with several file descriptors")),
        }
    }
}
