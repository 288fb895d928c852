//! Occupancy, and launches that ask for more than dimensions.

use polygpu::{
    Aliased, Backend, CachePreference, Capabilities, ErrorKind, In, InOut, Indirect, Kernel,
    Launch, Need, TensorMap, Tiling,
};

use crate::harness::*;

tests![
    all_of_the_shared_memory_needs_no_opt_in,
    a_cache_preference_changes_no_result,
    occupancy_keeps_to_the_limits,
    a_cooperative_grid_can_synchronize,
    a_cooperative_grid_that_does_not_fit_is_refused,
    a_cooperative_launch_can_be_captured,
    a_preferred_cluster_runs_everywhere,
    a_required_attribute_runs_or_is_unsupported,
    a_malformed_cluster_is_refused_everywhere,
    dependent_launches_see_their_predecessors,
    attributes_survive_capture_and_update,
    a_tensor_map_fetches_a_tile,
    a_malformed_tensor_map_is_refused_everywhere,
];

type Counted = Kernel<(InOut<u32>, u32)>;
type Chained = Kernel<(In<u32>, InOut<u32>, u32)>;
type Clusters = Kernel<(Aliased<u32>, Aliased<u32>, Aliased<u32>)>;

fn has(fx: &Fixture, capability: Capabilities) -> bool {
    fx.device().capabilities().contains(capability)
}

fn check_reverse(fx: &Fixture, reverse: &Counted, bytes: usize) -> Outcome {
    let (stream, mut data) = (fx.stream()?, words(1, bytes / 4));
    let mut values = stream.upload(&data)?;
    let launch = Launch::new(1, 64).shared_bytes(bytes);
    // SAFETY: the buffer and the shared memory each have that many words.
    unsafe { stream.launch(reverse, launch, (&mut values, data.len() as u32))? };
    data.reverse();
    assert_same(&stream.download(&values)?, &data);
    Ok(())
}

fn all_of_the_shared_memory_needs_no_opt_in(fx: &Fixture) -> Outcome {
    let reverse = fx.module(ADVANCED)?.kernel("reverse")?;
    assert!(reverse.max_dynamic_shared_bytes() > 48 << 10);
    check_reverse(fx, &reverse, reverse.max_dynamic_shared_bytes())
}

fn a_cache_preference_changes_no_result(fx: &Fixture) -> Outcome {
    let reverse = fx.module(ADVANCED)?.kernel("reverse")?;
    use CachePreference::*;
    for preference in [L1, SharedMemory, Equal, Automatic] {
        reverse.set_cache_preference(preference)?;
        check_reverse(fx, &reverse, 40 << 10)?;
    }
    Ok(())
}

fn occupancy_keeps_to_the_limits(fx: &Fixture) -> Outcome {
    let (reverse, limits): (Counted, _) =
        (fx.module(ADVANCED)?.kernel("reverse")?, fx.device().limits());
    let (light, heavy) =
        (reverse.occupancy(64, 0)?, reverse.occupancy(64, reverse.max_dynamic_shared_bytes())?);
    assert!((1..=light.blocks_per_multiprocessor).contains(&heavy.blocks_per_multiprocessor));
    assert_eq!(light.blocks, light.blocks_per_multiprocessor * limits.multiprocessors);
    assert!(reverse.best_occupancy(0)?.fraction >= light.fraction);
    assert_error(reverse.occupancy(0, 0), ErrorKind::InvalidLaunch, &["block"]);
    assert_error(reverse.occupancy(64, usize::MAX), ErrorKind::InvalidLaunch, &["shared"]);

    let bounded = fx.module(BASIC)?.kernel::<(InOut<u32>,)>("bounded")?;
    assert!(bounded.best_occupancy(0)?.threads_per_block <= 64);
    if fx.backend != Backend::Host {
        assert!(heavy.blocks < light.blocks);
        assert!(bounded.registers_per_thread().is_some_and(|count| (1..=256).contains(&count)));
        assert_eq!(bounded.local_bytes_per_thread(), Some(0));
    }
    Ok(())
}

const ROUNDS: u32 = 25;

/// The kernel `relay`, its largest launch, and its input and output.
fn relay(fx: &Fixture) -> Outcome<(Counted, Launch, Vec<u32>, Vec<u32>)> {
    fx.require(Capabilities::COOPERATIVE_LAUNCH)?;
    let kernel = fx.module(ADVANCED)?.kernel("relay")?;
    let blocks = kernel.occupancy(64, 0)?.blocks.min(sized(u32::MAX, 8));
    let data = words(2, blocks as usize);
    let mut expected: Vec<_> = data.iter().map(|word| word.wrapping_add(ROUNDS)).collect();
    expected.rotate_left((ROUNDS % blocks) as usize);
    Ok((kernel, Launch::new(blocks, 64).cooperative(), data, expected))
}

fn a_cooperative_grid_can_synchronize(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (stream, (kernel, launch, data, expected)) = (fx.stream()?, relay(fx)?);
        for _ in 0..2 {
            let mut values = stream.upload(&data)?;
            // SAFETY: the buffer has an element for each block.
            unsafe { stream.launch(&kernel, launch, (&mut values, ROUNDS))? };
            assert_same(&stream.download(&values)?, &expected);
        }
        Ok(())
    })
}

