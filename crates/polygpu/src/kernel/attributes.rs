//! What a launch may ask for beyond its dimensions, and whether it gets it.

use super::Dim3;
use super::function::Function;
use crate::backend::{Attributes, LaunchShape};
use crate::{Capabilities, Error, ErrorKind, Result};

/// What to do about a launch attribute on a device that lacks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Need {
    /// Fail with [`ErrorKind::Unsupported`].
    Required,
    /// Launch without it.
    Preferred,
}

const MAX_CLUSTER_BLOCKS: i32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RequestedAttributes {
    pub cooperative: bool,
    pub dependent: Option<Need>,
    cluster: Option<([i8; 3], Need)>,
}

impl RequestedAttributes {
    pub const NONE: Self = Self { cooperative: false, dependent: None, cluster: None };

    #[inline]
    pub fn any(&self) -> bool {
        self.cooperative || self.dependent.is_some() || self.cluster.is_some()
    }

    #[inline]
    pub fn set_cluster(&mut self, Dim3(blocks): Dim3, need: Need) {
        self.cluster = Some((blocks.map(|n| n.clamp(i8::MIN.into(), i8::MAX.into()) as i8), need));
    }

    /// `shape`, with the attributes that the device has, if it suits them and the kernel's own cluster.
    #[inline(never)]
    pub fn grant(&self, function: &Function, shape: LaunchShape) -> Result<LaunchShape> {
        let device = function.module.context().device();
        let has = |capability, need| match need {
            Need::Required => device.require(capability).map(|()| true),
            Need::Preferred => Ok(device.capabilities().contains(capability)),
        };
        let refuse = |problem: String| {
            Err(Error::new(
                ErrorKind::InvalidLaunch,
                format!("cannot launch `{}`: {problem}", function.name),
            ))
        };
        let (grid, mut attributes) = (shape.grid, Attributes::default());
        let own = function.cluster.map(|blocks| blocks.map(i32::from));
        let asked = self.cluster.map(|(blocks, _)| blocks.map(i32::from));
        if let Some((own, asked)) = own.zip(asked).filter(|(own, asked)| own != asked) {
            return refuse(format!("its `__cluster_dims__` are {own:?}, and not {asked:?}"));
        }
        // Checked on every device, so that a launch which passes on one passes on all.
        if let Some(blocks) = own.or(asked) {
            let count: i32 = blocks.iter().product();
            if blocks.iter().any(|&n| n < 1) || count > MAX_CLUSTER_BLOCKS {
                return refuse(format!("a cluster has 1 to {MAX_CLUSTER_BLOCKS} blocks"));
            }
            if (0..3).any(|axis| !grid[axis].is_multiple_of(blocks[axis] as u32)) {
                let whose = if own.is_some() { "its own " } else { "" };
                return refuse(format!(
                    "{whose}clusters of {blocks:?} do not divide the grid of {grid:?}"
                ));
            }
        }
        if let Some((blocks, need)) = self.cluster {
            attributes.cluster =
                has(Capabilities::CLUSTERS, need)?.then(|| blocks.map(|n| n as u8));
        }
        if let Some(need) = self.dependent {
            attributes.early_start = has(Capabilities::DEPENDENT_LAUNCH, need)?;
        }
        if self.cooperative {
            attributes.cooperative = has(Capabilities::COOPERATIVE_LAUNCH, Need::Required)?;
            let threads = shape.block.iter().product();
            let most = function.resident_blocks(threads, shape.shared_bytes, attributes.cluster)?;
            let blocks: u128 = grid.map(u128::from).iter().product();
            if blocks > most.into() {
                return refuse(format!(
                    "the cooperative grid has {blocks} blocks, but the device's limit for them is {most}"
                ));
            }
        }
        Ok(LaunchShape { attributes, ..shape })
    }
}
