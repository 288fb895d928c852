//! Capturing streams as a graph, and replaying that.

use std::sync::{Arc, Mutex, Weak};

use polygpu::graph::{Capture, CaptureOptions, Executable, Graph};

use crate::errors::{Code, Out, Outcome, call, give, release};
use crate::handles::{Handle, Table};
use crate::streams::Queue;
use crate::{lock, write};

static GRAPHS: Table<Graph> = Table::new("graph");
static EXECUTABLES: Table<Executable> = Table::new("executable graph");

/// One stream's share of a capture.
pub(crate) struct Branch {
    pub capture: Capture,
    /// The streams that have joined the capture by waiting for one of its events.
    joined: Arc<Mutex<Vec<Weak<Queue>>>>,
    is_first: bool,
}

impl Branch {
    pub fn fork(&self) -> Outcome<Self> {
        Ok(Self { capture: self.capture.fork()?, joined: self.joined.clone(), is_first: false })
    }

    /// Puts the later work of `queue` behind its own. A stream that is in no capture joins this one.
    pub fn go_ahead_of(&self, queue: &Arc<Queue>) -> Outcome {
        match &mut *write(&queue.capture) {
            Some(other) => Ok(other.capture.wait_for(&self.capture)?),
            _ if queue.is_default() => Err(not_the_default_stream()),
            slot => {
                *slot = Some(self.fork()?);
                lock(&self.joined).push(Arc::downgrade(queue));
                Ok(())
            }
        }
    }
}

fn not_the_default_stream() -> crate::errors::Failure {
    Code::CAPTURE_UNSUPPORTED.because("the default stream cannot be captured")
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_capture_begin(stream: Handle) -> Code {
    call(|| {
        let queue = Queue::of(stream)?;
        match &mut *write(&queue.capture) {
            Some(_) => Err(Code::ILLEGAL_STATE.because("the stream is being captured already")),
            _ if queue.is_default() => Err(not_the_default_stream()),
            slot => {
                // The runtime's own graphs keep nothing in their allocations between launches.
                let options = CaptureOptions::new().writes_before_reading(true);
                let capture = queue.device.context.begin_capture(&options)?;
                *slot = Some(Branch { capture, joined: Arc::default(), is_first: true });
                Ok(())
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_capture_end(stream: Handle, graph: Out<'_, Handle>) -> Code {
    give(graph, || {
        let branch = write(&Queue::of(stream)?.capture).take_if(|it| it.is_first);
        let branch = branch
            .ok_or_else(|| Code::CAPTURE_UNMATCHED.because("no capture began on this stream"))?;
        let joined = std::mem::take(&mut *lock(&branch.joined));
        joined.iter().filter_map(Weak::upgrade).for_each(|queue| *write(&queue.capture) = None);
        Ok(GRAPHS.insert(Arc::new(branch.capture.end()?)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_graph_nodes(graph: Handle, count: Out<'_, usize>) -> Code {
    give(count, || Ok(GRAPHS.get(graph)?.nodes()?.len()))
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_graph_instantiate(executable: Out<'_, Handle>, graph: Handle) -> Code {
    give(executable, || Ok(EXECUTABLES.insert(Arc::new(GRAPHS.get(graph)?.instantiate()?))))
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_graph_destroy(graph: Handle) -> Code {
    release(|| GRAPHS.remove(graph).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_executable_launch(executable: Handle, stream: Handle) -> Code {
    call(|| {
        let executable = EXECUTABLES.get(executable)?;
        // SAFETY: the C++ code answers for its kernels, and for the memory that it has allocated.
        Queue::of(stream)?.submit(|stream| Ok(unsafe { stream.replay(&executable) }?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_executable_destroy(executable: Handle) -> Code {
    release(|| EXECUTABLES.remove(executable).map(drop))
}
