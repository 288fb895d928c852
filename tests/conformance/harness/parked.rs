//! A stream that gets nowhere until the test says so.

use polygpu::{Capabilities, Context, DevicePtr, Kernel, Launch, Signals, Stream};

use super::{Outcome, require, sized};

/// Use it in an [isolated](super::Fixture::isolated) test. A call that waits for it then hangs,
/// which fails the test with no clock of its own.
pub struct Parked {
    pub stream: Stream,
    flag: Signals<u32>,
    _until: Kernel<(DevicePtr<u32>,)>,
}

impl Parked {
    /// Load all modules first: on NVIDIA, loading one waits for the kernels that are running.
    pub fn new(context: &Context) -> Outcome<Self> {
        let has_signals = context.device().capabilities().contains(Capabilities::SIGNALS);
        require(has_signals, "the device has no signals")?;
        let (stream, flag) = (context.stream()?, context.signals::<u32>(1)?);
        let until = context.compile(include_str!("../../kernels/parked.cu"))?.kernel("until")?;
        // A kernel, since polygpu cannot know that one waits. But a sanitizer runs one at a time.
        if sized(true, false) {
            // SAFETY: the kernel only reads the word.
            unsafe { stream.launch(&until, Launch::new(1, 1), (flag.device_ptr(),))? };
        } else {
            stream.signal(&[flag.wait_equal(0, 1)])?;
        }
        Ok(Self { stream, flag, _until: until })
    }

    /// Checks that it has been waiting all along, and lets it go on.
    pub fn release(&self) -> Outcome {
        assert!(!self.stream.is_idle()?, "the stream did not wait");
        Ok(self.flag.store(0, 1)?)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        // Only a dead context refuses, and the test has reported that.
        let _ = self.flag.store(0, 1);
    }
}
