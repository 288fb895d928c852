//! NCCL and RCCL, with all ranks in this process. Only the non-blocking mode is modelled.
//!
//! A group's work reaches its streams as late as the library allows: when a communicator's status is
//! asked for the second time. Each operation there mails its input to the ranks that need it, and
//! then waits for its own mail. The faults of each release are modelled by its version.

use std::collections::{HashMap, VecDeque};
use std::iter::repeat;
use std::sync::{Mutex, MutexGuard};

use polygpu_sys::nccl::*;

use super::objects::new_handle;
use super::stream::Need;
use super::vmm::{READ, WRITE};
use super::{Args, Done, Row, State, Stop, forbid, require};
use crate::{Product, Spec, Standin};

#[derive(Default)]
struct Job {
    joined: usize,
    /// The ranks' contexts.
    contexts: Vec<u64>,
    aborted: Vec<usize>,
    /// By sender and receiver.
    mail: HashMap<(usize, usize), VecDeque<Vec<u8>>>,
}

/// Queued work reaches it without the library's lock.
#[derive(Clone, Copy)]
pub(super) struct SharedJob(&'static Mutex<Job>);

impl SharedJob {
    fn lock(self) -> MutexGuard<'static, Job> {
        self.0.lock().unwrap()
    }
}

pub(super) struct Communicator {
    job: SharedJob,
    rank: usize,
    size: usize,
    /// The operations of its last group, until they are on their streams.
    unqueued: Vec<Operation>,
    is_asked: bool,
    /// The thread that has made its last call, until the library has put that call away.
    caller: Option<libc::pid_t>,
}

impl Communicator {
    /// Before 2.26 the last call is in its thread's storage, which the next one writes to.
    fn put_last_call_away(&mut self, spec: Spec) -> Done {
        let is_foreign = self.caller.take().is_some_and(|caller| caller != this_thread());
        forbid(spec.version < (2, 26) && is_foreign, "it writes to another thread's storage")
    }
}

fn this_thread() -> libc::pid_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::gettid() }
}

impl State {
    /// RCCL 2.27 waits for the other ranks within the call that ends the group.
    pub(crate) fn is_held_in_join(&mut self) -> bool {
        let is_waiting = |(_, it): &(u64, Communicator)| {
            it.caller == Some(this_thread()) && it.job.lock().joined < it.size
        };
        let blocks = self.spec.product == Product::Rccl && self.spec.version == (2, 27);
        blocks && self.thread().groups == 0 && self.communicators.live.values().any(is_waiting)
    }
}

/// RCCL 2.27 refuses to start without this setting, as it does on some firmware.
fn start(spec: Spec) -> Done {
    let is_set = std::env::var("HSA_NO_SCRATCH_RECLAIM").is_ok_and(|it| it == "1");
    require(spec.product != Product::Rccl || spec.version != (2, 27) || is_set, ncclSystemError.0)
}

#[derive(Clone)]
struct Operation {
    stream: u64,
    /// The ranks that it mails to, each with the address of what they get.
    to: Vec<(usize, u64)>,
    /// The ranks that it gets mail from, each with the address where that goes.
    from: Vec<(usize, u64)>,
    bytes: usize,
    /// All its mail is added up, as `u32`.
    adds: bool,
}

