//! The calls that have no case of their own, each beside the driver's nearest.

use std::ffi::c_void;
use std::hint::black_box;

use anyhow::Result;
use polygpu::{
    Argument, Buffer, CompileOptions, Copy2d, Event, HostBuffer, Image, Launch, Signals, Stream,
    interop,
};
use polygpu_sys::cuda::*;

use super::launch::LEN;
use crate::measure::{Race, Role, Row, time, time_to_completion};
use crate::raw::{Owned, Raw, cu, cu_get};
use crate::rig::{Binary, Rig, SOURCE};

const SMALL: usize = 1 << 10;
const LARGE: usize = 256 << 20;
const MIB: usize = 1 << 20;

struct Ours<'a> {
    rig: &'a Rig,
    stream: Stream,
    /// Of another stream, and done.
    event: Event,
    add: Binary,
    vectors: [Buffer<f32>; 2],
    a: Buffer<u8>,
    b: Buffer<u8>,
    pinned: HostBuffer<u8>,
    ordinary: Option<Vec<u8>>,
    signals: Signals<u32>,
    image: &'a Image,
}

struct Theirs<'a> {
    raw: &'a Raw,
    stream: CUstream,
    event: CUevent,
    timed: CUevent,
    add: CUfunction,
    a: CUdeviceptr,
    b: CUdeviceptr,
    pinned: *mut c_void,
    ordinary: *mut c_void,
    image: &'a Image,
}

