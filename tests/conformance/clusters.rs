//! Kernels that were compiled with `__cluster_dims__`, and the occupancy of clusters.

use polygpu::{Capabilities, ErrorKind, InOut, Kernel, Launch, Need};

use crate::harness::*;

tests![
    a_kernels_own_cluster_needs_no_attribute,
    a_grid_or_a_cluster_that_does_not_suit_the_kernel_is_refused,
    a_linear_launch_covers_whole_clusters,
    occupancy_is_the_largest_cooperative_grid_of_clusters,
    a_kernels_own_cluster_survives_capture_and_update,
    without_clusters_the_occupancy_of_a_preferred_one_is_the_usual,
];

type Sizes = Kernel<(InOut<u32>,)>;

/// Room for more blocks than any device runs at once.
const MAX_BLOCKS: usize = 1 << 14;

/// Each block writes its cluster's size. `dims` may be empty.
fn kernel(fx: &Fixture, dims: &str) -> Outcome<Sizes> {
    if !dims.is_empty() {
        fx.require(Capabilities::CLUSTERS)?;
    }
    let source = format!(
        "extern \"C\" __global__ void {dims} sizes(unsigned* out) {{
             out[blockIdx.x + blockIdx.y * gridDim.x] = polygpu_cluster_size();
         }}"
    );
    Ok(fx.context.compile(&source)?.kernel("sizes")?)
}

/// What the blocks that ran have written.
fn run(kernel: &Sizes, launch: Launch) -> polygpu::Result<Vec<u32>> {
    let stream = kernel.module().context().stream()?;
    let mut out = stream.zeros(MAX_BLOCKS)?;
    // SAFETY: no grid here has more blocks than that.
    unsafe { stream.launch(kernel, launch, (&mut out,))? };
    Ok(stream.download(&out)?.into_iter().take_while(|&size| size != 0).collect())
}

fn a_kernels_own_cluster_needs_no_attribute(fx: &Fixture) -> Outcome {
    for [x, y] in [[4, 1], [2, 2], [16, 1]] {
        let kernel = kernel(fx, &format!("__cluster_dims__({x}, {y}, 1)"))?;
        assert_eq!(kernel.cluster(), Some([x, y, 1]));
        let plain = Launch::new([32, 2], 64);
        assert_eq!(run(&kernel, plain)?, [x * y; 64]);
        assert_eq!(run(&kernel, plain.cluster([x, y], Need::Required))?, [x * y; 64]);
    }
    Ok(())
}

fn a_grid_or_a_cluster_that_does_not_suit_the_kernel_is_refused(fx: &Fixture) -> Outcome {
    let kernel = kernel(fx, "__cluster_dims__(4, 1, 1)")?;
    for (launch, mention) in [
        (Launch::new(5, 64), "[4, 1, 1] do not divide"),
        (Launch::new(8, 64).cluster(2, Need::Preferred), "`__cluster_dims__` are [4, 1, 1]"),
    ] {
        let error = assert_error(run(&kernel, launch), ErrorKind::InvalidLaunch, &[mention]);
        assert_eq!(error.call(), None);
    }
    Ok(())
}

fn a_linear_launch_covers_whole_clusters(fx: &Fixture) -> Outcome {
    let kernel = kernel(fx, "__cluster_dims__(4, 1, 1)")?;
    assert_eq!(run(&kernel, Launch::linear(5 * 256))?, [4; 8]);
    assert_eq!(run(&kernel, Launch::linear(0))?, []);
    Ok(())
}

fn occupancy_is_the_largest_cooperative_grid_of_clusters(fx: &Fixture) -> Outcome {
    let plain = kernel(fx, "")?;
    for size in [4, 16] {
        let own = kernel(fx, &format!("__cluster_dims__({size}, 1, 1)"))?;
        for shared in [0, own.max_dynamic_shared_bytes()] {
            let blocks = own.occupancy(256, shared)?.blocks;
            assert_eq!(plain.cluster_occupancy(256, shared, size, Need::Required)?.blocks, blocks);
            let grid = |blocks: u32| Launch::new(blocks, 256).shared_bytes(shared).cooperative();
            let asking = |blocks| grid(blocks).cluster(size, Need::Required);
            let expected = vec![size; blocks as usize];
            assert_eq!(run(&own, grid(blocks))?, expected);
            assert_eq!(run(&own, asking(blocks))?, expected);
            assert_eq!(run(&plain, asking(blocks))?, expected);
            for outcome in [run(&own, grid(blocks + size)), run(&plain, asking(blocks + size))] {
                assert_error(outcome, ErrorKind::InvalidLaunch, &[&format!("is {blocks}")]);
            }
        }
    }
    Ok(())
}

fn a_kernels_own_cluster_survives_capture_and_update(fx: &Fixture) -> Outcome {
    let (kernel, stream) = (kernel(fx, "__cluster_dims__(4, 1, 1)")?, fx.stream()?);
    let mut out = stream.zeros(8)?;
    // SAFETY: the buffer has an element for each block.
    unsafe {
        let (graph, token) = fx.context.capture(|capture| {
            capture.launch_with_token(&kernel, Launch::new(4, 32), (&mut out,))
        })?;
        let mut executable = graph.instantiate()?;
        let uneven = executable.update(&token, Launch::new(6, 32), (&mut out,));
        assert_error(uneven, ErrorKind::InvalidLaunch, &["do not divide"]);
        executable.update(&token, Launch::new(8, 32), (&mut out,))?;
        stream.replay(&executable)?;
    }
    assert_eq!(stream.download(&out)?, [4; 8]);
    Ok(())
}

fn without_clusters_the_occupancy_of_a_preferred_one_is_the_usual(fx: &Fixture) -> Outcome {
    let kernel = kernel(fx, "")?;
    assert_eq!(kernel.cluster(), None);
    let occupancy = |size: u32, need| kernel.cluster_occupancy(64, 0, size, need);
    for size in [0, 17] {
        assert_error(occupancy(size, Need::Preferred), ErrorKind::InvalidLaunch, &["1 to 16"]);
    }
    let has_clusters = fx.device().capabilities().contains(Capabilities::CLUSTERS);
    require(!has_clusters, "the device has clusters")?;
    assert_eq!(occupancy(4, Need::Preferred)?, kernel.occupancy(64, 0)?);
    assert_error(occupancy(4, Need::Required), ErrorKind::Unsupported, &["cluster"]);
    Ok(())
}
