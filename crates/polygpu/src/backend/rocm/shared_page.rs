//! Memory that other processes attach to by a number, and that goes with the last of them.
//!
//! It is a System V segment that is marked for removal as soon as it is made. Linux lets others attach
//! to such a segment, and frees it when the last one detaches or dies. A file in `/dev/shm` would
//! outlast a process that is killed.

use std::io;

/// One attachment to a segment.
pub(super) struct SharedPage {
    pub id: i32,
    pub start: *mut u8,
    pub bytes: usize,
}

#[cfg(target_os = "linux")]
impl SharedPage {
    /// `bytes` zeros that only this user can attach to.
    pub fn create(bytes: usize) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let id =
            checked(unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, libc::IPC_CREAT | 0o600) })?;
        let attached = Self::attach(id);
        // SAFETY: this command reads no buffer.
        checked(unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) }).and(attached)
    }

    pub fn attach(id: i32) -> io::Result<Self> {
        // SAFETY: the system chooses an address that nothing else has.
        let start = unsafe { libc::shmat(id, std::ptr::null(), 0) }.cast::<u8>();
        checked(start.addr() as isize)?;
        let mut page = Self { id, start, bytes: 0 };
        // SAFETY: the struct is plain numbers, and the call only fills it.
        unsafe {
            let mut status = std::mem::zeroed::<libc::shmid_ds>();
            checked(libc::shmctl(id, libc::IPC_STAT, &mut status))?;
            page.bytes = status.shm_segsz;
        }
        Ok(page)
    }
}

#[cfg(target_os = "linux")]
impl Drop for SharedPage {
    fn drop(&mut self) {
        // SAFETY: it is attached there, and not used again.
        unsafe { libc::shmdt(self.start.cast()) };
    }
}

/// The error of a call that returned −1.
#[cfg(target_os = "linux")]
fn checked<T: PartialEq + From<i8>>(returned: T) -> io::Result<T> {
    if returned == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

#[cfg(not(target_os = "linux"))]
impl SharedPage {
    pub fn create(_: usize) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn attach(_: i32) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