/// A name, how many calls a sample has, and the call of each side.
type Call = (&'static str, usize, fn(&mut Ours<'_>) -> Result<()>, fn(&Theirs<'_>) -> Result<()>);

/// A row of [`CALLS`], from expressions whose results are dropped.
macro_rules! call {
    ($name:literal, $count:expr, |$ours:ident| $first:expr, |$theirs:ident| $($second:expr);+) => {
        (
            $name,
            $count,
            |$ours| {
                let _ = black_box($first);
                Ok(())
            },
            |$theirs| {
                $(let _ = black_box($second);)+
                Ok(())
            },
        )
    };
}

#[rustfmt::skip]
#[allow(clippy::unit_arg, clippy::let_unit_value, reason = "every result is treated alike")]
const CALLS: &[Call] = &[
    call!("record", 200, |o| o.stream.record()?, |t| cu!(t.raw, cuEventRecord(t.event, t.stream))),
    call!("record_timed", 200, |o| o.stream.record_timed()?, |t| cu!(t.raw, cuEventRecord(t.timed, t.stream))),
    call!("wait_event", 200, |o| o.stream.wait_event(&o.event)?, |t| cu!(t.raw, cuStreamWaitEvent(t.stream, t.event, 0))),
    call!("event_is_done", 200, |o| o.event.is_done()?, |t| cu!(t.raw, cuEventQuery(t.event))),
    call!("is_idle", 200, |o| o.stream.is_idle()?, |t| cu!(t.raw, cuStreamQuery(t.stream))),
    call!("synchronize", 200, |o| o.stream.synchronize()?, |t| t.raw.synchronize(t.stream)?),
    call!("context_synchronize", 200, |o| o.rig.context.synchronize()?, |t| cu!(t.raw, cuCtxSynchronize())),
    call!("stream", 20,
        |o| o.rig.context.stream().and_then(|it| it.fill(&mut o.b.slice_mut(..SMALL)?, 1).and(it.synchronize()))?,
        |t| { let it = t.raw.stream()?; cu!(t.raw, cuMemsetD8Async(t.b, 1, SMALL, it.handle)); t.raw.synchronize(it.handle)? }),
    call!("signal", 200, |o| o.stream.signal(&[o.signals.write(0, 1)])?, |t| t.write_word()?),
    call!("enqueue", 200,
        |o| interop::enqueue(&o.stream, &[Argument::writes(&o.b)], |_| ())?,
        |t| cu!(t.raw, cuEventRecord(t.event, t.stream))),
    call!("fill_1KiB", 200, |o| o.stream.fill(&mut o.b.slice_mut(..SMALL)?, 1)?, |t| cu!(t.raw, cuMemsetD8Async(t.b, 1, SMALL, t.stream))),
    call!("fill_256MiB", 2, |o| o.stream.fill(&mut o.b, 1)?, |t| cu!(t.raw, cuMemsetD8Async(t.b, 1, LARGE, t.stream))),
    call!("zeros_1KiB", 200,
        |o| o.stream.zeros::<u8>(SMALL)?,
        |t| { let it = cu_get!(t.raw, cuMemAllocAsync(SMALL, t.stream)); cu!(t.raw, cuMemsetD8Async(it, 0, SMALL, t.stream)); cu!(t.raw, cuMemFreeAsync(it, t.stream)) }),
    call!("copy_1KiB", 200, |o| o.stream.copy(&o.a.slice(..SMALL)?, &mut o.b.slice_mut(..SMALL)?)?, |t| cu!(t.raw, cuMemcpyDtoDAsync(t.b, t.a, SMALL, t.stream))),
    call!("copy_256MiB", 2, |o| o.stream.copy(&o.a, &mut o.b)?, |t| cu!(t.raw, cuMemcpyDtoDAsync(t.b, t.a, LARGE, t.stream))),
    call!("copy_2d_1KiB", 200, |o| o.stream.copy_2d(&o.a, &mut o.b, Copy2d::new(32, 32).source_pitch(64))?, |t| t.copy_square(32)?),
    call!("copy_2d_64MiB", 2, |o| o.stream.copy_2d(&o.a, &mut o.b, Copy2d::new(8192, 8192).source_pitch(16384))?, |t| t.copy_square(8192)?),
    call!("from_pinned_1KiB", 200, |o| o.stream.copy(&o.pinned.slice(..SMALL)?, &mut o.b.slice_mut(..SMALL)?)?, |t| cu!(t.raw, cuMemcpyHtoDAsync(t.b, t.pinned, SMALL, t.stream))),
    call!("to_pinned_1MiB", 20, |o| o.stream.copy(&o.a.slice(..MIB)?, &mut o.pinned)?, |t| cu!(t.raw, cuMemcpyDtoHAsync(t.pinned, t.a, MIB, t.stream))),
    call!("read_pinned_1KiB", 50,
        |o| { o.stream.copy(&o.a.slice(..SMALL)?, &mut o.pinned.slice_mut(..SMALL)?)?; o.pinned.read()?[0] },
        |t| cu!(t.raw, cuMemcpyDtoHAsync(t.pinned, t.a, SMALL, t.stream)); t.raw.synchronize(t.stream)?),
    call!("download_async_1KiB", 50, |o| pollster::block_on(o.stream.download_async(&o.a.slice(..SMALL)?))?, |t| t.download(SMALL)?),
    call!("download_async_1MiB", 10, |o| pollster::block_on(o.stream.download_async(&o.a.slice(..MIB)?))?, |t| t.download(MIB)?),
    call!("launch_cooperative", 100, |o| o.launch_cooperative()?, |t| t.launch_cooperative()?),
    call!("occupancy", 200, |o| o.add.occupancy(256, 0)?, |t| cu!(t.raw, cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut 0, t.add, 256, 0))),
    call!("free_memory", 20, |o| o.rig.context.free_memory()?, |t| cu!(t.raw, cuMemGetInfo(&mut 0, &mut 0))),
    call!("pointer_info", 200, |o| o.rig.context.pointer_info(o.a.device_ptr().address())?, |t| cu!(t.raw, cuMemGetAddressRange(&mut 0, &mut 0, t.a))),
    call!("alloc_pinned_1MiB", 2, |o| o.rig.context.alloc_pinned::<u8>(MIB)?, |t| t.raw.alloc_pinned(MIB)?),
    call!("alloc_uncached_64MiB", 2, |o| { drop(o.rig.context.alloc_uncached::<u8>(64 * MIB)?); o.rig.context.synchronize()? }, |t| t.raw.alloc(64 * MIB)?),
    call!("register_1MiB", 2, |o| o.register()?, |t| cu!(t.raw, cuMemHostRegister(t.ordinary, MIB, 3)); cu!(t.raw, cuMemHostUnregister(t.ordinary))),
    call!("load_module", 2, |o| o.load()?, |t| t.load()?),
];

impl Ours<'_> {
    fn launch_cooperative(&mut self) -> Result<()> {
        let ([x, y], launch) = (&mut self.vectors, Launch::linear(LEN).cooperative());
        // SAFETY: the buffers have `LEN` elements.
        Ok(unsafe { self.stream.launch(&self.add, launch, (&*x, &*x, y, LEN as u32)) }?)
    }

    fn register(&mut self) -> Result<()> {
        let memory = self.ordinary.take().unwrap_or_else(|| vec![1; MIB]);
        let pinned = self.rig.context.register(memory).map_err(polygpu::Error::from)?;
        self.ordinary = Some(pinned.into_owner().map_err(polygpu::Error::from)?);
        Ok(())
    }

    /// The synchronize has the module unloaded.
    fn load(&self) -> Result<()> {
        // SAFETY: the image is of `kernels.cu`.
        let _: Binary = unsafe { self.rig.context.load(self.image.as_bytes()) }?.kernel("add")?;
        Ok(self.rig.context.synchronize()?)
    }
}

