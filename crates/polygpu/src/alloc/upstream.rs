//! Where a context's heaps get their memory, and what giving it back costs.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::space::Space;
use crate::backend::{DeviceInfo, MemoryKind};
use crate::order::{Native, Pending, Release, Retired, RetiredList, StreamSet};
use crate::{Capabilities, Error, ErrorKind, Result, env};

/// What a context's heaps draw on.
pub(crate) struct Upstream {
    pub native: Arc<Native>,
    pub streams: Arc<StreamSet>,
    pub space: Arc<Space>,
    pub retired: RetiredList,
    pub total_bytes: usize,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(super) is_cpu: bool,
    pub(super) can_register: bool,
    pub(super) uses_pages: bool,
    /// The cost of freeing, unpinning and unloading.
    pub freeing: Release,
    /// The cost of unmapping.
    pub unmapping: Release,
}

/// Holds a resource whose release may wait for the device. Its drop retires that, and never waits.
pub(crate) struct Deferred<R: Any + Send> {
    resource: Option<R>,
    memory: (MemoryKind, usize),
    upstream: Weak<Upstream>,
}

impl<R: Any + Send> std::ops::Deref for Deferred<R> {
    type Target = R;

    fn deref(&self) -> &R {
        self.resource.as_ref().expect("only the drop takes it")
    }
}

impl<R: Any + Send> Drop for Deferred<R> {
    fn drop(&mut self) {
        if let Some(upstream) = self.upstream.upgrade() {
            let (kind, bytes) = self.memory;
            let retired = Retired::new(Pending::default(), bytes, self.resource.take());
            upstream.retired.push(upstream.freeing, Retired { kind, ..retired });
        }
    }
}

impl Upstream {
    pub(super) fn new(
        native: &Arc<Native>,
        streams: &Arc<StreamSet>,
        ordinal: usize,
        info: &DeviceInfo,
    ) -> Result<Arc<Self>> {
        let wants_pages = env::MEMORY_PAGES.switch()?;
        let cost = |waits| if waits { Release::WaitsForDevice } else { Release::Prompt };
        native.call(|driver| {
            Ok(Arc::new(Self {
                native: native.clone(),
                streams: streams.clone(),
                space: Space::new(native.clone(), ordinal),
                retired: RetiredList::new(streams.clone()),
                total_bytes: info.total_memory,
                is_cpu: info.is_cpu,
                can_register: info.capabilities.contains(Capabilities::HOST_REGISTRATION),
                uses_pages: info.capabilities.contains(Capabilities::VIRTUAL_MEMORY)
                    && !driver.unmapping_waits()
                    && wants_pages.unwrap_or(driver.prefers_pages()),
                freeing: cost(driver.freeing_waits()),
                unmapping: cost(driver.unmapping_waits()),
            }))
        })
    }

    /// `resource` holds this much memory, and no work uses it by the time that the result is dropped.
    pub fn defer<R: Any + Send>(
        self: &Arc<Self>,
        memory: (MemoryKind, usize),
        resource: R,
    ) -> Deferred<R> {
        Deferred { resource: Some(resource), memory, upstream: Arc::downgrade(self) }
    }

    pub(super) fn full(&self) -> Error {
        Error::new(ErrorKind::OutOfMemory, "the device has too little memory free")
    }
}
