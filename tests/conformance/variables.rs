//! Kernels that use a module's variable by name, beside work on its buffer.

use polygpu::{Capabilities, InOut, Indirect, Kernel, Launch, Module, Signals, Stream};

use crate::harness::*;

tests![
    a_read_of_a_variable_follows_the_kernels_that_name_it,
    a_kernel_and_a_write_of_its_constant_keep_their_order,
    a_replay_is_ordered_with_a_variable_that_is_looked_up_later,
    launches_of_one_module_still_overlap,
    a_variable_that_is_declared_unordered_is_reached_beside_its_kernel,
];

const SOURCE: &str = r#"
__device__ unsigned count;
__constant__ unsigned scale = 1;
__global__ void bump() { ++count; }
__global__ void get_scale(unsigned* to) { *to = scale; }"#;

/// A new module, and a stream that is held until the flag is raised.
struct Rig {
    module: Module,
    bump: Kernel<()>,
    get_scale: Kernel<(InOut<u32>,)>,
    held: Stream,
    other: Stream,
    flag: Signals<u32>,
}

fn with_rig(fx: &Fixture, body: impl FnOnce(&Rig) -> Outcome) -> Outcome {
    fx.require(Capabilities::SIGNALS)?;
    require_overlap()?;
    fx.isolated(|| {
        let module = fx.context.compile(SOURCE)?;
        let (bump, get_scale) = (module.kernel("bump")?, module.kernel("get_scale")?);
        let (held, other, flag) = (fx.stream()?, fx.stream()?, fx.context.signals(1)?);
        body(&Rig { module, bump, get_scale, held, other, flag })
    })
}

impl Rig {
    fn hold(&self) -> Outcome {
        self.flag.store(0, 0)?;
        Ok(self.held.signal(&[self.flag.wait_equal(0, 1)])?)
    }

    /// Lets the stream go, once the other has had time to run ahead.
    fn release(&self) -> Outcome {
        std::thread::sleep(std::time::Duration::from_millis(20));
        Ok(self.flag.store(0, 1)?)
    }

    fn bump(&self, stream: &Stream) -> polygpu::Result<()> {
        // SAFETY: one thread changes the variable, and no two launches run at once.
        unsafe { stream.launch(&self.bump, Launch::new(1, 1), ()) }
    }

    fn get_scale(&self, stream: &Stream, to: &mut polygpu::Buffer<u32>) -> polygpu::Result<()> {
        // SAFETY: the buffer has one element.
        unsafe { stream.launch(&self.get_scale, Launch::new(1, 1), (to,)) }
    }
}

fn a_read_of_a_variable_follows_the_kernels_that_name_it(fx: &Fixture) -> Outcome {
    with_rig(fx, |rig| {
        let mut seen = rig.other.zeros::<u32>(1)?;
        // The first launch comes before the first look-up.
        for expected in [1, 2] {
            rig.hold()?;
            rig.bump(&rig.held)?;
            rig.other.copy(&rig.module.global("count")?, &mut seen)?;
            rig.release()?;
            assert_eq!(rig.other.download(&seen)?, [expected]);
        }
        Ok(())
    })
}

fn a_kernel_and_a_write_of_its_constant_keep_their_order(fx: &Fixture) -> Outcome {
    with_rig(fx, |rig| {
        let (mut scale, mut seen) = (rig.module.global::<u32>("scale")?, rig.other.zeros(1)?);
        for (kernel_is_first, expected) in [(true, 1), (false, 3)] {
            rig.hold()?;
            if kernel_is_first {
                rig.get_scale(&rig.held, &mut seen)?;
                rig.other.fill(&mut scale, 2)?;
            } else {
                rig.held.fill(&mut scale, 3)?;
                rig.get_scale(&rig.other, &mut seen)?;
            }
            rig.release()?;
            assert_eq!(rig.other.download(&seen)?, [expected]);
        }
        Ok(())
    })
}

fn a_replay_is_ordered_with_a_variable_that_is_looked_up_later(fx: &Fixture) -> Outcome {
    with_rig(fx, |rig| {
        let graph = fx.context.capture(|capture| rig.bump(capture))?.0.instantiate()?;
        // SAFETY: as for the launch.
        let replay = || unsafe { rig.held.replay(&graph) };
        let mut seen = rig.other.zeros::<u32>(1)?;
        replay().and(fx.context.synchronize())?;
        rig.hold()?;
        replay()?;
        rig.other.copy(&rig.module.global("count")?, &mut seen)?;
        rig.release()?;
        assert_eq!(rig.other.download(&seen)?, [2]);
        Ok(())
    })
}

fn launches_of_one_module_still_overlap(fx: &Fixture) -> Outcome {
    with_rig(fx, |rig| {
        let (scale, [mut first, mut second]) =
            (rig.module.global::<u32>("scale")?, [rig.held.zeros(1)?, rig.other.zeros(1)?]);
        rig.hold()?;
        for (stream, to) in [(&rig.held, &mut first), (&rig.other, &mut second)] {
            let arguments = Indirect::new((to,)).reads(&scale);
            // SAFETY: the buffer has one element.
            unsafe { stream.launch(&rig.get_scale, Launch::new(1, 1), arguments)? };
        }
        assert_eq!(rig.other.download(&second)?, [1]);
        rig.release()
    })
}

fn a_variable_that_is_declared_unordered_is_reached_beside_its_kernel(fx: &Fixture) -> Outcome {
    with_rig(fx, |rig| {
        let count = rig.module.global::<u32>("count")?;
        rig.hold()?;
        // SAFETY: the kernel does not run before the download has ended.
        unsafe {
            rig.held.launch(&rig.bump, Launch::new(1, 1), Indirect::new(()).unordered(&count))?
        };
        assert_eq!(rig.other.download(&count)?, [0]);
        rig.release()?;
        assert_eq!(rig.held.download(&count)?, [1]);
        Ok(())
    })
}
