//! The cost of an operation among ten times the usual number of objects.

use anyhow::Result;
use polygpu::vmm::{Location, Mapping, PhysicalMemory, Protection, Reservation};
use polygpu::{Buffer, Capabilities, Device, Launch, Stream};

use super::launch::LEN;
use crate::measure::{Race, Role, Row, time_then};
use crate::rig::{Binary, Rig, SOURCE};

const BUFFERS: usize = 1000;
const STREAMS: usize = 16;
const MAPPINGS: usize = 100;

/// A context of its own, with `scale` times the usual objects. Every stream has written `shared`.
struct Crowd {
    streams: Vec<Stream>,
    buffers: Vec<Buffer<f32>>,
    shared: Buffer<f32>,
    add: Binary,
    range: Reservation,
    page: PhysicalMemory,
    mappings: Vec<Mapping>,
}

impl Crowd {
    fn new(device: &Device, scale: usize) -> Result<Self> {
        let context = device.create_context()?;
        let streams =
            (0..STREAMS * scale).map(|_| context.stream()).collect::<Result<Vec<_>, _>>()?;
        // As many lie idle in the cache as are live.
        let sizes = (0..2 * BUFFERS * scale)
            .map(|index| streams[index % streams.len()].alloc(LEN << (index % 5)));
        let mut buffers = sizes.collect::<Result<Vec<_>, _>>()?;
        buffers.truncate(BUFFERS * scale);
        let mut shared = streams[0].alloc(LEN)?;
        for _ in 0..2 {
            streams.iter().try_for_each(|stream| stream.fill(&mut shared, 0.0))?;
        }
        let bytes = context.granularity(Location::Device)?;
        let (range, page) = (
            context.reserve((MAPPINGS * scale + 1) * bytes)?,
            context.alloc_physical(bytes, Location::Device, None)?,
        );
        // SAFETY: no work uses the mappings.
        let map = |index| unsafe { range.map(index * bytes, &page, Protection::ReadWrite) };
        let mappings = (0..MAPPINGS * scale).map(map).collect::<Result<_, _>>()?;
        Ok(Self {
            streams,
            buffers,
            shared,
            add: context.compile(SOURCE)?.kernel("add")?,
            range,
            page,
            mappings,
        })
    }

    /// With work on each stream in turn, each launch has to wait for another stream's.
    fn launch(&mut self, stream: usize) -> Result<()> {
        let arguments = (&self.buffers[0], &self.buffers[1], &mut self.shared, LEN as u32);
        // SAFETY: each buffer has at least `LEN` elements.
        Ok(unsafe { self.streams[stream].launch(&self.add, Launch::linear(LEN), arguments) }?)
    }
}

type Operation = fn(&mut Crowd, usize) -> Result<()>;

const OPERATIONS: [(&str, usize, Operation); 5] = [
    ("alloc", 1000, |crowd, turn| {
        Ok(crowd.streams[0].alloc::<f32>(LEN << (turn % 5)).map(drop)?)
    }),
    ("launch", 100, |crowd, _| crowd.launch(0)),
    ("launch_across", 100, |crowd, turn| crowd.launch(turn % STREAMS)),
    ("stream", 10, |crowd, _| Ok(crowd.shared.context().stream().map(drop)?)),
    ("map", 5, |crowd, _| {
        let offset = crowd.mappings.len() * crowd.page.bytes();
        // SAFETY: no work uses the mapping.
        Ok(unsafe { crowd.range.map(offset, &crowd.page, Protection::ReadWrite) }?.unmap()?)
    }),
];

/// `limit` is the same operation among the usual number.
pub fn operations(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let device = rig.context.device();
    if !device
        .capabilities()
        .contains(Capabilities::SEPARATE_CONTEXTS | Capabilities::VIRTUAL_MEMORY)
    {
        println!("{name}: skipped, since it needs separate contexts and virtual memory");
        return Ok(Vec::new());
    }
    let mut crowds = [Crowd::new(device, 10)?, Crowd::new(device, 1)?];
    let measure = |(what, count, operation): (&str, usize, Operation)| {
        let mut race = Race::default();
        for (role, crowd) in [Role::Polygpu, Role::Limit].into_iter().zip(&mut crowds) {
            race.add(role, move || {
                let (context, mut turns) = (crowd.shared.context().clone(), 0..);
                // With the context current, as on a thread that serves only it.
                polygpu::interop::enqueue(&crowd.streams[0].clone(), &[], |_| {
                    time_then(
                        count,
                        || operation(crowd, turns.next().unwrap_or(0)),
                        || Ok(context.synchronize()?),
                    )
                })?
            });
        }
        race.run(&format!("{name}_{what}"), 31)
    };
    OPERATIONS.into_iter().map(measure).collect()
}