pub(super) const CALLS: &[Row] = &[
    ("ncclGetVersion", |s, a| a.put(0, s.spec.version.0 * 10000 + s.spec.version.1 * 100)),
    ("ncclGetLastError", |_, _| Err(Stop::Value(c"the library's last words".as_ptr() as u64))),
    ("ncclGetUniqueId", |s, a| {
        start(s.spec)?;
        // As a real one, it differs from every other process's.
        let id = new_handle() ^ u64::from(std::process::id()) << 40;
        s.jobs.insert(id, SharedJob(Box::leak(Box::default())));
        a.put(0, [id; 16])
    }),
    ("ncclGroupStart", |s, _| {
        s.thread().groups += 1;
        Ok(())
    }),
    ("ncclGroupEnd", |s, _| {
        let groups = &mut s.thread().groups;
        *groups = groups.checked_sub(1).ok_or(Stop::Status(ncclInvalidUsage.0))?;
        Err(Stop::Status(ncclInProgress.0))
    }),
    ("ncclCommInitRankConfig", join),
    ("ncclCommGetAsyncError", |s, a| status(s, a.word(0)).and_then(|status| a.put(1, status))),
    ("ncclCommCount", |s, a| {
        let (spec, it) = (s.spec, &mut s.communicators.any(a.word(0))?.1);
        it.put_last_call_away(spec).and_then(|()| a.put(1, it.size as i32))
    }),
    ("ncclCommDestroy", |s, a| {
        let mut driver = Standin::driver().state();
        driver.forbid_in_use(a.word(0))?;
        forbid(driver.graphs.uses(a.word(0)), "a hang: it waits for a graph to be destroyed")?;
        driver.foreign.remove(&a.word(0));
        remove(s, a.word(0))?.put_last_call_away(s.spec)
    }),
    ("ncclCommAbort", |s, a| remove(s, a.word(0)).map(|it| it.job.lock().aborted.push(it.rank))),
    ("ncclAllReduce", |s, a| {
        let all = |address| move |it: &Communicator, _| each_rank(it, address, 0);
        add(s, a, [2, 5], Some(4), all(a.word(0)), all(a.word(1)))
    }),
    ("ncclReduceScatter", |s, a| {
        let shares = |it: &Communicator, bytes| each_rank(it, a.word(0), bytes);
        add(s, a, [2, 5], Some(4), shares, |it, _| each_rank(it, a.word(1), 0))
    }),
    ("ncclAllGather", |s, a| {
        let shares = |it: &Communicator, bytes| each_rank(it, a.word(1), bytes);
        add(s, a, [2, 4], None, |it, _| each_rank(it, a.word(0), 0), shares)
    }),
    ("ncclBroadcast", |s, a| {
        let root = a.int(4) as usize;
        let to = |it: &Communicator, _| {
            if it.rank == root { each_rank(it, a.word(0), 0) } else { vec![] }
        };
        add(s, a, [2, 5], None, to, |_, _| vec![(root, a.word(1))])
    }),
    ("ncclSend", |s, a| {
        add(s, a, [1, 4], None, |_, _| vec![(a.int(3) as _, a.word(0))], |_, _| vec![])
    }),
    ("ncclRecv", |s, a| {
        add(s, a, [1, 4], None, |_, _| vec![], |_, _| vec![(a.int(3) as _, a.word(0))])
    }),
];

fn join(state: &mut State, args: &Args) -> Done {
    // On x86-64 the id is on the stack, past the six registers. AArch64 passes its address.
    let (id, rank_at) =
        if cfg!(target_arch = "x86_64") { (args.word(6), 2) } else { (args.list(2, 1)?[0], 3) };
    let config = args.list::<ncclConfig_t>(rank_at + 1, 1)?[0];
    require(config.magic == 0xcafe_beef, ncclInvalidArgument.0)?;
    forbid(config.blocking != 0, "a blocking communicator, whose calls cannot be aborted")?;
    let traffic_class = args.list::<i32>(rank_at + 1, 12)?[11];
    forbid(state.spec.version >= (2, 26) && traffic_class != i32::MIN, "a stray traffic class")?;
    start(state.spec)?;
    let job = *state.jobs.get(&id).ok_or(Stop::Status(ncclSystemError.0))?;
    let (rank, size) = (args.int(rank_at) as usize, args.int(1) as usize);
    let context = Standin::driver().state().current()?;
    job.lock().joined += 1;
    job.lock().contexts.push(context);
    let (unqueued, caller) = (Vec::new(), Some(this_thread()));
    let communicator = Communicator { job, rank, size, unqueued, is_asked: false, caller };
    let handle = state.communicators.add(context, communicator);
    // An abort leaves this, since the real one keeps what graphs need.
    Standin::driver().state().foreign.insert(handle);
    args.put(0, handle)
}

fn remove(state: &mut State, handle: u64) -> Done<Communicator> {
    state.communicators.any(handle)?;
    Ok(state.communicators.live.remove(&handle).expect("it is live").1)
}

/// Every rank, with addresses that are `step` apart.
fn each_rank(communicator: &Communicator, start: u64, step: usize) -> Vec<(usize, u64)> {
    (0..communicator.size).map(|rank| (rank, start + (rank * step) as u64)).collect()
}

