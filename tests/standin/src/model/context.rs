//! Contexts, and what is current on each thread. A HIP device counts as its primary context.

use std::collections::{HashMap, HashSet};

use super::objects::new_handle;
use super::{Args, Done, Row, State, Stop, forbid, require};
use crate::Gpu;

/// The handle of device 0's primary context. The others follow.
const PRIMARY: u64 = 0x1000;

/// The number of the limit on the stack.
const STACK: i32 = 0;

#[derive(Default)]
pub(super) struct Thread {
    stack: Vec<u64>,
    pub last_error: i32,
    /// How many of NCCL's groups it has started and not ended.
    pub groups: usize,
}

#[derive(Default)]
pub(super) struct Contexts {
    /// The device and the reference count of each live CUDA context.
    live: HashMap<u64, (i32, usize)>,
    /// The status that a fault has left each dead context with.
    pub faults: HashMap<u64, i32>,
    /// The first context of each pair may use the memory of the second.
    pub peers: HashSet<(u64, u64)>,
    /// The limits that were set, by context and by the vendors' number, which is the same for both.
    limits: HashMap<(u64, i32), u64>,
}

impl Contexts {
    pub fn kinds(&self) -> Vec<&'static str> {
        vec!["context"; self.live.len()]
    }

    pub fn device_of(&self, context: u64) -> i32 {
        self.live.get(&context).map_or((context - PRIMARY) as i32, |live| live.0)
    }

    fn retain(&mut self, context: u64, device: i32) -> u64 {
        self.live.entry(context).or_insert((device, 0)).1 += 1;
        context
    }

    fn release(&mut self, context: u64) -> Done {
        forbid(!self.live.contains_key(&context), "a dead or unknown context")?;
        self.live.entry(context).and_modify(|(_, references)| *references -= 1);
        self.live.retain(|_, (_, references)| *references > 0);
        self.peers.retain(|(a, b)| self.live.contains_key(a) && self.live.contains_key(b));
        Ok(())
    }
}

pub(super) const CALLS: &[Row] = &[
    ("cuDevicePrimaryCtxRetain", |s, a| {
        s.gpu(a.int(1))?;
        a.put(0, s.contexts.retain(PRIMARY + a.int(1) as u64, a.int(1)))
    }),
    ("cuDevicePrimaryCtxRelease_v2", |s, a| s.contexts.release(PRIMARY + a.int(0) as u64)),
    ("cuCtxCreate_v2", |s, a| {
        s.gpu(a.int(2))?;
        let context = s.contexts.retain(new_handle(), a.int(2));
        s.thread().stack.push(context);
        a.put(0, context)
    }),
    ("cuCtxDestroy_v2", |s, a| {
        s.thread().stack.pop_if(|top| *top == a.word(0));
        s.contexts.release(a.word(0))
    }),
    ("cuCtxPopCurrent_v2", |s, a| a.put(0, s.thread().stack.pop().ok_or(Stop::Status(201))?)),
    ("cuCtxGetDevice", |s, a| {
        s.current().and_then(|context| a.put(0, s.contexts.device_of(context)))
    }),
    ("cuDevicePrimaryCtxGetState", |s, a| {
        a.put(1, 0u32)
            .and(a.put(2, i32::from(s.contexts.live.contains_key(&(PRIMARY + a.int(0) as u64)))))
    }),
    ("cuCtxGetCurrent", |s, a| s.ready().and_then(|()| a.put(0, s.top()))),
    ("cuCtxSetCurrent", |s, a| {
        // A primary context's handle outlives its last reference.
        let is_dead = a.word(0) > PRIMARY * 2 && !s.contexts.live.contains_key(&a.word(0));
        forbid(is_dead, "a dead or unknown context").map(|()| s.set_top(a.word(0)))
    }),
    ("hipGetDevice", |s, a| s.ready().and_then(|()| a.put(0, (s.top() - PRIMARY) as i32))),
    ("hipSetDevice", |s, a| s.gpu(a.int(0)).map(|_| s.set_top(PRIMARY + a.int(0) as u64))),
    ("cuCtxGetLimit hipDeviceGetLimit", |s, a| {
        let key = (s.current()?, a.int(1));
        let initial = if a.int(1) == STACK { 1 << 10 } else { 8 << 20 };
        a.put(0, s.contexts.limits.get(&key).copied().unwrap_or(initial))
    }),
    ("cuCtxSetLimit hipDeviceSetLimit", |s, a| {
        let (key, most) = ((s.current()?, a.int(0)), s.spec.by_vendor(512 << 10, (128 << 10) - 16));
        require(a.int(0) != STACK || a.word(1) <= most, super::INVALID_VALUE)?;
        s.contexts.limits.insert(key, a.word(1).next_multiple_of(16));
        Ok(())
    }),
    ("cuDeviceCanAccessPeer hipDeviceCanAccessPeer", |s, a| {
        s.gpu(a.int(1)).and(s.gpu(a.int(2)))?;
        a.put(0, i32::from(a.int(1) != a.int(2)))
    }),
    ("cuCtxEnablePeerAccess hipDeviceEnablePeerAccess", |s, a| {
        let (context, peer) = (s.current()?, s.named(a, 0)?);
        require(a.int(1) == 0, super::INVALID_VALUE)?;
        require(s.contexts.device_of(context) != s.contexts.device_of(peer), 101)?;
        require(s.contexts.peers.insert((context, peer)), 704)
    }),
];

impl State {
    /// The context that an argument names: by its handle for CUDA, and by its device for HIP.
    pub(super) fn named(&mut self, args: &Args, index: usize) -> Done<u64> {
        if self.spec.is_hip() {
            return self.gpu(args.int(index)).map(|_| PRIMARY + args.int(index) as u64);
        }
        let context = args.word(index);
        forbid(!self.contexts.live.contains_key(&context), "a dead or unknown context")?;
        Ok(context)
    }

    pub(super) fn thread(&mut self) -> &mut Thread {
        // SAFETY: it has no preconditions. Unlike `thread::current`, it works in exit handlers.
        self.threads.entry(unsafe { libc::gettid() }).or_default()
    }

    /// A new thread has no CUDA context, and HIP's device 0.
    fn top(&mut self) -> u64 {
        let initial = self.spec.by_vendor(0, PRIMARY);
        self.thread().stack.last().copied().unwrap_or(initial)
    }

    fn set_top(&mut self, context: u64) {
        let stack = &mut self.thread().stack;
        stack.pop();
        stack.extend((context != 0).then_some(context));
    }

    /// Runs `work` with `context` current, as a library's own thread would.
    pub(super) fn within(&mut self, context: u64, work: impl FnOnce(&mut Self) -> Done) -> Done {
        self.thread().stack.push(context);
        let outcome = work(self);
        self.thread().stack.pop();
        outcome
    }

    /// The thread's context, even if a fault has killed it.
    pub(super) fn current_or_dead(&mut self) -> Done<u64> {
        self.ready()?;
        let context = self.top();
        let is_live = self.spec.is_hip() || self.contexts.live.contains_key(&context);
        forbid(!is_live, "no live context is current").map(|()| context)
    }

    /// The thread's context, or the fault that has killed it.
    pub(super) fn current(&mut self) -> Done<u64> {
        let context = self.current_or_dead()?;
        let fault = self.contexts.faults.get(&context).copied().unwrap_or(0);
        require(fault == 0, fault).map(|()| context)
    }

    pub(super) fn current_gpu(&mut self) -> Done<Gpu> {
        let context = self.current()?;
        self.gpu(self.contexts.device_of(context))
    }
}
