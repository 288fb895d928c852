//! Modules, functions and launches.

use super::kernels::{Kernel, Launch, POINTER};
use super::vmm::READ;
use super::{Args, Done, INVALID_VALUE, Row, State, Stop, forbid, require};

pub(super) struct Function {
    module: u64,
    kernel: &'static Kernel,
    max_dynamic_shared: u32,
}

const MAX_THREADS: u32 = 1024;

pub(super) const CALLS: &[Row] = &[
    ("cuModuleUnload hipModuleUnload", |s, a| {
        let context = s.current_or_dead()?;
        s.forbid_in_use(a.word(0))?;
        s.modules.remove(a.word(0), context)?;
        s.free_variable(a.word(0))?;
        s.functions.live.retain(|_, (_, function)| function.module != a.word(0));
        s.current().map(drop)
    }),
    ("cuModuleGetFunction hipModuleGetFunction", |s, a| {
        let (context, module, name) = (s.current()?, a.word(1), a.text(a.word(2))?);
        let kernels = &s.modules.get(module, context)?.kernels;
        let kernel = *kernels.iter().find(|kernel| kernel.name == name).ok_or(Stop::Status(500))?;
        let max_dynamic_shared = s.spec.by_vendor(48 << 10, s.max_shared());
        a.put(0, s.functions.add(context, Function { module, kernel, max_dynamic_shared }))
    }),
    ("cuFuncGetAttribute hipFuncGetAttribute", |s, a| {
        s.function(a.word(2))?;
        let attribute = [MAX_THREADS, 0, 0, 0, 32].get(a.int(1) as usize).copied();
        a.put(0, attribute.ok_or(Stop::Violation("the attribute is not modelled".into()))?)
    }),
    ("cuFuncSetAttribute", |s, a| {
        forbid(a.int(1) != 8, "only the dynamic shared size is modelled")?;
        require(a.int(2) as u32 <= s.max_shared(), INVALID_VALUE)?;
        s.function(a.word(0)).map(|function| function.max_dynamic_shared = a.int(2) as u32)
    }),
    ("cuLaunchKernel hipModuleLaunchKernel", launch),
];

impl State {
    fn function(&mut self, handle: u64) -> Done<&mut Function> {
        self.current().and_then(|context| self.functions.get(handle, context))
    }
}

fn launch(state: &mut State, args: &Args) -> Done {
    let &mut Function { module, kernel, max_dynamic_shared } = state.function(args.word(0))?;
    let [grid, block] = [1, 4].map(|at| [0, 1, 2].map(|axis| args.int(at + axis) as u32));
    let threads = |axis: usize| u64::from(grid[axis]) * u64::from(block[axis]);
    for (axis, limit) in state.max_grid().into_iter().enumerate() {
        require(threads(axis) > 0 && grid[axis] <= limit, INVALID_VALUE)?;
        let status = if state.spec.version < (7, 0) { 9 } else { INVALID_VALUE };
        require(!state.spec.is_hip() || threads(axis) < 1 << 32, status)?;
    }
    require(block.into_iter().fold(1, u32::saturating_mul) <= MAX_THREADS, INVALID_VALUE)?;
    require(args.int(7) as u32 <= max_dynamic_shared, INVALID_VALUE)?;
    forbid(args.word(10) != 0, "`extra` is not modelled")?;

    let (mut arguments, mut uses) = (Vec::new(), vec![module]);
    let sizes = kernel.parameter_sizes;
    for (address, &size) in args.list(9, sizes.len())?.into_iter().zip(sizes) {
        let bytes = args.read::<u8>(address, size)?;
        let value = bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        if size == POINTER && value != 0 {
            uses.extend(state.reachable(value, 0, READ)?);
        }
        arguments.push(value);
    }
    let lanes = (state.modules.any(module)?.1.lanes, state.current_gpu()?.lanes);
    let launch = Launch { context: state.current()?, arguments, threads: threads(0), lanes };
    state.enqueue(args.word(8), uses, move |state| (kernel.run)(state, &launch))
}
