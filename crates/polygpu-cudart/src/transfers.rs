//! Copies and fills, of one row or of several.

use std::{ptr, slice};

use polygpu::{AsView, Buffer, Context, Copy2d, DevicePtr, MemoryKind, Stream, View, interop};

use crate::devices::Device;
use crate::errors::{Code, Outcome, call};
use crate::handles::Handle;
use crate::memory::{MEMORY, Tail};
use crate::read;
use crate::streams::Queue;

/// One side of a copy.
#[derive(Clone, Copy)]
#[repr(C)]
struct Rows {
    start: *mut u8,
    pitch: usize,
}

/// How many bytes of how many rows.
#[derive(Clone, Copy)]
struct Size {
    width: usize,
    rows: usize,
}

/// A `cudaMemcpyKind`.
const TO_DEVICE: i32 = 1;
const TO_HOST: i32 = 2;
const ON_DEVICE: i32 = 3;
const INFERRED: i32 = 4;

/// What is at a side's address.
enum Found {
    Known(Tail),
    /// Another library's device memory.
    Borrowed(Buffer<u8>),
    Ordinary,
}

struct Side {
    rows: Rows,
    /// From the first byte to the last.
    span: usize,
    found: Found,
}

impl Side {
    fn new(
        rows: Rows,
        Size { width, rows: count }: Size,
        is_devices: bool,
        stream: &Stream,
    ) -> Outcome<Self> {
        if count > 1 && rows.pitch < width {
            return Err(Code::INVALID_PITCH
                .because(format!("a pitch of {} is less than the width of {width}", rows.pitch)));
        }
        let address = rows.start.expose_provenance() as u64;
        let span = (count - 1).checked_mul(rows.pitch).and_then(|it| it.checked_add(width));
        let missing = |what: &str| {
            Code::INVALID_VALUE
                .because(format!("{count} × {width} bytes at {address:#x} are not within {what}"))
        };
        let span = span
            .filter(|&it| address != 0 && it <= isize::MAX as usize)
            .ok_or_else(|| missing("memory"))?;
        let known = read(&MEMORY).find(address);
        let found = match known {
            Some(place) if place.view().len() < span => return Err(missing("their allocation")),
            // To another device, pinned memory is like any of the host's.
            Some(place)
                if place.kind() == MemoryKind::Pinned
                    && place.view().context() != stream.context() =>
            {
                Found::Ordinary
            }
            Some(place) => Found::Known(place),
            None => match stream.context().pointer_info(address)?.map(|it| it.kind) {
                None if is_devices => return Err(missing("a device's memory")),
                None | Some(MemoryKind::Pinned) => Found::Ordinary,
                // SAFETY: C++ passes memory that is there, and orders its other uses.
                Some(_) => Found::Borrowed(unsafe {
                    interop::borrow_memory(stream, DevicePtr::new(address), span, ())
                }?),
            },
        };
        Ok(Self { rows, span, found })
    }

    fn view(&self) -> Option<View<'_, u8>> {
        match &self.found {
            Found::Known(place) => place.view().slice(..self.span).ok(),
            Found::Borrowed(buffer) => Some(buffer.as_view()),
            Found::Ordinary => None,
        }
    }

    /// Its kind, unless it is ordinary memory.
    fn kind(&self) -> Option<MemoryKind> {
        if let Found::Known(place) = &self.found {
            Some(place.kind())
        } else {
            self.view().map(|_| MemoryKind::Device)
        }
    }

    fn is_on_host(&self) -> bool {
        matches!(self.kind(), None | Some(MemoryKind::Pinned))
    }

    fn is_packed(&self, size: Size) -> bool {
        size.rows == 1 || self.rows.pitch == size.width
    }
}

impl Size {
    fn between(self, source_pitch: usize, target_pitch: usize) -> Copy2d {
        let pitch = |it: usize| if self.rows == 1 { self.width } else { it };
        Copy2d::new(self.width, self.rows)
            .source_pitch(pitch(source_pitch))
            .target_pitch(pitch(target_pitch))
    }

    /// # Safety
    /// Both sides are host memory with rows of this size, which nothing else is using.
    unsafe fn copy_on_host(self, to: Rows, from: Rows) {
        // SAFETY: as the caller promises.
        (0..self.rows).for_each(|row| unsafe {
            ptr::copy(from.start.add(row * from.pitch), to.start.add(row * to.pitch), self.width)
        });
    }
}

/// Has `work` done in the order of `stream`, on a stream of `context`.
fn within(context: &Context, stream: &Stream, work: impl FnOnce(&Stream) -> Outcome) -> Outcome {
    if context == stream.context() {
        return work(stream);
    }
    stream.synchronize()?;
    Queue::default_of(Device::of(context))?
        .submit(|other| work(other).and_then(|()| Ok(other.synchronize()?)))
}

