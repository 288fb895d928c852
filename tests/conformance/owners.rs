//! When the user's owners are dropped, and when they must not be: at exit, and in a forked child.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use polygpu::{Capabilities, DevicePtr, HostBuffer, interop};

use crate::harness::*;

tests![
    an_owners_drop_may_call_anything,
    an_owner_is_dropped_while_another_stream_waits,
    memory_outlives_the_work_that_is_running_at_exit,
    threads_may_be_copying_at_exit,
    a_forked_child_drops_no_owner,
];

struct Owner(Vec<u8>, Box<dyn Fn() + Send + Sync>);

impl Owner {
    fn new(on_drop: impl Fn() + Send + Sync + 'static) -> Self {
        Self(vec![0; 4096], Box::new(on_drop))
    }
}

impl AsMut<[u8]> for Owner {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        (self.1)();
    }
}

fn an_owners_drop_may_call_anything(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_REGISTRATION | Capabilities::VIRTUAL_MEMORY)?;
    fx.isolated(|| {
        let (context, stream, pool) = (&fx.context, fx.stream()?, fx.context.sleeping_pool()?);
        let (_weights, drops) = (pool.alloc::<u8>("weights", 1)?, Arc::new(AtomicUsize::new(0)));
        let occasions: [&dyn Fn() -> polygpu::Result<()>; 6] = [
            &|| context.synchronize(),
            &|| context.trim(),
            &|| context.try_trim().map(drop),
            &|| stream.download(&stream.zeros::<u8>(MIB)?).map(drop),
            &|| context.alloc_uncached::<u8>(1).map(drop),
            &|| pool.sleep(&["weights"]).and_then(|()| pool.wake_all()),
        ];
        for occasion in occasions {
            let (stream, pool, drops) = (stream.clone(), pool.clone(), drops.clone());
            drop(context.register::<u8, _>(Owner::new(move || {
                let context = stream.context();
                context.trim().and(context.synchronize()).and(pool.stats()).expect("all work");
                stream.download(&stream.zeros::<u8>(MIB).expect("it works")).expect("it works");
                drops.fetch_add(1, SeqCst);
            }))?);
            occasion()?;
        }
        context.synchronize()?;
        assert_eq!(drops.load(SeqCst), occasions.len());
        Ok(())
    })
}

fn an_owner_is_dropped_while_another_stream_waits(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (kernels, stream, parked) = (fx.basic()?, fx.stream()?, Parked::new(&fx.context)?);
        let theirs = Arc::new(stream.zeros::<u32>(1)?);
        // SAFETY: the owner is the memory, and nothing else uses it.
        let mut ours =
            unsafe { interop::borrow_memory(&stream, theirs.device_ptr(), 1, theirs.clone()) }?;
        kernels.slow_copy(&stream, &stream.zeros(1)?, &mut ours)?;
        drop(ours);
        stream.synchronize()?;
        assert_eq!(Arc::strong_count(&theirs), 1);
        parked.release()
    })
}

fn memory_outlives_the_work_that_is_running_at_exit(fx: &Fixture) -> Outcome {
    static KEPT: Mutex<Option<HostBuffer<u32>>> = Mutex::new(None);
    after_polygpus_exit_handler(|| {
        KEPT.lock().expect("no holder panics").take();
        std::thread::sleep(Duration::from_millis(300));
    });
    fx.isolated(|| {
        let (stream, len) = (fx.stream()?, sized(16, 1) * MIB);
        let mut registered = fx.context.register(vec![0u32; len])?;
        (0..sized(200, 20))
            .try_for_each(|value| stream.fill(&mut registered, 0x0102_0300 + value))?;
        *KEPT.lock().expect("no holder panics") = Some(registered);
        std::mem::forget(stream);
        Ok(())
    })
}

fn threads_may_be_copying_at_exit(fx: &Fixture) -> Outcome {
    after_polygpus_exit_handler(|| std::thread::sleep(Duration::from_millis(300)));
    fx.isolated(|| {
        for job in 0..3 {
            let (context, stream, len) = (fx.context.clone(), fx.stream()?, sized(16, 3) * MIB);
            std::thread::spawn(move || -> polygpu::Result<()> {
                let data = vec![1u8; len];
                let (mut device, mut pinned) = (stream.alloc(len)?, context.alloc_pinned(len)?);
                loop {
                    match job {
                        0 => stream.copy(&device, &mut pinned)?,
                        1 => stream.upload_into(&data, &mut device)?,
                        _ => drop(stream.download(&device)?),
                    }
                    std::thread::sleep(Duration::from_micros(200));
                }
            });
        }
        std::thread::sleep(Duration::from_millis(100));
        Ok(())
    })
}

fn a_forked_child_drops_no_owner(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_REGISTRATION)?;
    fx.isolated(|| {
        let parent = std::process::id();
        let owner = || {
            Owner::new(move || {
                if std::process::id() != parent {
                    // SAFETY: `_exit` takes any status.
                    unsafe { libc::_exit(1) }
                }
            })
        };
        let (stream, lender) = (fx.stream()?, fx.stream()?);
        let registered = fx.context.register::<u8, _>(owner())?;
        // SAFETY: the memory is empty, and the stream is live to the end.
        let (memory, borrowed) = unsafe {
            let memory = interop::borrow_memory(&stream, DevicePtr::<u8>::NULL, 0, owner())?;
            (
                memory,
                interop::borrow_stream(&fx.context, interop::stream_handle(&lender)?, owner())?,
            )
        };
        let mut status = 0;
        // SAFETY: the child only drops, which must do nothing there, and then ends at once.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                drop((registered, memory, borrowed));
                libc::_exit(0);
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!(status, 0);
        drop(borrowed);
        Ok(fx.context.synchronize()?)
    })
}
