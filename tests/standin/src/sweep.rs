//! Failing each call of a job in turn.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::scenario::{audited, folder, fork};
use crate::{Spec, Standin, model};

/// Runs `job` on the driver `spec`, then once more for each call that it made to the driver or
/// the compiler, with that call failing. Call it before polygpu is used.
///
/// `job` panics on a wrong result. Each run has to leak nothing, and to give an error that names
/// the failed call, unless only a drop or a best-effort poll made that call.
/// `fallbacks` are the symbols for which this job has another route, and may still succeed.
pub fn fail_each_call(spec: Spec, fallbacks: &[&str], job: impl Fn() -> Result<()>) -> Result<()> {
    spec.force()?;
    let record = folder("sweep")?.join("calls");
    for standin in Standin::all() {
        fork(|| audited(&job).and_then(|()| Ok(fs::write(&record, standin.calls().join(" "))?)))?;
        let calls = fs::read_to_string(&record)?;
        let calls: Vec<_> = calls.split_whitespace().collect();
        let is_driver = standin.spec().is_driver();
        ensure!(!is_driver || !calls.is_empty(), "the job does not call {}", standin.spec());
        let status = if is_driver { 999 } else { 11 };
        for (index, call) in calls.iter().enumerate() {
            let run = || {
                standin.fail_call(index, status);
                match job() {
                    Ok(()) => {
                        ensure!(
                            may_go_unreported(&calls, index, fallbacks),
                            "the failure was lost, before {:?}",
                            &calls[index.saturating_sub(4)..(index + 5).min(calls.len())]
                        )
                    }
                    Err(error) => ensure!(error.to_string().contains(stem(call)), error),
                }
                let made = standin.calls();
                ensure!(
                    made.get(index).is_some_and(|made| made == call),
                    "the job's calls vary: it made {made:?}, and before {calls:?}"
                );
                Ok(())
            };
            fork(|| audited(run)).context(format!("with call {index}, {call}, failing"))?;
        }
    }
    Ok(())
}

/// A symbol without its version.
fn stem(symbol: &str) -> &str {
    symbol.trim_end_matches("_v2").trim_end_matches("_v3").trim_end_matches("R0600")
}

/// Whether `calls[index]` is made for a drop or a poll, which have nobody to tell, or has a
/// fallback.
fn may_go_unreported(calls: &[&str], index: usize, fallbacks: &[&str]) -> bool {
    let is_work = |call: &&str| {
        !["Current", "etDevice", "GetLastError"].iter().any(|suffix| call.ends_with(suffix))
    };
    // Choosing the context counts as part of the call that follows it.
    let mut ahead = calls[index..].iter().copied().filter(is_work);
    let (call, next) = (ahead.next().unwrap_or_default(), ahead.next().unwrap_or_default());
    let marks = |call: &&str| call.contains("EventCreate") || call.ends_with("EventRecord");
    let previous = calls[..index].iter().copied().filter(is_work).rfind(|call| !marks(call));
    // A switch that does not follow a query puts back what was current, in a drop.
    let restores = ["cuCtxSetCurrent", "hipSetDevice"].contains(&calls[index])
        && !["cuCtxGetCurrent", "hipGetDevice"].contains(&calls[index - 1]);
    model::gives_back(call)
        || restores
        // A capture has to end, so choosing its context gets a second try.
        || call != calls[index] && call.ends_with("EndCapture")
        || fallbacks.contains(&call)
        || ["hipGetLastError", "hsa_init"].contains(&calls[index])
        // This one only asks whether the failure before it was a fault.
        || calls[index] == "hipGetDevice" && calls.get(index + 1) == Some(&"hipGetLastError")
        || call.contains("GetError")
        || call.starts_with("amd_comgr")
        || call.ends_with("Query")
        || marks(&call) && previous.is_some_and(|call| call.ends_with("StreamQuery"))
        || call.ends_with("StreamSynchronize") && next.contains("StreamDestroy")
}
