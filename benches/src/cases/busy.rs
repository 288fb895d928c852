//! A server's requests, beside a stream that is never idle.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use polygpu::{Context, Kernel, Launch, Stream};

use crate::measure::{Cost, Race, Role, Row, slowest_in_a_thousand};
use crate::rig::Rig;

const REQUESTS: usize = 3000;

/// A kernel that takes as long as it is told.
pub struct Spinner {
    kernel: Kernel<(i64,)>,
    ticks_per_second: f64,
}

impl Spinner {
    pub fn new(context: &Context) -> Result<Self> {
        const TICKS: f64 = 5e7;
        let kernel = context.compile(include_str!("spin.cu"))?.kernel("spin")?;
        let (spinner, stream) = (Self { kernel, ticks_per_second: TICKS }, context.stream()?);
        // The first brings the clock up to speed.
        spinner.spin(&stream, Duration::from_secs(1))?;
        let start = stream.record_timed()?;
        spinner.spin(&stream, Duration::from_secs(1))?;
        let taken = stream.record_timed()?.elapsed_since(&start)?;
        Ok(Self { ticks_per_second: TICKS / taken.as_secs_f64(), ..spinner })
    }

    pub fn spin(&self, stream: &Stream, time: Duration) -> Result<()> {
        let ticks = (self.ticks_per_second * time.as_secs_f64()) as i64;
        // SAFETY: the kernel touches no memory.
        Ok(unsafe { stream.launch(&self.kernel, Launch::new(1, 1), (ticks,)) }?)
    }

    /// Keeps two kernels of 20 ms queued on a stream of their own, while `body` runs.
    fn beside<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let (stream, is_over) = (self.kernel.module().context().stream()?, AtomicBool::new(false));
        let launch = || self.spin(&stream, Duration::from_millis(20));
        launch()?;
        let feed = || -> Result<()> {
            while !is_over.load(Relaxed) {
                let earlier = stream.record()?;
                launch()?;
                earlier.synchronize_timeout(Duration::from_secs(10))?;
            }
            Ok(stream.synchronize()?)
        };
        thread::scope(|scope| {
            let feeder = scope.spawn(feed);
            let outcome = body();
            is_over.store(true, Relaxed);
            feeder.join().expect("the feeder panicked").and(outcome)
        })
    }
}

/// Each request has a pinned buffer of 4 KiB to 4 MiB, and a device buffer of up to 64 times that.
fn serve(stream: &Stream) -> Result<Cost> {
    let mut random = fastrand::Rng::with_seed(2);
    let mut request = || {
        let bytes = 2f64.powf(12.0 + 10.0 * random.f64()) as usize;
        let (room, start) = (bytes << random.u32(..7), Instant::now());
        let mut input = stream.context().alloc_pinned::<u8>(bytes)?;
        input.write()?[..4].fill(7);
        let mut buffer = stream.alloc::<u8>(room)?;
        stream.copy(&input, &mut buffer.slice_mut(..bytes)?)?;
        ensure!(stream.download(&buffer.slice(..4)?)? == [7; 4], "the copy was lost");
        drop((input, buffer));
        Ok(start.elapsed())
    };
    Ok(slowest_in_a_thousand((0..REQUESTS).map(|_| request()).collect::<Result<_>>()?))
}

/// The limit is the same requests on an idle device.
pub fn request(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (spinner, stream) = (Spinner::new(&rig.context)?, rig.context.stream()?);
    let mut race = Race::default();
    race.add(Role::Polygpu, || spinner.beside(|| serve(&stream)));
    race.add(Role::Limit, || serve(&stream));
    Ok(vec![race.run(name, 7)?])
}
