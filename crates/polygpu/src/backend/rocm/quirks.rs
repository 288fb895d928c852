//! All that depends on HIP's version: one row a quirk, decided when the library is loaded.
//!
//! Nothing else in the backend compares versions. A row without an upper end holds for the newest
//! release that is known, so an unknown newer one is treated like that. Where the release that
//! began or ended a quirk is not known, the row errs towards the side on which nothing breaks.
//!
//! Each row ends with its remedy. "Seen" means on HIP 6.4.3 or 7.2.4 with an emulated card. The other
//! releases of such a row, and all other rows, come from AMD's source, changelog and bug reports.

use std::ops::RangeBounds;
use std::path::Path;

use crate::Version;

/// Major, minor and patch, as ROCm numbers its releases.
type Release = (u32, u32, u32);

macro_rules! quirks {
    ($($(#[$symptom:meta])+ $name:ident: $releases:expr;)+) => {
        /// What the loaded release does that the backend must know of. The default is nothing.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub(super) struct Quirks {
            $($(#[$symptom])+ pub $name: bool,)+
        }

        impl Quirks {
            fn of_release(release: Release) -> Self {
                Self { $($name: RangeBounds::contains(&$releases, &release),)+ }
            }
        }
    };
}

quirks! {
    /// Creating physical memory for a file descriptor is refused, though the calls are exported.
    /// `FD_SHARING` is not claimed.
    refuses_fd_handles: ..(6, 2, 0);
    /// An import takes a pointer to the descriptor, and crashes on the number itself.
    /// Seen. The version chooses, and both ways are never tried.
    imports_fd_by_pointer: ..(7, 1, 0);
    /// A freed range is forgotten late, by its address, which erases a newer reservation there.
    /// Mapping into that one does nothing, and unmapping crashes.
    /// Seen. A range is never freed, and is used again.
    forgets_ranges_late: ..(7, 2, 1);
    /// Unmapping leaves the CPU's mapping of the memory behind, which keeps the memory taken.
    /// Seen. An empty mapping covers the range. Reports from hardware confirm only that freeing the
    /// range returns the memory, so from 7.2.1 a sleep does that too.
    unmap_leaves_cpu_mapping: (7, 0, 0)..(7, 15, 0);
    /// Access to a mapping may be refused if its size differs from that of the ones before it.
    /// Buffers grow in equal chunks. Otherwise access is set again from the run's first mapping.
    refuses_access_to_unequal_tail: (7, 0, 0)..;
    /// A fill that spans mappings is refused.
    /// One mapping is filled at a time.
    refuses_spanning_fill: ..(6, 4, 0);
    /// A fill of pinned memory waits for the stream, and is then made by the calling thread.
    /// Seen. Device memory is filled, and then copied.
    host_fill_waits: ..(7, 2, 0);
    /// ROCr, the layer below HIP, is shut down at exit. Before 7.0 that crashes if a mapping is
    /// left. Later releases do not wait for running kernels, and unmap their code and memory.
    /// Seen. A reference to ROCr is held, which keeps it from shutting down.
    shutdown_at_exit_crashes: ..;

    /// Every upload from ordinary memory waits for the stream, however small it is.
    /// Up to 64 KiB is staged through pinned memory.
    small_upload_waits: ..(6, 4, 0);
    /// Managed memory counts as the host's, and a copy from host to host waits for the stream.
    /// Seen. The copy goes through 1 MiB of device memory for each such stream, which a later stream
    /// reuses and the context's drop frees.
    managed_copy_waits: (6, 4, 0)..;

    /// A cooperative launch on a capturing stream runs at once.
    /// It is refused.
    cooperative_launch_escapes_capture: ..(7, 2, 0);
    /// Replaying a graph with branches reads out of bounds, if two of the streams that HIP made for
    /// them share the hardware queue of the one that it is replayed on.
    /// All forks are recorded on one stream.
    branching_replay_crashes: ..(7, 2, 0);
    /// A graph with branches is cut into segments for several streams, which then run out of order,
    /// or after the replay counts as finished. The results are wrong, and there is no error.
    /// Seen, and cured by `DEBUG_HIP_GRAPH_SEGMENT_SCHEDULING=0`, so HIP's scheduler is the cause. All
    /// forks are recorded on one stream.
    branching_replay_misorders: (7, 2, 0)..;
    /// Nodes are numbered without a lock. Two that threads make at once may get one number, and
    /// then a replay leaves one out.
    /// The process makes one node at a time, also for `enqueue_kernels`. A collective or `enqueue` may
    /// wait for another thread, and so cannot hold that lock.
    node_ids_race: ..(7, 14, 0);
    /// Instantiating recurses along the graph, so a long one overflows the thread's stack.
    /// A graph of over 256 nodes is instantiated on a thread with a stack to suit.
    instantiation_recurses: ..(7, 12, 0);
    /// Each update of a launch takes device memory for its arguments, until the executable goes.
    /// Seen. The graph is instantiated afresh once updates have taken 4 MiB, or 16 times what one update
    /// of each changed launch takes.
    updates_leak: (6, 2, 0)..;

    /// After a fault, every call on every device gives one status, which may be any of several
    /// that otherwise mean something harmless. Earlier releases abort the process instead.
    /// The status may be 1, 218, 701 or 999, and other queues run on. So after any error the current
    /// device is asked for, a second failure counts as a fault, and no host memory is freed from then
    /// on.
    faults_are_sticky: (7, 0, 0)..;
    /// hipRTC's linker opens the runtime as `libamdhip64.so`, a name that only development packages
    /// have. Without it, linking fails as if the code were wrong.
    /// Seen. The error is `Unavailable`, and says which link to make.
    linker_needs_unversioned_name: ..(7, 14, 0);
}

impl Quirks {
    /// For the library at `path`, which reports `version`.
    pub fn of(version: Version, path: &Path) -> Self {
        let patch = path.canonicalize().ok().and_then(|file| patch_in_name(version, &file));
        Self::of_release((version.major, version.minor, patch.unwrap_or(0)))
    }
}

/// The last part of the number that HIP reports is a build's, and does not tell 7.2.0 from 7.2.1.
/// AMD's own packages have the release in the file's name: `libamdhip64.so.7.2.70204` is 7.2.4's.
/// Any other library is taken for the first of its series.
fn patch_in_name(Version { major, minor, .. }: Version, file: &Path) -> Option<u32> {
    let release: u32 = file.extension()?.to_str()?.parse().ok()?;
    (release / 100 == major * 100 + minor).then_some(release % 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_newer_release_is_treated_like_the_newest_known() {
        for newer in [(7, 99, 0), (10, 0, 0)] {
            assert_eq!(Quirks::of_release(newer), Quirks::of_release((7, 15, 0)));
        }
    }

    #[test]
    fn only_amds_own_file_name_tells_the_patch() {
        let patch = |name| patch_in_name(Version::new(7, 2), Path::new(name));
        assert_eq!(patch("/opt/rocm/lib/libamdhip64.so.7.2.70204"), Some(4));
        for name in ["libamdhip64.so.7.2.53211", "libamdhip64.so.7", "amdhip64_7.dll", ""] {
            assert_eq!(patch(name), None);
        }
    }
}
