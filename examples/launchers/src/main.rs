//! Calls a CUDA file's own launcher, on whichever device is there.

use polygpu::Context;
use polygpu_cudart::StreamHandle;

fn main() -> polygpu::Result<()> {
    let stream = Context::gpu_or_host()?.stream()?;
    let (x, mut y) = (stream.upload(&[1.0, 2.0, 3.0])?, stream.alloc(3)?);
    launchers::scale(&StreamHandle::new(&stream), &x, &mut y, 10.0)?;
    println!("{:?}", stream.download(&y)?);
    Ok(())
}
