//! Many slices and ranges of files, uploaded as one job.

use std::collections::HashMap;
use std::fmt;

use bytemuck::Pod;

use super::chunks::{HostSide, Piece};
use super::pipeline::Direction;
use super::{DataFile, same_length};
use crate::Result;
use crate::backend::address;
use crate::memory::{AsViewMut, Buffer, Region, ViewMut};
use crate::order::{Deadline, Lease, Span, Tracker};
use crate::stream::Stream;

/// Slices and ranges of files, each with its target, for [`Stream::upload_all`].
///
/// Small pieces share the threads and the staging memory of one large copy, so a checkpoint of many
/// tensors loads nearly as fast as a single one. Add the targets in the order that they were allocated:
/// those that are neighbours in memory go to the device as one copy.
///
/// Targets may be in a sleeping pool that is awake. Parts of a buffer that lie between them stay free
/// for other work.
///
/// ```
/// use polygpu::{DataFile, Uploads};
///
/// # let path = std::env::temp_dir().join(format!("polygpu-{}.bin", std::process::id()));
/// # std::fs::write(&path, [0u8, 0, 1, 2, 3, 4])?;
/// let (stream, file) = (polygpu::Context::gpu_or_host()?.stream()?, DataFile::open(&path)?);
/// let (mut weights, mut scale) = (stream.alloc::<u8>(4)?, stream.alloc::<f32>(1)?);
/// let mut uploads = Uploads::new();
/// uploads.file(&file, 2, &mut weights)?.slice(&[0.5], &mut scale)?;
/// uploads.on_progress(|done, total| println!("{done} of {total} bytes"));
/// stream.upload_all(uploads)?;
/// assert_eq!(stream.download(&weights)?, [1, 2, 3, 4]);
/// # std::fs::remove_file(path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Uploads<'a> {
    pieces: Vec<Piece<'a>>,
    targets: Vec<Region<'a>>,
    progress: Option<Box<dyn FnMut(u64, u64) + 'a>>,
}

impl<'a, B: AsViewMut> From<&'a mut B> for ViewMut<'a, B::Element> {
    fn from(memory: &'a mut B) -> Self {
        memory.as_view_mut()
    }
}

impl<'a> Uploads<'a> {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, host: HostSide<'a>, target: Region<'a>) -> &mut Self {
        let gap = self.targets.last().and_then(|last| last.padding_before(&target));
        self.pieces.push(Piece { host, device: target.place(), bytes: target.bytes, gap });
        self.targets.push(target);
        self
    }

    /// Adds a copy of `source` over `target`, which has the same length.
    pub fn slice<T: Pod>(
        &mut self,
        source: &'a [T],
        target: impl Into<ViewMut<'a, T>>,
    ) -> Result<&mut Self> {
        let target = target.into();
        same_length(source.len(), target.len())?;
        Ok(self.add(HostSide::Memory(address(source.as_ptr())), target.region()))
    }

    /// Adds a read of as many bytes as `target` has, from `offset` on, which need not be aligned.
    /// It is refused if the file is too short.
    pub fn file<T: Pod>(
        &mut self,
        file: &'a DataFile,
        offset: u64,
        target: impl Into<ViewMut<'a, T>>,
    ) -> Result<&mut Self> {
        let target = target.into().region();
        file.expect_within(offset, target.bytes)?;
        Ok(self.add(HostSide::File(file, offset), target))
    }

    /// Has `report` called now and then with the bytes that are done and their total, on the thread
    /// that uploads. After a success, the last call has the two equal.
    pub fn on_progress(&mut self, report: impl FnMut(u64, u64) + 'a) -> &mut Self {
        self.progress = Some(Box::new(report));
        self
    }

    /// The spans of each allocation that it writes, in order. The parts between them stay free.
    fn spans(&self) -> Vec<(&'a Tracker, Vec<Span>)> {
        let mut all = HashMap::new();
        let uses = self.targets.iter().map(|target| target.access.tracked());
        for usage in uses.filter(|usage| !usage.span.is_empty()) {
            let entry = all.entry(std::ptr::from_ref(usage.tracker));
            entry.or_insert((usage.tracker, Vec::new())).1.push(usage.span);
        }
        for (_, spans) in all.values_mut() {
            spans.sort_unstable();
            spans.dedup_by(|next, last| {
                let joins = next.start <= last.end;
                if joins {
                    last.end = last.end.max(next.end);
                }
                joins
            });
        }
        all.into_values().collect()
    }
}

impl fmt::Debug for Uploads<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Uploads({} pieces)", self.pieces.len())
    }
}

impl Stream {
    /// Waits for the stream and for the work on the targets, makes all the copies, and returns when
    /// they are done. No file is read into memory whole.
    ///
    /// It uses the [threads](crate::TransferOptions) of large copies, and shares them evenly with other
    /// threads' copies. After an error, the targets have arbitrary contents.
    pub fn upload_all(&self, mut uploads: Uploads<'_>) -> Result<()> {
        let (timeline, context) = (self.timeline()?, self.context());
        let accesses = uploads.targets.iter().map(|target| target.access);
        let order = || {
            self.submit(accesses.clone(), |_, _| Ok(()))?;
            timeline.synchronize(Deadline::Never)
        };
        // Waiting first, with no lease, holds nobody up who would end the wait.
        order()?;
        let leases = Lease::take_scattered(&uploads.spans())?;
        order()?;
        let total = uploads.pieces.iter().map(|piece| piece.bytes as u64).sum();
        let mut report = |done| uploads.progress.iter_mut().for_each(|report| report(done, total));
        // SAFETY: the sources are borrowed, and the leases give this call the targets.
        unsafe {
            context.pipeline().run(context, Direction::Upload, &uploads.pieces, &mut report)
        }?;
        drop(leases);
        report(total);
        self.conclude_wait()
    }

    /// Fills `target` from `file`, from `offset` on. It is [`upload_all`](Self::upload_all) of one range.
    pub fn load_into<T: Pod>(
        &self,
        file: &DataFile,
        offset: u64,
        target: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        let mut uploads = Uploads::new();
        uploads.file(file, offset, target)?;
        self.upload_all(uploads)
    }

    /// A new buffer with the `len` elements at `offset` of `file`. See [`load_into`](Self::load_into).
    pub fn load<T: Pod>(&self, file: &DataFile, offset: u64, len: usize) -> Result<Buffer<T>> {
        file.expect_within(offset, crate::memory::byte_size::<T>(len)?)?;
        let mut buffer = self.alloc(len)?;
        self.load_into(file, offset, &mut buffer).map(|()| buffer)
    }
}