impl Theirs<'_> {
    fn write_word(&self) -> Result<()> {
        let (operation, address) = (CU_STREAM_MEM_OP_WRITE_VALUE_32, self.pinned as CUdeviceptr);
        let mut write = CUstreamBatchMemOpParams { operation, address, ..Default::default() };
        cu!(self.raw, cuStreamBatchMemOp(self.stream, 1, &mut write, 0));
        Ok(())
    }

    fn copy_square(&self, side: usize) -> Result<()> {
        let copy = CUDA_MEMCPY2D {
            srcMemoryType: CU_MEMORYTYPE_DEVICE,
            srcDevice: self.a,
            srcPitch: 2 * side,
            dstMemoryType: CU_MEMORYTYPE_DEVICE,
            dstDevice: self.b,
            dstPitch: side,
            WidthInBytes: side,
            Height: side,
            ..Default::default()
        };
        cu!(self.raw, cuMemcpy2DAsync(&copy, self.stream));
        Ok(())
    }

    fn download(&self, bytes: usize) -> Result<Vec<u8>> {
        let mut target = vec![0; bytes];
        cu!(self.raw, cuMemcpyDtoHAsync(target.as_mut_ptr().cast(), self.a, bytes, self.stream));
        self.raw.synchronize(self.stream).map(|()| target)
    }

    fn launch_cooperative(&self) -> Result<()> {
        let count = LEN as u32;
        let mut arguments = crate::raw::arguments(&self.a, &self.a, &self.b, &count);
        let list = arguments.as_mut_ptr();
        cu!(
            self.raw,
            cuLaunchCooperativeKernel(self.add, 1, 1, 1, count, 1, 1, 0, self.stream, list)
        );
        Ok(())
    }

    fn load(&self) -> Result<()> {
        let module = cu_get!(self.raw, cuModuleLoadData(self.image.as_bytes().as_ptr().cast()));
        let _: CUfunction = cu_get!(self.raw, cuModuleGetFunction(module, c"add".as_ptr()));
        cu!(self.raw, cuModuleUnload(module));
        Ok(())
    }
}

pub fn others(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (context, stream) = (&rig.context, rig.context.stream()?);
    let image = &Image::compile(SOURCE, &context.device().target(), &CompileOptions::new())?;
    let mut ours = Ours {
        rig,
        event: context.stream()?.record()?,
        add: rig.module.kernel("add")?,
        vectors: [stream.zeros(LEN)?, stream.zeros(LEN)?],
        a: stream.zeros(LARGE)?,
        b: stream.zeros(LARGE)?,
        pinned: context.alloc_pinned(MIB)?,
        ordinary: None,
        signals: context.signals(1)?,
        stream,
        image,
    };
    let mut ordinary = vec![1u8; MIB];
    let owned = rig.peers.as_ref().map(|peers| -> Result<_> {
        let raw = &peers.raw;
        let handle = cu_get!(raw, cuEventCreate(CU_EVENT_DEFAULT));
        let timed = Owned { handle, release: &raw.functions.cuEventDestroy };
        let (stream, event, pinned) = (raw.stream()?, raw.event()?, raw.alloc_pinned(MIB)?);
        let (a, b) = (raw.alloc(LARGE)?, raw.alloc(LARGE)?);
        let theirs = Theirs {
            raw,
            stream: stream.handle,
            event: event.handle,
            timed: timed.handle,
            add: raw.function(c"add")?,
            a: a.handle,
            b: b.handle,
            pinned: pinned.handle,
            ordinary: ordinary.as_mut_ptr().cast(),
            image,
        };
        Ok((theirs, (stream, event, timed, a, b, pinned)))
    });
    let owned = owned.transpose()?;
    let row = |&(what, count, our_call, their_call): &Call| {
        let mut race = Race::default();
        race.add(Role::Polygpu, || {
            let stream = ours.stream.clone();
            time_to_completion(count, || our_call(&mut ours), || Ok(stream.synchronize()?))
        });
        if let Some((theirs, _)) = &owned {
            race.add(Role::Raw, move || {
                time_to_completion(
                    count,
                    || their_call(theirs),
                    || theirs.raw.synchronize(theirs.stream),
                )
            });
        }
        race.run(&format!("{name}_{what}"), 21)
    };
    CALLS.iter().map(row).collect()
}

/// Looking a kernel up by its name, in a module where that has been done before.
pub fn kernel_lookup(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let mut race = Race::default();
    race.add(Role::Polygpu, || {
        time(1000, || {
            let _: Binary = black_box(rig.module.kernel(black_box("add"))?);
            Ok(())
        })
    });
    if let Some(peers) = &rig.peers {
        race.add(Role::Raw, || time(1000, || peers.raw.function(black_box(c"add")).map(drop)));
        race.add(Role::Cudarc, || {
            time(1000, || Ok(peers.cudarc_module.load_function(black_box("add")).map(drop)?))
        });
    }
    Ok(vec![race.run(name, 100)?])
}