fn a_cooperative_grid_that_does_not_fit_is_refused(fx: &Fixture) -> Outcome {
    let (stream, (kernel, ..)) = (fx.stream()?, relay(fx)?);
    let most = kernel.occupancy(64, 0)?.blocks;
    let launch = Launch::new(most + 1, 64).cooperative();
    // SAFETY: with no rounds, it touches nothing.
    let outcome = unsafe { stream.launch(&kernel, launch, (&mut stream.alloc(0)?, 0)) };
    assert_error(outcome, ErrorKind::InvalidLaunch, &["cooperative", &most.to_string()]);
    fx.check_usable()
}

fn a_cooperative_launch_can_be_captured(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (stream, (kernel, launch, data, expected)) = (fx.stream()?, relay(fx)?);
        let mut values = stream.alloc(data.len())?;
        // SAFETY: the buffer has an element for each block.
        let captured = fx
            .context
            .capture(|capture| unsafe { capture.launch(&kernel, launch, (&mut values, ROUNDS)) });
        let is_old_hip =
            captured.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported);
        require(!(fx.backend == Backend::Rocm && is_old_hip), "this HIP cannot capture one")?;
        let executable = captured?.0.instantiate()?;
        for _ in 0..2 {
            stream.upload_into(&data, &mut values)?;
            // SAFETY: as above.
            unsafe { stream.replay(&executable)? };
            assert_same(&stream.download(&values)?, &expected);
        }
        Ok(())
    })
}

/// What 16 blocks of `clusters` see: the size, and the sum that they exchanged.
fn run_clusters(fx: &Fixture, size: u32, need: Need) -> Outcome<polygpu::Result<[Vec<u32>; 2]>> {
    let (stream, kernel): (_, Clusters) = (fx.stream()?, fx.module(ADVANCED)?.kernel("clusters")?);
    let (sizes, ranks, sums) = (stream.zeros(16)?, stream.zeros(16)?, stream.zeros(16)?);
    // SAFETY: each buffer has an element for each block.
    let outcome = unsafe {
        stream.launch(&kernel, Launch::new(16, 32).cluster(size, need), (&sizes, &ranks, &sums))
    };
    Ok(outcome.and_then(|()| Ok([stream.download(&sizes)?, stream.download(&sums)?])))
}

fn clusters_of(size: u32) -> [Vec<u32>; 2] {
    [vec![size; 16], vec![size * (size + 1) / 2; 16]]
}

fn a_preferred_cluster_runs_everywhere(fx: &Fixture) -> Outcome {
    for size in [1, 2, 8, 16] {
        let granted = if has(fx, Capabilities::CLUSTERS) { size } else { 1 };
        assert_eq!(run_clusters(fx, size, Need::Preferred)??, clusters_of(granted));
    }
    Ok(())
}

fn a_required_attribute_runs_or_is_unsupported(fx: &Fixture) -> Outcome {
    let outcome = run_clusters(fx, 4, Need::Required)?;
    if has(fx, Capabilities::CLUSTERS) {
        assert_eq!(outcome?, clusters_of(4));
    } else {
        assert_error(outcome, ErrorKind::Unsupported, &["cluster"]);
    }
    let (stream, chained): (_, Chained) = (fx.stream()?, fx.module(ADVANCED)?.kernel("chained")?);
    let (stall, mut value) = (stream.zeros(1)?, stream.zeros(1)?);
    let launch = Launch::new(1, 1).dependent(Need::Required);
    // SAFETY: `stall` holds a zero, and `value` has one element.
    let outcome = unsafe { stream.launch(&chained, launch, (&stall, &mut value, 5)) };
    if has(fx, Capabilities::DEPENDENT_LAUNCH) {
        assert_eq!(outcome.and_then(|()| stream.download(&value))?, [5]);
    } else {
        assert_error(outcome, ErrorKind::Unsupported, &["dependent"]);
    }
    Ok(())
}

fn a_malformed_cluster_is_refused_everywhere(fx: &Fixture) -> Outcome {
    for (size, mention) in [(0, "1 to 16"), (32, "1 to 16"), (u32::MAX, "1 to 16"), (3, "divide")] {
        assert_error(
            run_clusters(fx, size, Need::Preferred)?,
            ErrorKind::InvalidLaunch,
            &[mention],
        );
    }
    Ok(())
}

fn chain(adds: impl IntoIterator<Item = u32>) -> [u32; 1] {
    [adds.into_iter().fold(0, |value: u32, add| value.wrapping_mul(3).wrapping_add(add))]
}

fn dependent_launches_see_their_predecessors(fx: &Fixture) -> Outcome {
    let (stream, chained): (_, Chained) = (fx.stream()?, fx.module(ADVANCED)?.kernel("chained")?);
    let (stall, mut value) = (stream.zeros(1)?, stream.zeros(1)?);
    for add in 0..100 {
        let launch = Launch::new(1, 1).dependent(Need::Preferred);
        // SAFETY: `stall` holds a zero, and `value` has one element.
        unsafe { stream.launch(&chained, launch, (&stall, &mut value, add))? };
    }
    assert_eq!(stream.download(&value)?, chain(0..100));
    Ok(())
}

