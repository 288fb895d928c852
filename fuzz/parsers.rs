//! `docs/testing.md` has the command.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| polygpu::fuzzing::parse(bytes));
