//! The stand-ins keep each release's rules for virtual memory and signals, when called directly.

use anyhow::Result;
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, Standin, scenarios};
use polygpu_sys::cuda::*;

use crate::jobs::PAGE;
use crate::raw::Raw;

scenarios![mappings_keep_to_each_releases_rules, signals_keep_to_each_releases_rules];

fn on_each_release(body: impl Fn(&Standin, &Raw)) -> Result<()> {
    each(&[&DRIVERS[..], &[Spec::hip(7, 1)]].concat(), |spec| {
        let driver = spec.install("first")?;
        let raw = Raw::open(driver)?;
        raw.on_device(0, || body(driver, &raw));
        if spec.by_vendor(false, true) {
            // SAFETY: it has no arguments.
            unsafe { raw.call(["", "hipGetLastError"], &[]) };
        }
        Ok(())
    })
}

fn mappings_keep_to_each_releases_rules() -> Result<()> {
    let (page, properties) = (PAGE as u64, [1, 1, 1, 0, 0, 0, 0, 0]);
    // SAFETY: the host addresses are of locals, each as large as its call needs.
    on_each_release(|driver, raw| unsafe {
        let call = |name: &str, arguments: &[u64]| {
            raw.call([&format!("cuMem{name}"), &format!("hipMem{name}")], arguments)
        };
        let violates = |name, arguments: &[u64]| {
            !driver.violations_during(|| _ = call(name, arguments)).is_empty()
        };
        let total = std::cell::Cell::new(0u64);
        let free = || raw.get(["cuMemGetInfo_v2", "hipMemGetInfo"], &[total.as_ptr() as u64]);
        let (all, is_hip, version) = (free(), raw.spec.by_vendor(false, true), raw.spec.version);
        let base = raw.get(["cuMemAddressReserve", "hipMemAddressReserve"], &[3 * page]);
        let parts = [(base, page), (base + page, 2 * page)].map(|(start, len)| {
            let handle =
                raw.get(["cuMemCreate", "hipMemCreate"], &[len, properties.as_ptr() as u64]);
            assert_eq!(call("Map", &[start, len, 0, handle]), 0);
            (start, len, handle)
        });
        let access = [1, 0, 3];
        let grant = |start, len| call("SetAccess", &[start, len, access.as_ptr() as u64, 1]);
        assert_eq!(
            [grant(base + page, 2 * page), grant(base, 3 * page)],
            [(version == (7, 2)).into(), 0]
        );
        assert!(violates("Unmap", &[base, 3 * page]) && violates("Unmap", &[base + page, page]));
        assert!(violates("AddressFree", &[base, 3 * page]));

        let export = ["cuMemExportToShareableHandle", "hipMemExportToShareableHandle"];
        let (fd, mut imported) = (raw.get(export, &[parts[0].2, 1]), 0u64);
        let (import, output) = ("ImportFromShareableHandle", &raw mut imported as u64);
        let (by_value, by_pointer) = ([output, fd, 1], [output, &raw const fd as u64, 1]);
        if is_hip && version < (7, 1) {
            assert!(violates(import, &by_value) && call(import, &by_pointer) == 0);
        } else {
            assert_eq!([call(import, &by_pointer), call(import, &by_value)], [1, 0]);
        }
        call("Release", &[imported]);

        for (start, len, handle) in parts {
            assert_eq!([call("Unmap", &[start, len]), call("Release", &[handle])], [0, 0]);
        }
        assert_eq!(all - free(), if raw.spec.is_hip_in((7, 0)..) { 3 * page } else { 0 });
        call("AddressFree", &[base, 3 * page]);
        assert_eq!(free(), all);
    })
}

fn signals_keep_to_each_releases_rules() -> Result<()> {
    // SAFETY: the host addresses are of locals, and of 16 pinned bytes.
    on_each_release(|driver, raw| unsafe {
        let stream = raw.get(["cuStreamCreateWithPriority", "hipStreamCreateWithPriority"], &[1]);
        let pinned = raw.get(["cuMemHostAlloc", "hipHostMalloc"], &[16, 3]);
        let (words, is_hip) = (pinned as *mut [u32; 2], raw.spec.by_vendor(false, true));
        let hangs = || {
            let wait = || _ = raw.call(["cuStreamSynchronize", "hipStreamSynchronize"], &[stream]);
            driver.violations_during(wait).concat().contains("a hang")
        };
        let wait = ["cuStreamWaitValue32_v2", "hipStreamWaitValue32"];
        // On HIP, the first is not cyclic, and the second is masked.
        for (word, value, mask, release) in
            [(1, 0xffff_fff0, u64::MAX, u32::MAX), (0x1100, 0x200, 0xfff, 0x200)]
        {
            words.write([word, 0]);
            raw.call(wait, &[stream, pinned, value, 0, mask]);
            assert_eq!(hangs(), is_hip);
            words.write([release, 0]);
            assert!(!hangs());
        }

        words.write([0, 0]);
        let batch = [
            (CU_STREAM_MEM_OP_WAIT_VALUE_32, pinned),
            (CU_STREAM_MEM_OP_WRITE_VALUE_32, pinned + 4),
        ]
        .map(|(operation, address)| CUstreamBatchMemOpParams {
            operation,
            address,
            value: 1,
            ..Default::default()
        });
        let status = raw.call(
            ["cuStreamBatchMemOp_v2", "hipStreamBatchMemOp"],
            &[stream, 2, batch.as_ptr() as u64],
        );
        let is_refused = raw.spec.is_hip_in((7, 2)..);
        assert_eq!((status, hangs()), (is_refused.into(), !is_refused));
        assert_eq!(words.read()[1], u32::from(is_hip && !is_refused));
        words.write([1, 0]);
        raw.call(["cuStreamDestroy_v2", "hipStreamDestroy"], &[stream]);
        raw.call(["cuMemFreeHost", "hipHostFree"], &[pinned]);
    })
}