/// The arguments at these places are the count, the communicator and any reduction. The type follows
/// the count, and the stream the communicator.
fn add(
    state: &mut State,
    args: &Args,
    [count_at, at]: [usize; 2],
    reduction_at: Option<usize>,
    to: impl Fn(&Communicator, usize) -> Vec<(usize, u64)>,
    from: impl Fn(&Communicator, usize) -> Vec<(usize, u64)>,
) -> Done {
    forbid(state.thread().groups == 0, "a call outside a group is not modelled")?;
    forbid(args.int(count_at + 1) != ncclUint32.0, "only `u32` is modelled")?;
    let (spec, it) = (state.spec, &mut state.communicators.any(args.word(at))?.1);
    let (mut bytes, reduction) = (4 * args.size(count_at), reduction_at.map(|at| args.int(at)));
    if reduction == Some(ncclAvg.0) && it.size == 1 {
        bytes -= if spec.version < (2, 30) { bytes % 16 } else { 0 };
    } else {
        forbid(reduction.is_some_and(|it| it != ncclSum.0), "only sums are modelled")?;
    }
    forbid(it.is_asked || it.job.lock().joined < it.size, "its last call has not ended")?;
    it.put_last_call_away(spec)?;
    it.caller = Some(this_thread());
    let (stream, adds) = (args.word(at + 1), reduction_at.is_some());
    it.unqueued.push(Operation { stream, to: to(it, bytes), from: from(it, bytes), bytes, adds });
    Ok(())
}

fn status(state: &mut State, handle: u64) -> Done<ncclResult_t> {
    let (spec, (context, it)) = (state.spec, state.communicators.any(handle)?);
    if it.job.lock().joined < it.size {
        return Ok(ncclInProgress);
    }
    it.is_asked = !it.is_asked && !it.unqueued.is_empty();
    if it.is_asked {
        return Ok(ncclInProgress);
    }
    let (operations, Communicator { job, rank, .. }) = (std::mem::take(&mut it.unqueued), &*it);
    Standin::driver().state().within(*context, |driver| {
        operations.iter().try_for_each(|it| it.check_memory(driver, spec, *job))?;
        operations.iter().try_for_each(|it| it.queue_sending(driver, handle, *job, *rank))?;
        operations.iter().try_for_each(|it| it.queue_receiving(driver, handle, *job, *rank))
    })?;
    Ok(ncclSuccess)
}

impl Operation {
    fn check_memory(&self, driver: &mut State, spec: Spec, job: SharedJob) -> Done {
        // SAFETY: the name is a C string, and nothing frees the environment meanwhile.
        let registers = unsafe { libc::getenv(c"NCCL_GRAPH_REGISTER".as_ptr()).as_ref() }
            .is_none_or(|&first| first as u8 != b'0');
        forbid(registers && driver.is_capturing(self.stream)?, "it registers a captured buffer")?;
        // The library turns on ordinary peer access by itself, which leaves mappings out.
        let writers = if spec.version < (2, 23) { job.lock().contexts.clone() } else { vec![] };
        for (writer, &(_, address)) in writers.iter().flat_map(|&it| repeat(it).zip(&self.from)) {
            if driver.is_mapped(address)? {
                driver.reachable_by(writer, address, self.bytes, WRITE)?;
            }
        }
        Ok(())
    }

    fn queue_sending(&self, driver: &mut State, handle: u64, job: SharedJob, rank: usize) -> Done {
        let bytes = self.bytes;
        self.to.iter().try_for_each(|&(peer, address)| {
            let uses = [vec![handle], driver.reachable(address, bytes, READ)?].concat();
            driver.enqueue_foreign(self.stream, Need::Nothing, uses, move |driver| {
                let letter = driver.read(address, bytes)?;
                job.lock().mail.entry((rank, peer)).or_default().push_back(letter);
                Ok(())
            })
        })
    }

    fn queue_receiving(
        &self,
        driver: &mut State,
        handle: u64,
        job: SharedJob,
        rank: usize,
    ) -> Done {
        self.from.iter().enumerate().try_for_each(|(index, &(peer, address))| {
            let (bytes, adds) = (self.bytes, self.adds && index > 0);
            let uses = [vec![handle], driver.reachable(address, bytes, WRITE)?].concat();
            let has_come = Box::leak(Box::new(move || {
                let job = job.lock();
                job.aborted.contains(&rank)
                    || job.mail.get(&(peer, rank)).is_some_and(|it| !it.is_empty())
            }));
            driver.enqueue_foreign(self.stream, Need::Peer(has_come), uses, move |driver| {
                let letter = job.lock().mail.entry((peer, rank)).or_default().pop_front();
                let Some(mut letter) = letter else { return Ok(()) };
                forbid(letter.len() != bytes, "the ranks disagree on a length")?;
                if adds {
                    let (old, word) = (driver.read(address, bytes)?, u32::from_le_bytes);
                    for (new, old) in letter.as_chunks_mut().0.iter_mut().zip(old.as_chunks().0) {
                        *new = word(*new).wrapping_add(word(*old)).to_le_bytes();
                    }
                }
                driver.write(address, &letter)
            })
        })
    }
}
