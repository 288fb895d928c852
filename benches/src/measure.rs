//! Running contenders in turns, so that drift hits them all alike.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Who does the work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Polygpu,
    Raw,
    Cudarc,
    /// What the hardware allows, where the raw driver's own route falls short of that.
    Limit,
}

impl Role {
    pub const ALL: [(Role, &str); 4] = [
        (Role::Polygpu, "polygpu"),
        (Role::Raw, "raw"),
        (Role::Cudarc, "cudarc"),
        (Role::Limit, "limit"),
    ];
}

/// The cost of one operation.
#[derive(Clone, Copy)]
pub struct Cost {
    pub wall_ns: f64,
    /// Of all the process's threads.
    pub cpu_ns: f64,
}

impl Cost {
    /// A figure that has no CPU time.
    pub fn plain(figure: f64) -> Self {
        Self { wall_ns: figure, cpu_ns: f64::NAN }
    }

    /// The share of one among `count` operations.
    pub fn each_of(self, count: usize) -> Self {
        Self { wall_ns: self.wall_ns / count as f64, cpu_ns: self.cpu_ns / count as f64 }
    }
}

/// The 99.9th percentile.
pub fn slowest_in_a_thousand(mut times: Vec<Duration>) -> Cost {
    times.sort_unstable();
    Cost::plain(times[(times.len() - 1) * 999 / 1000].as_nanos() as f64)
}

/// Times `count` runs of `operation`.
pub fn time(count: usize, mut operation: impl FnMut() -> Result<()>) -> Result<Cost> {
    let cpu = cpu_time();
    let start = Instant::now();
    for _ in 0..count {
        operation()?;
    }
    let (wall, cpu) = (start.elapsed(), cpu_time() - cpu);
    let each = |total: Duration| total.as_nanos() as f64 / count as f64;
    Ok(Cost { wall_ns: each(wall), cpu_ns: each(cpu) })
}

/// [`time`], and then `finish` outside the time.
pub fn time_then(
    count: usize,
    operation: impl FnMut() -> Result<()>,
    finish: impl FnOnce() -> Result<()>,
) -> Result<Cost> {
    let cost = time(count, operation)?;
    finish().map(|()| cost)
}

/// [`time`], with `finish` within the time.
pub fn time_to_completion(
    count: usize,
    mut operation: impl FnMut() -> Result<()>,
    mut finish: impl FnMut() -> Result<()>,
) -> Result<Cost> {
    let whole = time(1, || (0..count).try_for_each(|_| operation()).and_then(|()| finish()))?;
    Ok(whole.each_of(count))
}

/// Runs this program again, as `prepare` sets it up, for the two figures that it prints.
pub fn figures_of_child(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<(f64, f64)> {
    let output = prepare(&mut Command::new(std::env::current_exe()?)).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    let (first, second) = text.trim().split_once(' ').context("the child printed no figures")?;
    Ok((first.parse()?, second.parse()?))
}

/// The same, for the cost that it [prints](time_as_child).
pub fn in_child(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<Cost> {
    figures_of_child(prepare).map(|(wall_ns, cpu_ns)| Cost { wall_ns, cpu_ns })
}

pub fn time_as_child(operation: impl FnMut() -> Result<()>) -> Result<()> {
    time(1, operation).map(|cost| println!("{} {}", cost.wall_ns, cost.cpu_ns))
}

fn cpu_time() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the output is a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

type Sampler<'a> = Box<dyn FnMut() -> Result<Cost> + 'a>;

/// The contenders of one case.
#[derive(Default)]
pub struct Race<'a>(Vec<(Role, Sampler<'a>)>);

impl<'a> Race<'a> {
    pub fn add(&mut self, role: Role, sample: impl FnMut() -> Result<Cost> + 'a) {
        self.0.push((role, Box::new(sample)));
    }

    /// One round to warm up, then `rounds` in which a different contender goes first each time.
    pub fn run(mut self, name: &str, rounds: usize) -> Result<Row> {
        let mut samples: Vec<_> = self.0.iter().map(|(role, _)| (*role, Vec::new())).collect();
        for round in 0..=rounds {
            for turn in 0..self.0.len() {
                let index = (round + turn) % self.0.len();
                let cost = self.0[index].1()?;
                samples[index].1.extend((round > 0).then_some(cost));
            }
        }
        Ok(Row::new(name, samples))
    }
}

/// The samples of one case.
#[derive(Clone)]
pub struct Row {
    pub name: String,
    /// What one operation moves, if the case is about a rate.
    pub bytes: Option<usize>,
    /// Its figures are sizes, and not times.
    is_size: bool,
    samples: Vec<(Role, Vec<Cost>)>,
}

impl Row {
    pub fn new(name: &str, samples: Vec<(Role, Vec<Cost>)>) -> Self {
        Self { name: name.into(), bytes: None, is_size: false, samples }
    }

    pub fn with(mut self, role: Role, samples: Vec<Cost>) -> Self {
        self.samples.push((role, samples));
        self
    }

    pub fn counting_bytes(self) -> Self {
        Self { is_size: true, ..self }
    }

    /// Makes its figures rates, of an operation that moves `bytes`.
    pub fn moving(self, bytes: usize) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    fn of(&self, role: Role) -> Option<&[Cost]> {
        self.samples.iter().find(|(whose, _)| *whose == role).map(|(_, costs)| &costs[..])
    }

    pub fn unit(&self) -> &'static str {
        match self.bytes {
            Some(_) => "GB/s",
            None if self.is_size => "bytes",
            None => "ns",
        }
    }

    pub fn figure(&self, role: Role) -> Option<f64> {
        let nanoseconds = median(self.of(role)?.iter().map(|cost| cost.wall_ns));
        Some(self.bytes.map_or(nanoseconds, |bytes| bytes as f64 / nanoseconds))
    }

    pub fn cpu_ns(&self, role: Role) -> Option<f64> {
        Some(median(self.of(role)?.iter().map(|cost| cost.cpu_ns)))
    }

    /// polygpu's time over `role`'s, taken round by round.
    pub fn time_ratio(&self, role: Role) -> Option<f64> {
        let pairs = self.of(Role::Polygpu)?.iter().zip(self.of(role)?);
        Some(median(pairs.map(|(ours, theirs)| ours.wall_ns / theirs.wall_ns)))
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
