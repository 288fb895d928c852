//! Copies that a driver could make on the calling thread, since both sides are within its reach.

use polygpu::{Backend, Capabilities};

use crate::harness::*;

tests![copies_to_and_between_managed_memory_hold_up_only_the_stream];

fn copies_to_and_between_managed_memory_hold_up_only_the_stream(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::MANAGED_MEMORY | Capabilities::SIGNALS)?;
    require(fx.backend != Backend::Cuda, "CUDA does not promise it")?;
    fx.isolated(|| {
        let (context, stream) = (&fx.context, fx.stream()?);
        // The upload is the largest that is only queued.
        let (mut data, start) = (pattern(160, MIB / 4 + 1001), words(161, 1 << 14));
        let (mut first, mut second) =
            (context.alloc_managed(data.len())?, context.alloc_managed(data.len())?);
        let (mut pinned, gate) = (context.alloc_pinned(data.len())?, context.signals::<u32>(1)?);
        first.write()?.copy_from_slice(&data);
        stream.signal(&[gate.wait_equal(0, 1)])?;
        stream.upload_into(&start, &mut first.slice_mut(..start.len())?)?;
        stream.copy(&first, &mut second)?;
        stream.copy(&second, &mut pinned)?;
        gate.store(0, 1)?;
        data[..start.len()].copy_from_slice(&start);
        assert_same(&pinned.read()?, &data);
        Ok(())
    })
}
