//! Memory that a launch keeps alive without ordering it.

use polygpu::{
    Argument, Buffer, DevicePtr, Dynamic, InOut, Indirect, Kernel, Launch, Stream, Unordered,
};

use crate::harness::*;

tests![
    two_kernels_meet_through_their_flags,
    two_replays_meet_through_their_flags,
    dropped_flags_live_until_their_kernel_has_finished,
];

/// Each rank raises its flag, and waits for the other's. Run one after the other, they never end.
const MEET: &str = r#"
extern "C" __global__ void meet(unsigned* flags, unsigned rank, unsigned* seen) {
    atomicExch(&flags[rank], 10 + rank);
    do *seen = atomicAdd(&flags[1 - rank], 0u); while (*seen == 0);
}"#;

type Meet = Kernel<(Unordered<u32>, u32, InOut<u32>)>;

/// Two streams, cleared flags, and a word for each rank's result.
type Ranks = ([Stream; 2], Buffer<u32>, [Buffer<u32>; 2]);

fn prepare(fx: &Fixture) -> Outcome<Ranks> {
    let [first, second] = [fx.stream()?, fx.stream()?];
    let (flags, seen) = (first.zeros(2)?, [first.zeros(1)?, first.zeros(1)?]);
    first.synchronize()?;
    Ok(([first, second], flags, seen))
}

fn assert_met(stream: &Stream, seen: &[Buffer<u32>; 2]) -> Outcome {
    assert_eq!([stream.download(&seen[0])?, stream.download(&seen[1])?], [[11], [10]]);
    Ok(())
}

fn two_kernels_meet_through_their_flags(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (module, one) = (fx.module(MEET)?, Launch::new(1, 1));
        let (typed, untyped): (Meet, _) =
            (module.kernel("meet")?, module.kernel::<Dynamic>("meet")?);
        let hidden = module.kernel::<(DevicePtr<u32>, u32, InOut<u32>)>("meet")?;
        for is_indirect in [false, true] {
            let ([first, second], flags, mut seen) = prepare(fx)?;
            // SAFETY: there are two flags, which only atomics touch, and a word for each rank.
            unsafe {
                first.launch(&typed, one, (&flags, 0, &mut seen[0]))?;
                if is_indirect {
                    let arguments = Indirect::new((flags.device_ptr(), 1, &mut seen[1]));
                    second.launch(&hidden, one, arguments.unordered(&flags))?;
                } else {
                    let (rank, seen) = (Argument::value(1u32), Argument::writes(&seen[1]));
                    second.launch(&untyped, one, &[Argument::unordered(&flags), rank, seen])?;
                }
            }
            assert_met(&first, &seen)?;
        }
        Ok(())
    })
}

fn two_replays_meet_through_their_flags(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (meet, (streams, flags, mut seen)): (Meet, _) =
            (fx.module(MEET)?.kernel("meet")?, prepare(fx)?);
        let mut graphs = Vec::new();
        for (rank, seen) in (0..).zip(&mut seen) {
            // SAFETY: as above.
            let (graph, ()) = fx.context.capture(|capture| unsafe {
                capture.launch(&meet, Launch::new(1, 1), (&flags, rank, seen))
            })?;
            graphs.push(graph.instantiate()?);
        }
        drop(flags);
        for (stream, graph) in streams.iter().zip(&graphs) {
            // SAFETY: as above.
            unsafe { stream.replay(graph)? };
        }
        assert_met(&streams[0], &seen)
    })
}

fn dropped_flags_live_until_their_kernel_has_finished(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (meet, basic): (Meet, _) = (fx.module(MEET)?.kernel("meet")?, fx.basic()?);
        let ([first, second], mut flags, [mut seen, _]) = prepare(fx)?;
        first.upload_into(&[0, 77], &mut flags)?;
        first.synchronize()?;
        basic.delay(&second)?;
        // SAFETY: as above.
        unsafe { second.launch(&meet, Launch::new(1, 1), (&flags, 0, &mut seen))? };
        drop(flags);
        // Had they been freed, one of these would overwrite them before the kernel starts.
        let others = (0..16).map(|_| first.upload(&[5u32, 5])).collect::<Result<Vec<_>, _>>()?;
        assert_eq!(second.download(&seen)?, [77]);
        for other in &others {
            assert_eq!(first.download(other)?, [5, 5]);
        }
        Ok(())
    })
}
