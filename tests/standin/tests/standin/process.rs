//! Threads, forks and exit.

use std::sync::{Barrier, Mutex};
use std::thread;

use anyhow::Result;
use polygpu::{Context, ErrorKind};
use polygpu_standin::scenario::{each, fork};
use polygpu_standin::{DRIVERS, Standin, scenarios};

use crate::jobs::*;

scenarios![
    first_use_from_many_threads_initialises_once,
    a_forked_child_gets_a_clear_error_and_exits_cleanly,
    objects_dropped_after_the_driver_has_shut_down_leave_it_alone,
];

fn first_use_from_many_threads_initialises_once() -> Result<()> {
    each(&VENDORS, |spec| {
        let driver = spec.force()?.driver;
        let start = Barrier::new(16);
        let work = || -> Result<_> {
            start.wait();
            let context = Context::gpu()?;
            saxpy(&context).map(|()| context)
        };
        let contexts: Vec<_> = thread::scope(|scope| {
            let threads: [_; 16] = std::array::from_fn(|_| scope.spawn(work));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<_>>()
        })?;
        assert!(contexts.iter().all(|context| *context == contexts[0]));
        assert_eq!(driver.calls().iter().filter(|call| call.ends_with("Init")).count(), 1);
        Ok(())
    })
}

fn a_forked_child_gets_a_clear_error_and_exits_cleanly() -> Result<()> {
    each(&DRIVERS, |spec| {
        spec.force()?;
        let mut held = Some(Saxpy::new(&Context::gpu()?)?);
        held.as_mut().unwrap().launch()?;
        fork(|| {
            let mut job = held.take().unwrap();
            refused(job.launch(), ErrorKind::Forked, &["forked", "fork before"]);
            refused(job.stream.synchronize(), ErrorKind::Forked, &[]);
            refused(job.stream.download(&job.y), ErrorKind::Forked, &[]);
            refused(job.stream.context().compile(SOURCE), ErrorKind::Forked, &[]);
            refused(Context::gpu_or_host(), ErrorKind::Forked, &[]);
            Ok(())
        })?;
        held.unwrap().expect(5.0)
    })
}

fn objects_dropped_after_the_driver_has_shut_down_leave_it_alone() -> Result<()> {
    static HELD: Mutex<Option<(&Standin, Saxpy)>> = Mutex::new(None);
    extern "C" fn drop_held() {
        let (driver, job) = HELD.lock().unwrap().take().unwrap();
        refused(job.stream.synchronize(), ErrorKind::InvalidState, &["exiting"]);
        assert_eq!(driver.calls_during(|| drop(job)).1, [""; 0]);
    }
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        fork(|| {
            // SAFETY: the handler is a function of this program. Being first, it runs last.
            unsafe { libc::atexit(drop_held) };
            let mut job = Saxpy::new(&Context::gpu()?)?;
            job.launch()?;
            *HELD.lock().unwrap() = Some((driver, job));
            Ok(())
        })
    })
}
