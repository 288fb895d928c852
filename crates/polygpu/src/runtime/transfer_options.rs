//! What large copies may use.

use crate::{Error, Result, env};

/// What a context's large uploads and downloads may use, for
/// [`Context::set_transfer_options`](crate::Context::set_transfer_options).
///
/// In a parallel copy, several threads stage chunks through pinned memory. Threads and staging memory
/// start on first need, and copies that run at the same time share the threads evenly. A download of up
/// to 32 MiB is queued whole by the calling thread, so that it never waits for a thread that is slow to
/// wake. The driver makes the copy instead if there is one thread, or if the slice is pinned already.
/// The host backend's single copies use one thread by default.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// context.set_transfer_options(&polygpu::TransferOptions::new().threads(4))?;
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct TransferOptions {
    pub(crate) threads: Option<usize>,
    pub(crate) staging_bytes: usize,
}

impl Default for TransferOptions {
    fn default() -> Self {
        Self { threads: None, staging_bytes: 64 << 20 }
    }
}

impl TransferOptions {
    const MAX_THREADS: usize = 256;

    /// A thread for each core that the process may use, up to 16, and 64 MiB of staging memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many threads copy, the caller's included, up to 256. With 1, the driver does it all.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count);
        self
    }

    /// The most pinned memory that the threads share. Each needs at least 512 KiB.
    pub fn staging_bytes(mut self, bytes: usize) -> Self {
        self.staging_bytes = bytes;
        self
    }

    /// The defaults, as `POLYGPU_COPY_THREADS` and `POLYGPU_STAGING_BYTES` change them.
    pub(crate) fn from_env() -> Result<Self> {
        let staging_bytes = env::STAGING_BYTES.parse()?.unwrap_or(Self::default().staging_bytes);
        let options = Self { threads: env::COPY_THREADS.parse()?, staging_bytes };
        options.validate().map(|()| options).map_err(|error| error.context("POLYGPU_COPY_THREADS"))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        match self.threads {
            Some(count) if !(1..=Self::MAX_THREADS).contains(&count) => Err(Error::invalid(
                format!("a copy uses 1 to {} threads, not {count}", Self::MAX_THREADS),
            )),
            _ => Ok(()),
        }
    }
}
