//! Launches that a test can bring to be deferred.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use polygpu::{Buffer, Context, Launch, Module, Stream};
use polygpu_standin::scenario::{isolated, set_variable};
use polygpu_standin::{Spec, Standin};

use crate::jobs::*;

pub const CUDA: Spec = VENDORS[0];
pub const SETTING: &str = "POLYGPU_BURSTS";

/// Launches that each add 1 to every element of `y`.
pub struct Job {
    pub driver: &'static Standin,
    pub stream: Stream,
    pub kernel: SaxpyKernel,
    x: Buffer<f32>,
    pub y: Buffer<f32>,
    pub launches: usize,
}

pub fn with_bursts(body: impl FnOnce(Job) -> Result<()>) -> Result<()> {
    isolated(|| {
        set_variable(SETTING, "1");
        CUDA.force()?;
        let job = Job::of(&Context::gpu()?.compile(SOURCE)?)?;
        body(job)
    })
}

/// The driver's calls that queue one of our launches.
pub fn is_launch(call: &str) -> bool {
    ["cuLaunchKernel", "cuGraphLaunch"].contains(&call)
}

impl Job {
    pub fn of(module: &Module) -> Result<Self> {
        let (stream, kernel) = (module.context().stream()?, module.kernel("saxpy")?);
        let (x, y) = (stream.upload(&[1.0; 2])?, stream.zeros(2)?);
        Ok(Self { driver: Standin::driver(), stream, kernel, x, y, launches: 0 })
    }

    pub fn context(&self) -> &Context {
        self.stream.context()
    }

    pub fn launch_as(&mut self, launch: Launch) -> polygpu::Result<()> {
        // SAFETY: both buffers have two elements.
        unsafe { self.stream.launch(&self.kernel, launch, (1.0, &self.x, &mut self.y, 2)) }?;
        self.launches += 1;
        Ok(())
    }

    pub fn launch(&mut self) -> polygpu::Result<()> {
        self.launch_as(Launch::new(1, 32))
    }

    /// Launches until ten in a row have been deferred, and the sender dawdles over its next call.
    /// Whatever does not wait for it then gets ahead of them.
    pub fn defer_some(&mut self) -> polygpu::Result<()> {
        static CALLER_CALLED: AtomicBool = AtomicBool::new(false);
        static SENDER_CALLED: AtomicBool = AtomicBool::new(false);
        let (caller, mut in_a_row) = (thread::current().id(), 0);
        CALLER_CALLED.store(true, SeqCst);
        SENDER_CALLED.store(false, SeqCst);
        while in_a_row < 10 {
            if CALLER_CALLED.swap(false, SeqCst) {
                self.driver.before_next("cu", move || {
                    if thread::current().id() == caller {
                        return CALLER_CALLED.store(true, SeqCst);
                    }
                    SENDER_CALLED.store(true, SeqCst);
                    thread::sleep(Duration::from_millis(20));
                });
            }
            self.launch()?;
            in_a_row = if CALLER_CALLED.load(SeqCst) { 0 } else { in_a_row + 1 };
        }
        while !SENDER_CALLED.load(SeqCst) {
            thread::yield_now();
        }
        Ok(())
    }

    /// Launches until a chain has been sent.
    pub fn send_a_chain(&mut self) -> Result<()> {
        let chains = |job: &Self| count(&job.driver.calls(), "cuGraphLaunch");
        let before = chains(self);
        while chains(self) == before {
            self.defer_some()?;
            drop(self.stream.record()?);
        }
        Ok(())
    }

    /// Checks that each of many launches reaches the driver within its own call.
    #[track_caller]
    pub fn expect_no_burst(&mut self) {
        let (launched, calls) =
            self.driver.calls_during(|| (0..200).try_for_each(|_| self.launch()));
        assert_eq!((launched.is_ok(), count(&calls, "cuLaunchKernel")), (true, 200));
    }

    /// Checks that the driver has every launch: no more comes, even after a wait.
    #[track_caller]
    pub fn expect_none_after(&self, index: usize) -> Result<()> {
        self.stream.synchronize()?;
        let later = self.driver.calls().split_off(index);
        assert!(!later.iter().any(|call| is_launch(call)), "{later:?}");
        Ok(())
    }

    #[track_caller]
    pub fn check(&self) -> Result<()> {
        assert_eq!(self.stream.download(&self.y)?, [self.launches as f32; 2]);
        Ok(())
    }
}
