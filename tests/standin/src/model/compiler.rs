//! NVRTC, hipRTC and comgr.

use super::device::static_text;
use super::image::Code;
use super::kernels::KERNELS;
use super::{Args, Done, Row, State, Stop, forbid, require};

#[derive(Default)]
pub(super) struct Program {
    source: String,
    expressions: Vec<String>,
    log: String,
    image: Vec<u8>,
    bitcode: Vec<u8>,
}

/// Programs belong to no context.
pub(super) const NOBODY: u64 = 0;
const CAPABILITIES: [i32; 3] = [75, 80, 90];
const PROCESSORS: [&str; 3] = ["gfx90a", "gfx942", "gfx1100"];
const COMPILATION_FAILED: i32 = 6;

pub(super) const CALLS: &[Row] = &[
    ("nvrtcVersion", |s, a| a.put(0, s.spec.version.0).and(a.put(1, s.spec.version.1))),
    ("nvrtcGetNumSupportedArchs", |_, a| a.put(0, CAPABILITIES.len() as i32)),
    ("nvrtcGetSupportedArchs", |_, a| a.put(0, CAPABILITIES)),
    ("amd_comgr_get_isa_count", |_, a| a.put(0, PROCESSORS.len())),
    ("amd_comgr_get_isa_name", |_, a| {
        let processor = PROCESSORS.get(a.size(0)).ok_or(Stop::Status(2))?;
        a.put(1, static_text(&format!("amdgcn-amd-amdhsa--{processor}")))
    }),
    ("nvrtcCreateProgram hiprtcCreateProgram", |s, a| {
        let program = Program { source: a.text(a.word(1))?, ..Program::default() };
        a.put(0, s.programs.add(NOBODY, program))
    }),
    ("nvrtcDestroyProgram hiprtcDestroyProgram", |s, a| {
        s.programs.remove(a.list(0, 1)?[0], NOBODY)
    }),
    ("nvrtcAddNameExpression hiprtcAddNameExpression", |s, a| {
        let program = program(s, a)?;
        require(program.image.is_empty(), 8)?;
        a.text(a.word(1)).map(|expression| program.expressions.push(expression))
    }),
    ("nvrtcGetLoweredName hiprtcGetLoweredName", |s, a| {
        let (program, expression) = (program(s, a)?, a.text(a.word(1))?);
        require(!program.image.is_empty(), 9)?;
        require(program.expressions.contains(&expression), 10)?;
        a.put(2, static_text(expression.trim_start_matches('&')))
    }),
    ("nvrtcCompileProgram hiprtcCompileProgram", compile),
    ("nvrtcGetProgramLogSize hiprtcGetProgramLogSize", |s, a| a.put(1, log(s, a)?.len())),
    ("nvrtcGetProgramLog hiprtcGetProgramLog", |s, a| a.write(a.word(1), &log(s, a)?)),
    ("nvrtcGetCUBINSize hiprtcGetCodeSize", |s, a| a.put(1, program(s, a)?.image.len())),
    ("nvrtcGetCUBIN hiprtcGetCode", |s, a| a.write(a.word(1), &program(s, a)?.image)),
    ("hiprtcGetBitcodeSize", |s, a| a.put(1, program(s, a)?.bitcode.len())),
    ("hiprtcGetBitcode", |s, a| a.write(a.word(1), &program(s, a)?.bitcode)),
    // PTX is not modelled, so it is an empty text.
    ("nvrtcGetPTXSize", |s, a| program(s, a).and_then(|_| a.put(1, 1usize))),
    ("nvrtcGetPTX", |s, a| program(s, a).and_then(|_| a.write(a.word(1), &[0u8]))),
];

fn program<'a>(state: &'a mut State, args: &Args) -> Done<&'a mut Program> {
    state.programs.get(args.word(0), NOBODY)
}

/// NVRTC counts the log's terminator, and hipRTC has none.
fn log(state: &mut State, args: &Args) -> Done<Vec<u8>> {
    let terminator = state.spec.by_vendor("\0", "");
    Ok(format!("{}{terminator}", program(state, args)?.log).into())
}

fn compile(state: &mut State, args: &Args) -> Done {
    let spec = state.spec;
    let options = args.list(2, args.int(1) as usize)?.into_iter().map(|option| args.text(option));
    let options = options.collect::<Done<Vec<_>>>()?;
    let option = |prefix| {
        let value = options.iter().find_map(|option| option.strip_prefix(prefix));
        value.ok_or_else(|| Stop::Violation(format!("no {prefix} option")))
    };
    let target = option(spec.by_vendor("--gpu-architecture=", "--offload-arch="))?;
    if spec.by_vendor(false, !PROCESSORS.contains(&target.split(':').next().unwrap())) {
        forbid(spec.version < (7, 0), "an unknown target, on which it segfaults")?;
        require(false, COMPILATION_FAILED)?;
    }
    let lanes = option("-DPOLYGPU_WARP_SIZE=")?.parse().map_err(|_| Stop::Status(5))?;

    let program = program(state, args)?;
    let mut kernels = Vec::new();
    for declaration in program.source.split("extern \"C\" __global__ void ").skip(1) {
        let name = declaration.split('(').next().unwrap();
        let Some(kernel) = KERNELS.iter().find(|kernel| kernel.name == name) else {
            program.log = format!("error: the stand-in has no script for `{name}`");
            return Err(Stop::Status(COMPILATION_FAILED));
        };
        kernels.push(kernel);
    }
    let code = Code { target: target.into(), lanes, kernels };
    program.image = spec.by_vendor(code.cubin(), code.code_object());
    if options.iter().any(|option| option == "-fgpu-rdc") {
        program.bitcode = super::linker::bitcode(std::mem::take(&mut program.image));
    }
    Ok(())
}