fn attributes_survive_capture_and_update(fx: &Fixture) -> Outcome {
    let (stream, module) = (fx.stream()?, fx.module(ADVANCED)?);
    let (chained, clusters): (Chained, Clusters) =
        (module.kernel("chained")?, module.kernel("clusters")?);
    let (stall, mut value) = (stream.zeros(1)?, stream.zeros(1)?);
    let (sizes, ranks, sums) = (stream.zeros(16)?, stream.zeros(16)?, stream.zeros(16)?);
    let early = Launch::new(1, 1).dependent(Need::Preferred);
    let grouped = |blocks: u32| Launch::new(blocks, 32).cluster(4, Need::Preferred);
    // SAFETY: `stall` holds a zero, and the others have an element for each block.
    unsafe {
        let (graph, (second, third)) = fx.context.capture(|capture| {
            capture.launch(&chained, early, (&stall, &mut value, 1))?;
            let second = capture.launch_with_token(&chained, early, (&stall, &mut value, 2))?;
            Ok((second, capture.launch_with_token(&clusters, grouped(8), (&sizes, &ranks, &sums))?))
        })?;
        assert_eq!(graph.nodes()?.iter().map(|node| node.dependencies.len()).sum::<usize>(), 2);
        let mut executable = graph.instantiate()?;
        stream.replay(&executable)?;
        executable.update(&second, early, (&stall, &mut value, 7))?;
        executable.update(&third, grouped(16), (&sizes, &ranks, &sums))?;
        stream.replay(&executable)?;
        if has(fx, Capabilities::CLUSTERS) {
            let plain = executable.update(&third, Launch::new(16, 32), (&sizes, &ranks, &sums));
            assert_error(plain, ErrorKind::InvalidLaunch, &["attributes"]);
        }
    }
    assert_eq!(stream.download(&value)?, chain([1, 2, 1, 7]));
    let granted = if has(fx, Capabilities::CLUSTERS) { 4 } else { 1 };
    assert_eq!([stream.download(&sizes)?, stream.download(&sums)?], clusters_of(granted));
    Ok(())
}

fn a_tensor_map_fetches_a_tile(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::TENSOR_MAPS)?;
    fx.isolated(|| {
        let (stream, data) = (fx.stream()?, words(3, 64 * 20));
        let fetch =
            fx.module(ADVANCED)?.kernel::<(i32, TensorMap, i32, InOut<u32>)>("fetch_tile")?;
        let (tensor, mut tile) = (stream.upload(&data)?, stream.zeros(128)?);
        let map = TensorMap::new(&tensor, &Tiling::new(&[60, 20], &[16, 8]).strides(&[64]))?;
        // The second reaches past both edges.
        for (x, y) in [(16, 3), (48, 15)] {
            let arguments = Indirect::new((x as i32, map, y as i32, &mut tile)).reads(&tensor);
            // SAFETY: the map's tile, the block and the output all have 128 elements.
            unsafe { stream.launch(&fetch, Launch::new(1, 128), arguments)? };
            let at = |x: usize, y: usize| if x < 60 && y < 20 { data[y * 64 + x] } else { 0 };
            let expected: Vec<_> = (0..128).map(|i| at(x + i % 16, y + i / 16)).collect();
            assert_same(&stream.download(&tile)?, &expected);
        }
        Ok(())
    })
}

fn a_malformed_tensor_map_is_refused_everywhere(fx: &Fixture) -> Outcome {
    let tensor = fx.stream()?.zeros::<f32>(64 * 8)?;
    for (tiling, mention) in [
        (Tiling::new(&[], &[]), "0 axes"),
        (Tiling::new(&[64, 8], &[16]), "2 tile sizes"),
        (Tiling::new(&[64, 9], &[16, 8]), "spans 576"),
        (Tiling::new(&[64, 8], &[3, 8]), "12 bytes"),
        (Tiling::new(&[64, 8], &[16, 257]), "256"),
        (Tiling::new(&[62, 8], &[16, 8]), "strides"),
        (Tiling::new(&[usize::MAX, usize::MAX], &[16, 8]), "2^32"),
        (Tiling::new(&[64, 8], &[16, 8]).swizzle(polygpu::Swizzle::Bytes32), "swizzle"),
    ] {
        assert_error(TensorMap::new(&tensor, &tiling), ErrorKind::InvalidArgument, &[mention]);
    }
    let row = Tiling::new(&[64], &[16]);
    assert_error(
        TensorMap::new(&tensor.slice(1..)?, &row),
        ErrorKind::InvalidArgument,
        &["address"],
    );
    if !has(fx, Capabilities::TENSOR_MAPS) {
        assert_error(TensorMap::new(&tensor, &row), ErrorKind::Unsupported, &["tensor"]);
    }
    Ok(())
}