/// # Safety
/// A side that is host memory has rows of `size`. The target is writable, and overlaps no source row.
unsafe fn copy(stream: &Stream, to: &Side, from: &Side, size: Size) -> Outcome {
    let Size { width, rows } = size;
    let packed = |bytes: &mut [u8]| Rows { start: bytes.as_mut_ptr(), pitch: width };
    // SAFETY: as the caller promises, and the host touches its side only once the stream is idle.
    unsafe {
        match (to.view().map(|it| it.assume_mut()), from.view()) {
            (Some(mut target), Some(source)) if !(to.is_on_host() && from.is_on_host()) => {
                if source.context() == target.context() {
                    let shape = size.between(from.rows.pitch, to.rows.pitch);
                    return within(source.context(), stream, |stream| {
                        Ok(stream.copy_2d(&source, &mut target, shape)?)
                    });
                }
                let context = if source.context() == stream.context() {
                    source.context()
                } else {
                    target.context()
                };
                let Size { width, rows } = if to.is_packed(size) && from.is_packed(size) {
                    Size { width: to.span, rows: 1 }
                } else {
                    size
                };
                within(context, stream, |stream| {
                    (0..rows).try_for_each(|row| {
                        let (from, to) = (row * from.rows.pitch, row * to.rows.pitch);
                        Ok(stream.copy_across(
                            &source.slice(from..from + width)?,
                            &mut target.slice_mut(to..to + width)?,
                        )?)
                    })
                })
            }
            (Some(mut target), None) if !to.is_on_host() => {
                within(target.context(), stream, |stream| {
                    if to.is_packed(size) && from.is_packed(size) {
                        return Ok(stream.upload_into(
                            slice::from_raw_parts(from.rows.start, from.span),
                            &mut target,
                        )?);
                    }
                    let mut bytes = vec![0; width * rows];
                    size.copy_on_host(packed(&mut bytes), from.rows);
                    Ok(stream.copy_2d(
                        &stream.upload(&bytes)?,
                        &mut target,
                        size.between(width, to.rows.pitch),
                    )?)
                })
            }
            (None, Some(source)) if !from.is_on_host() => {
                within(source.context(), stream, |stream| {
                    if to.is_packed(size) && from.is_packed(size) {
                        return Ok(stream.download_into(
                            &source,
                            slice::from_raw_parts_mut(to.rows.start, to.span),
                        )?);
                    }
                    let mut gathered = stream.alloc(width * rows)?;
                    stream.copy_2d(&source, &mut gathered, size.between(from.rows.pitch, width))?;
                    size.copy_on_host(to.rows, packed(&mut stream.download(&gathered)?));
                    Ok(())
                })
            }
            _ => Ok(stream.synchronize().map(|()| size.copy_on_host(to.rows, from.rows))?),
        }
    }
}

/// A copy that `waits` returns when the host may use its own side, as `cudaMemcpy` does.
#[unsafe(no_mangle)]
unsafe extern "C" fn polygpu_cudart_copy(
    to: Rows,
    from: Rows,
    width: usize,
    rows: usize,
    kind: i32,
    stream: Handle,
    waits: bool,
) -> Code {
    call(|| {
        let (queue, size) = (Queue::of(stream)?, Size { width, rows });
        if !(0..=INFERRED).contains(&kind) {
            return Err(Code::INVALID_DIRECTION.because(format!("{kind} is no kind of copy")));
        }
        if width == 0 || rows == 0 {
            return Ok(());
        }
        queue.submit(|stream| {
            let to = Side::new(to, size, matches!(kind, TO_DEVICE | ON_DEVICE), stream)?;
            let from = Side::new(from, size, matches!(kind, TO_HOST | ON_DEVICE), stream)?;
            // SAFETY: C++ owes that of a copy's arguments.
            unsafe { copy(stream, &to, &from, size) }?;
            let host_sees = |side: &Side| side.kind().is_some_and(|it| it != MemoryKind::Device);
            if waits && (host_sees(&to) || host_sees(&from)) {
                Ok(stream.synchronize()?)
            } else {
                Ok(())
            }
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn polygpu_cudart_fill(
    to: Rows,
    value: i32,
    width: usize,
    rows: usize,
    stream: Handle,
    waits: bool,
) -> Code {
    call(|| {
        let (queue, size) = (Queue::of(stream)?, Size { width, rows });
        if width == 0 || rows == 0 {
            return Ok(());
        }
        queue.submit(|stream| {
            let to = Side::new(to, size, true, stream)?;
            let view = to.view().ok_or_else(|| {
                Code::INVALID_VALUE.because("the device cannot reach that pinned memory")
            })?;
            // SAFETY: C++ passes memory that it may write.
            let mut target = unsafe { view.assume_mut() };
            within(view.context(), stream, |stream| {
                if to.is_packed(size) {
                    return Ok(stream.fill(&mut target, value as u8)?);
                }
                let mut packed = stream.alloc(width * rows)?;
                stream.fill(&mut packed, value as u8)?;
                Ok(stream.copy_2d(&packed, &mut target, size.between(width, to.rows.pitch))?)
            })?;
            if waits && to.kind() != Some(MemoryKind::Device) {
                Ok(stream.synchronize()?)
            } else {
                Ok(())
            }
        })
    })
}
