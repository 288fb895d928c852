//! Exported memory and IPC handles. Importers are in the same process as exporters.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::Arc;

use super::memory::{Allocation, Kind};
use super::vmm::{FABRIC, FD, Physical};
use super::{Args, Done, INVALID_VALUE, Row, State, Stop, forbid, require};

/// An open file's signal number, at most 64, goes with every copy of its descriptor. So it can say
/// which export a descriptor is of, even for a device file.
const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;
const MAGIC: u64 = u64::from_le_bytes(*b"stand-in");

#[derive(Default)]
pub(crate) struct Sharing {
    /// Numbered from 1.
    exports: Vec<Arc<Physical>>,
    /// The process that the caller counts as. An IPC handle opens only in another.
    pub process: u64,
    /// The creator's allocation or event, for each opened one.
    opened: HashMap<u64, u64>,
}

impl Sharing {
    /// The creator's own name for `object`.
    pub(super) fn origin(&self, object: u64) -> u64 {
        self.opened.get(&object).copied().unwrap_or(object)
    }

    /// Notes that `object` is given back, which its creator may not do while it is open.
    pub(super) fn give_back(&mut self, object: u64) -> Done {
        self.opened.remove(&object);
        forbid(self.opened.values().any(|&origin| origin == object), "another process has it open")
    }

    fn token(&self, object: u64) -> [u64; 8] {
        [object, self.process, 0, 0, 0, 0, 0, MAGIC]
    }

    fn foreign_object(&self, [object, process, .., magic]: [u64; 8]) -> Done<u64> {
        require(magic == MAGIC, INVALID_VALUE)?;
        require(process != self.process, 201).map(|()| object)
    }
}

pub(super) const CALLS: &[Row] = &[
    ("cuMemExportToShareableHandle hipMemExportToShareableHandle", export),
    ("cuMemImportFromShareableHandle hipMemImportFromShareableHandle", import),
    ("cuIpcGetMemHandle hipIpcGetMemHandle", |s, a| {
        let context = s.current()?;
        require(s.memory.get(a.word(1), context)?.kind == Kind::Device, INVALID_VALUE)?;
        a.put(0, s.sharing.token(a.word(1)))
    }),
    ("cuIpcOpenMemHandle_v2 hipIpcOpenMemHandle", |s, a| {
        let (context, (token, flags)) = (s.current()?, a.token_and_flags()?);
        require(flags == 1, INVALID_VALUE)?;
        let origin = s.sharing.foreign_object(token)?;
        let Allocation { host, len, .. } = s.memory.any(origin)?.1;
        let start = s.vmm.new_addresses(len);
        s.memory.live.insert(start, (context, Allocation::over(Kind::Opened, host, len)));
        s.sharing.opened.insert(start, origin);
        a.put(0, start)
    }),
    ("cuIpcCloseMemHandle hipIpcCloseMemHandle", |s, a| s.free(a.word(0), &[Kind::Opened])),
    ("cuIpcGetEventHandle", |s, a| {
        let context = s.current()?;
        require(s.events.get(a.word(1), context)?.is_interprocess(), INVALID_VALUE)?;
        a.put(0, s.sharing.token(a.word(1)))
    }),
    ("cuIpcOpenEventHandle", |s, a| {
        let (context, origin) = (s.current()?, s.sharing.foreign_object(a.token_and_flags()?.0)?);
        let event = s.events.any(origin)?.1;
        let event = s.events.add(context, event);
        s.sharing.opened.insert(event, origin);
        a.put(0, event)
    }),
];

fn export(state: &mut State, args: &Args) -> Done {
    let (context, kind) = (state.current()?, args.int(2));
    let physical = state.vmm.handles.get(args.word(1), context)?.clone();
    require(kind != 0 && kind == physical.handle_type && args.word(3) == 0, INVALID_VALUE)?;
    let len = physical.storage.len as u64;
    state.sharing.exports.push(physical);
    let number = state.sharing.exports.len();
    if kind == FABRIC {
        return args.put(0, state.sharing.token(number as u64));
    }
    // CUDA's descriptor is of a device file, and HIP's is a dma-buf, which has a size.
    let file = match state.spec.is_hip() {
        true => tempfile::tempfile().and_then(|file| file.set_len(len).map(|()| file)),
        false => File::open("/dev/null"),
    };
    let file = file.map_err(|_| Stop::Status(304))?;
    // SAFETY: these only set flags of an open file. Nothing promises that it is closed on `exec`.
    let statuses = unsafe {
        let fd = file.as_raw_fd();
        [libc::fcntl(fd, F_SETSIG, number as i32), libc::fcntl(fd, libc::F_SETFD, 0)]
    };
    forbid(statuses != [0, 0], "more than 64 exports are not modelled")?;
    args.put(0, file.into_raw_fd())
}

/// The descriptor that an import is given.
fn descriptor(state: &State, args: &Args) -> Done<i32> {
    let is_number = args.word(1) < 1 << 20;
    if state.spec.is_hip() && state.spec.version < (7, 1) {
        forbid(is_number, "a descriptor by value crashes HIP before 7.1")?;
        return Ok(args.list(1, 1)?[0]);
    }
    require(is_number, INVALID_VALUE).map(|()| args.int(1))
}

fn import(state: &mut State, args: &Args) -> Done {
    let (context, kind) = (state.current()?, args.int(2));
    let number = match kind {
        // SAFETY: it only reads a flag, and fails on a number that is not open.
        FD => unsafe { libc::fcntl(descriptor(state, args)?, F_GETSIG) as usize },
        FABRIC if !state.spec.is_hip() => {
            state.require_fabric()?;
            let [number, .., magic] = args.list::<[u64; 8]>(1, 1)?[0];
            if magic == MAGIC { number as usize } else { 0 }
        }
        _ => 0,
    };
    // Unlike a descriptor, a fabric handle keeps nothing alive.
    let is_live = |it: &Arc<_>| kind == FD || state.vmm.taken().any(|other| Arc::ptr_eq(it, other));
    let physical = state.sharing.exports.get(number.wrapping_sub(1));
    let physical = physical.filter(|it| it.handle_type == kind && is_live(it)).cloned();
    args.put(0, state.vmm.handles.add(context, physical.ok_or(Stop::Status(INVALID_VALUE))?))
}
