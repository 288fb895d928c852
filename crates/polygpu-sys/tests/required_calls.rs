//! `required-calls.txt` lists the calls that the tables must declare, used by polygpu or not.

#![cfg(all(feature = "cuda", feature = "rocm"))]

use polygpu_sys::{cuda, hip};

#[test]
fn every_required_call_is_declared() {
    let is_declared = |name| cuda::ABI.function(name).or(hip::ABI.function(name)).is_some();
    let calls = include_str!("required-calls.txt").lines();
    let missing: Vec<_> = calls.filter(|name| !is_declared(name)).collect();
    assert!(missing.is_empty(), "not declared: {missing:?}");
}
