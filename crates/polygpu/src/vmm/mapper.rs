//! The thread that maps ahead for a context's growable buffers.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use super::growable::Chunks;
use crate::process;
use crate::runtime::Service;
use crate::sync::lock;

/// It starts on first need, and ends with the context.
#[derive(Default)]
pub(super) struct Mapper(Mutex<Option<Worker>>);

struct Worker {
    requests: Sender<Weak<Chunks>>,
    thread: JoinHandle<()>,
}

impl Service for Mapper {}

impl Mapper {
    /// Has `chunks` mapped up to its goal. Without a thread, growing does that work itself.
    pub(super) fn request(&self, chunks: &Arc<Chunks>) {
        let mut worker = lock(&self.0);
        if worker.is_none() {
            let (requests, queue) = mpsc::channel::<Weak<Chunks>>();
            let serve = move || {
                queue
                    .iter()
                    .filter_map(|chunks| chunks.upgrade())
                    .for_each(|chunks| chunks.map_ahead())
            };
            let thread = std::thread::Builder::new().name("polygpu-mapper".into()).spawn(serve);
            *worker = thread.ok().map(|thread| Worker { requests, thread });
        }
        if let Some(worker) = &*worker {
            let _ = worker.requests.send(Arc::downgrade(chunks));
        }
    }
}

impl Drop for Mapper {
    fn drop(&mut self) {
        match self.0.get_mut().ok().and_then(Option::take) {
            Some(Worker { requests, thread }) if process::is_live() => {
                drop(requests);
                let _ = thread.join();
            }
            worker => std::mem::forget(worker),
        }
    }
}
