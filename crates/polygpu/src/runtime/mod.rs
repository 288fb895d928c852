mod host_options;
mod properties;
pub use host_options::HostOptions;
pub use properties::{Backend, Capabilities, Limits, PciAddress, Uuid, Version};
