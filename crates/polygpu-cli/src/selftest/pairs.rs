//! The checks that take two processes. The second is this program again, with `--peer`.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use polygpu::share::{IpcHandle, SharedDescriptor, SharedOptions};
use polygpu::{Context, Stream};
use serde_json::{Value, json};

use super::checks::{SOURCE, add, numbers, same};
use super::suspects::rounds;

/// Runs `talk` with a socket to the second process, and then waits for that to succeed.
fn with_peer<T>(talk: impl FnOnce(&UnixStream) -> Result<T>) -> Result<T> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut peer = Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .arg("--peer")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()?;
    let outcome = talk(&ours);
    drop(ours);
    let ended = peer.wait()?;
    // Its failure is the likelier cause, and it has given its own reason.
    ensure!(ended.success(), "the second process ended with {ended}");
    outcome
}

fn socket_to_owner() -> Result<UnixStream> {
    Ok(std::io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn sharing(context: &Context, stream: &Stream) -> Result<Value> {
    let shared = context.alloc_shared(1000, &SharedOptions::new())?;
    with_peer(|socket| Ok(shared.export()?.send(socket)?))?;
    same(&stream.download(&shared)?, &numbers(1000))?;
    let detail = format!("with a second process, by {:?}", shared.transport()).to_lowercase();
    Ok(json!({ "detail": detail }))
}

pub fn sharing_peer(context: &Context, stream: &Stream) -> Result<Value> {
    let mut shared = context.import_shared(&SharedDescriptor::receive(&socket_to_owner()?)?)?;
    stream.upload_into(&numbers(1000), &mut shared)?;
    Ok(stream.synchronize().map(|()| Value::Null)?)
}

/// Launches ahead of each record, so that a wait which orders nothing reads too early.
const IPC_LAUNCHES: u32 = 20;

/// Some runtimes' events order nothing, or stop working after 32 records.
pub fn ipc(context: &Context, stream: &Stream) -> Result<Value> {
    let kernel = context.compile(SOURCE)?.kernel("add")?;
    let (mut count, event) = (context.alloc_ipc::<u32>(1)?, context.ipc_event()?);
    stream.fill(&mut count, 0)?;
    let done = with_peer(|mut socket| {
        socket.write_all(&[count.handle().to_bytes(), event.handle().to_bytes()].concat())?;
        let (mut seen, mut done) = ([0; 4], 0);
        for round in rounds(300) {
            (0..IPC_LAUNCHES).try_for_each(|_| add(stream, &kernel, &mut count, 1))?;
            event.record(stream)?;
            socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut seen))?;
            same(&[u32::from_le_bytes(seen)], &[round * IPC_LAUNCHES])
                .with_context(|| format!("after record {round}"))?;
            done = round;
        }
        Ok(done)
    })?;
    Ok(json!({ "detail": format!("an event ordered {done} rounds"), "rounds": done }))
}

pub fn ipc_peer(context: &Context, stream: &Stream) -> Result<Value> {
    let (mut socket, mut handles) = (socket_to_owner()?, [[0; 160]; 2]);
    socket.read_exact(handles.as_flattened_mut())?;
    // SAFETY: the handles are as the owner sent them, and it waits for this process to end.
    let (count, event) = unsafe {
        let count = context.open_ipc::<u32>(&IpcHandle::from_bytes(&handles[0])?)?;
        (count, context.open_ipc_event(&IpcHandle::from_bytes(&handles[1])?)?)
    };
    while socket.read(&mut [0])? > 0 {
        event.wait_on(stream)?;
        socket.write_all(&stream.download(&count)?[0].to_le_bytes())?;
    }
    Ok(Value::Null)
}
