//! A shared buffer's descriptor is untrusted input. The offsets are those in `SharedDescriptor`'s docs.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use polygpu::share::{IpcHandle, SharedBuffer, SharedDescriptor, SharedOptions};
use polygpu::vmm::Transport;
use polygpu::{Capabilities, ErrorKind};

use crate::harness::*;

tests![
    a_descriptor_of_the_wrong_length_is_refused,
    a_descriptor_without_its_fd_is_refused,
    a_foreign_fd_is_refused,
    each_wrong_field_is_refused,
    a_size_beyond_the_memory_is_refused,
    random_damage_changes_nothing,
];

const LEN: usize = 1001;
const INVALID: ErrorKind = ErrorKind::InvalidArgument;

/// An exported buffer.
struct Sample<'a> {
    fx: &'a Fixture,
    shared: SharedBuffer<u32>,
    descriptor: SharedDescriptor,
}

impl<'a> Sample<'a> {
    fn new(fx: &'a Fixture) -> Outcome<Self> {
        fx.require(Capabilities::FD_SHARING)?;
        let options = SharedOptions::new().transport(Transport::Fd).signals(1);
        let (mut shared, stream) = (fx.context.alloc_shared(LEN, &options)?, fx.stream()?);
        stream.upload_into(&words(160, LEN), &mut shared)?;
        stream.synchronize()?;
        Ok(Self { fx, descriptor: shared.export()?, shared })
    }

    fn import_with(&self, bytes: &[u8], fd: OwnedFd) -> polygpu::Result<SharedBuffer<u32>> {
        self.fx.context.import_shared(&SharedDescriptor::from_bytes_and_fd(bytes, fd)?)
    }

    fn import(&self, bytes: &[u8]) -> polygpu::Result<SharedBuffer<u32>> {
        let fd = self.descriptor.fd().and_then(|fd| fd.try_clone_to_owned().ok());
        self.import_with(bytes, fd.expect("it has a file descriptor"))
    }

    fn patched(&self, offset: usize, field: &[u8]) -> Vec<u8> {
        let mut bytes = self.descriptor.to_bytes();
        bytes[offset..offset + field.len()].copy_from_slice(field);
        bytes
    }

    /// The buffer has its data, and can still be imported.
    fn check_unchanged(&self) -> Outcome {
        let stream = self.fx.stream()?;
        for buffer in [&self.shared, &self.import(&self.descriptor.to_bytes())?] {
            assert_same(&stream.download(buffer)?, &words(160, LEN));
        }
        Ok(())
    }
}

fn a_descriptor_of_the_wrong_length_is_refused(fx: &Fixture) -> Outcome {
    let sample = Sample::new(fx)?;
    let bytes = sample.descriptor.to_bytes();
    for len in 0..bytes.len() {
        assert_error(sample.import(&bytes[..len]), INVALID, &["cut short"]);
    }
    assert_error(sample.import(&bytes.repeat(2)), INVALID, &["too long"]);
    sample.check_unchanged()
}

fn a_descriptor_without_its_fd_is_refused(fx: &Fixture) -> Outcome {
    let sample = Sample::new(fx)?;
    let bytes = sample.descriptor.to_bytes();
    for (len, problem) in [(0, "cut short"), (50, "cut short"), (bytes.len(), "is missing")] {
        let (mut sender, receiver) = UnixStream::pair()?;
        sender.write_all(&bytes[..len])?;
        drop(sender);
        assert_error(SharedDescriptor::receive(&receiver), INVALID, &[problem]);
        assert_error(sample.descriptor.send(&receiver), ErrorKind::Io, &["send"]);
    }
    assert_error(IpcHandle::from_bytes(&bytes), INVALID, &["shared buffer"]);
    sample.check_unchanged()
}

fn a_foreign_fd_is_refused(fx: &Fixture) -> Outcome {
    let (sample, file) = (Sample::new(fx)?, tempfile::tempfile()?);
    file.set_len(sample.descriptor.bytes())?;
    // The socket's other end is closed.
    for fd in [file.into(), UnixStream::pair()?.0.into(), File::open("/dev/null")?.into()] {
        assert_error(sample.import_with(&sample.descriptor.to_bytes(), fd), INVALID, &["import"]);
    }
    sample.check_unchanged()
}

fn each_wrong_field_is_refused(fx: &Fixture) -> Outcome {
    let sample = Sample::new(fx)?;
    let (size, vendor) = (sample.descriptor.bytes(), sample.descriptor.to_bytes()[10]);
    for (offset, byte, problem) in [
        (0, b'x', "did not write"),
        (8, 2, "version 2"),
        (9, 2, "takes none"),
        (9, 5, "unknown"),
        (10, (vendor + 1) % 3, "backend"),
        (10, (vendor + 2) % 3, "backend"),
        (10, 3, "unknown"),
        (11, 2, "unknown"),
        (15, 1, "unknown"),
    ] {
        assert_error(sample.import(&sample.patched(offset, &[byte])), INVALID, &[problem]);
    }
    for (offset, number, problem) in [
        (16, 8, "8 bytes"),
        (24, size / 4 - 1, "elements do not fit"),
        (24, u64::MAX, "elements do not fit"),
        (32, size / 8 + 1, "signals do not fit"),
        (32, 1 << 61, "signals do not fit"),
        (40, 0, "do not fit"),
        (40, size + 8, "granularity"),
        (40, 1 << 63, "size"),
    ] {
        let bytes = sample.patched(offset, &number.to_le_bytes());
        assert_error(sample.import(&bytes), INVALID, &[problem]);
    }
    sample.check_unchanged()
}

fn a_size_beyond_the_memory_is_refused(fx: &Fixture) -> Outcome {
    let sample = Sample::new(fx)?;
    let bytes = sample.patched(40, &(2 * sample.descriptor.bytes()).to_le_bytes());
    assert_error(sample.import(&bytes), INVALID, &[]);
    sample.check_unchanged()
}

fn random_damage_changes_nothing(fx: &Fixture) -> Outcome {
    // In a child, since a wrong size that got through would fault.
    fx.isolated(|| {
        let (sample, stream) = (Sample::new(fx)?, fx.stream()?);
        sample.check_unchanged()?;
        let open_files = || std::fs::read_dir("/proc/self/fd").map(Iterator::count);
        let (free, files) = (fx.settled_memory()?, open_files()?);
        let (mut generator, mut accepted) = (fastrand::Rng::with_seed(161), 0);
        let rounds = sized(500, 40);
        for _ in 0..rounds {
            let mut bytes = sample.descriptor.to_bytes();
            for _ in 0..generator.usize(1..4) {
                // Mostly in the header and the numbers, where it matters.
                let end = if generator.u8(..4) == 0 { bytes.len() } else { 48 };
                bytes[generator.usize(..end)] ^= 1 << generator.u8(..8);
            }
            let Ok(buffer) = sample.import(&bytes) else { continue };
            // All that it claims can be read.
            assert!(4 * buffer.len() as u64 <= sample.descriptor.bytes(), "{bytes:?}");
            stream.download(&buffer.slice(buffer.len().saturating_sub(1)..)?)?;
            accepted += 1;
        }
        assert!(0 < accepted && accepted < rounds / 2, "{accepted} of {rounds} were accepted");
        fx.context.trim()?;
        fx.assert_free(free);
        // A driver may open a few files of its own.
        assert!(open_files()? <= files + 8, "file descriptors leaked");
        sample.check_unchanged()
    })
}
