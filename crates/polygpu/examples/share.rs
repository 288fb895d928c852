//! Two processes with one buffer. The child fills it, and tells the parent's stream with a signal.

#[cfg(unix)]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use polygpu::share::{SharedDescriptor, SharedOptions};
    use std::os::{fd::AsFd, fd::OwnedFd, unix::net::UnixStream};

    let context = polygpu::Context::gpu_or_host()?;
    let stream = context.stream()?;
    if std::env::args().any(|argument| argument == "--child") {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let mut shared = context.import_shared::<u32>(&SharedDescriptor::receive(&socket)?)?;
        stream.upload_into(&[1, 2, 3], &mut shared)?;
        stream.signal(&[shared.signals::<u32>()?.write(0, 1)])?;
        return Ok(stream.synchronize()?);
    }

    let shared = context.alloc_shared::<u32>(3, &SharedOptions::new().signals(1))?;
    let (ours, theirs) = UnixStream::pair()?;
    shared.export()?.send(&ours)?;
    stream.signal(&[shared.signals::<u32>()?.wait_equal(0, 1)])?;
    let mut child = std::process::Command::new(std::env::current_exe()?);
    if !child.arg("--child").stdin(OwnedFd::from(theirs)).status()?.success() {
        std::process::exit(1); // returning would wait for the signal
    }
    assert_eq!(stream.download(&shared)?, [1, 2, 3]);
    println!("the child's data came by {:?} on {}", shared.transport(), context.device());
    Ok(())
}

#[cfg(not(unix))]
fn main() {
    println!("this example needs Unix sockets");
}
