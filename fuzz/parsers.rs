//! `CONTRIBUTING.md` has the command.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    polygpu_compile::fuzzing::parse(bytes);
    let _ = polygpu::share::IpcHandle::from_bytes(bytes);
});
