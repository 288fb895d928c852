//! Loading images, the driver's JIT, and a module's variable.

use std::collections::HashMap;

use polygpu_sys::cuda::*;

use super::image::Code;
use super::kernels::KERNELS;
use super::memory::{Allocation, Kind, Storage};
use super::{Args, Done, Row, State, Stop, forbid, require};

/// By module. Each has one, `table`, which starts as the bytes 1 to 16.
pub(super) type Variables = HashMap<u64, Storage>;

const NO_BINARY_FOR_GPU: i32 = 209;
const INVALID_PTX: i32 = 218;
const UNSUPPORTED_PTX_VERSION: i32 = 222;

pub(super) const CALLS: &[Row] = &[
    ("cuModuleLoadData hipModuleLoadData", |s, a| load(s, a, Code::read(a, a.word(1))?)),
    ("cuModuleLoadDataEx", |s, a| {
        let is_ptx = a.list::<u8>(1, 1)? != [0x7f];
        let code = if is_ptx { jit(s, a) } else { Code::read(a, a.word(1)) }?;
        load(s, a, code)
    }),
    ("cuModuleGetGlobal_v2 hipModuleGetGlobal", global),
];

fn load(state: &mut State, args: &Args, code: Code) -> Done {
    let context = state.current()?;
    require(code.runs_on(state.current_gpu()?.architecture), NO_BINARY_FOR_GPU)?;
    args.put(0, state.modules.add(context, code))
}

/// Reads PTX as far as its heading and its kernels' names. The verbose log lists the options.
fn jit(state: &mut State, args: &Args) -> Done<Code> {
    let (text, gpu, count) = (args.text(args.word(1))?, state.current_gpu()?, args.int(2) as usize);
    let (names, values) = (args.list::<CUjit_option>(3, count)?, args.list::<u64>(4, count)?);
    let option = |name| names.iter().position(|&it| it == name).map(|at| values[at]);
    let log = |buffer, size, text: String| match (option(buffer), option(size)) {
        (Some(buffer), Some(size)) => {
            forbid(size <= text.len() as u64, "a short log is not modelled")?;
            args.write(buffer, format!("{text}\0").as_bytes())
        }
        _ => Ok(()),
    };
    let fail = |status, text: String| {
        log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, text)?;
        Err(Stop::Status(status))
    };

    let words: Vec<_> = text.split([' ', '\n', '(']).collect();
    let after = |directive| words.windows(2).filter(move |it| it[0] == directive).map(|it| it[1]);
    let version = after(".version").find_map(|version| {
        let (major, minor) = version.split_once('.')?;
        Some((major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?))
    });
    let kernels = after(".entry").map(|name| KERNELS.iter().find(|kernel| kernel.name == name));
    let (Some(version), Some(kernels), true) = (version, kernels.collect(), text.is_ascii()) else {
        return fail(INVALID_PTX, "ptxas fatal: the stand-in cannot assemble this".into());
    };
    // CUDA 12.0 has PTX 8.0, and 13.0 has 9.0.
    let (major, minor) = (state.spec.version.0 - 4, state.spec.version.1);
    if version > (major, minor) {
        return fail(
            UNSUPPORTED_PTX_VERSION,
            format!("ptxas fatal: the newest is {major}.{minor}"),
        );
    }
    if option(CU_JIT_LOG_VERBOSE) == Some(1) {
        let (registers, level) = (option(CU_JIT_MAX_REGISTERS), option(CU_JIT_OPTIMIZATION_LEVEL));
        let text = format!("registers {registers:?}, level {level:?}");
        log(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, text)?;
    }
    Ok(Code { target: gpu.architecture.into(), lanes: gpu.lanes, kernels })
}

fn global(state: &mut State, args: &Args) -> Done {
    let (context, module) = (state.current()?, args.word(2));
    state.modules.get(module, context)?;
    require(args.text(args.word(3))? == "table", 500)?;
    let initial: Vec<u8> = (1..=16).collect();
    let start = state.variables.entry(module).or_insert_with(|| Storage::new(initial.len())).start;
    let allocation = (context, Allocation::over(Kind::Device, start, initial.len()));
    if state.memory.live.insert(start, allocation).is_none() {
        state.write(start, &initial)?;
    }
    args.put(0, start).and(args.put(1, initial.len()))
}

impl State {
    /// It goes with its module.
    pub(super) fn free_variable(&mut self, module: u64) -> Done {
        let Some(variable) = self.variables.remove(&module) else { return Ok(()) };
        self.memory.live.remove(&variable.start);
        self.forbid_in_use(variable.start)
    }
}
