//! cuLink* and hiprtcLink*. Linking gathers the units' kernels, and fails on one that two define.

use super::compiler::NOBODY;
use super::image::Code;
use super::{Args, Done, Row, State, Stop, forbid, require};

#[derive(Default)]
pub(super) struct Link {
    units: Vec<Code>,
    /// Where CUDA's errors go.
    log: Option<u64>,
    output: Vec<u8>,
}

const BITCODE_HEADER_BYTES: usize = 12;
const ERROR_LOG: i32 = 5;

/// One block of LLVM's container, around a code object.
pub(super) fn bitcode(mut image: Vec<u8>) -> Vec<u8> {
    image.resize(image.len().next_multiple_of(4), 0);
    [&b"BC\xc0\xde\x35\x14\0\0"[..], &(image.len() as u32 / 4).to_le_bytes(), &image].concat()
}

pub(super) const CALLS: &[Row] = &[
    ("cuLinkCreate_v2 hiprtcLinkCreate", |s, a| {
        let count = a.int(0) as usize;
        let (options, values) = (a.list::<i32>(1, count)?, a.list::<u64>(2, count)?);
        let log = options.iter().position(|&option| option == ERROR_LOG).map(|at| values[at]);
        let owner = owner(s)?;
        a.put(3, s.links.add(owner, Link { log, ..Link::default() }))
    }),
    ("cuLinkAddData_v2 hiprtcLinkAddData", |s, a| {
        let (kind, skipped) = s.spec.by_vendor((0, 0), (100, BITCODE_HEADER_BYTES));
        forbid(a.int(1) != kind, "only cubins and bitcode are modelled")?;
        let code = Code::parse(&a.list(2, a.size(3))?[skipped..]).ok_or(Stop::Status(200))?;
        link(s, a).map(|link| link.units.push(code))
    }),
    ("cuLinkComplete hiprtcLinkComplete", complete),
    ("cuLinkDestroy hiprtcLinkDestroy", |s, a| {
        // The output goes with the state.
        link(s, a)?.output.fill(0);
        owner(s).and_then(|owner| s.links.remove(a.word(0), owner))
    }),
];

fn owner(state: &mut State) -> Done<u64> {
    if state.spec.is_driver() { state.current() } else { Ok(NOBODY) }
}

fn link<'a>(state: &'a mut State, args: &Args) -> Done<&'a mut Link> {
    owner(state).and_then(|owner| state.links.get(args.word(0), owner))
}

fn complete(state: &mut State, args: &Args) -> Done {
    // It opens the runtime by that name, to ask for the device's architecture.
    let is_stuck = state.spec.by_vendor(false, state.spec.version < (7, 14))
        && !state.file.with_file_name("libamdhip64.so").exists();
    require(!is_stuck, 100)?;
    let (spec, link) = (state.spec, link(state, args)?);
    let first = link.units.first().ok_or(Stop::Status(1))?;
    let mut code = Code { target: first.target.clone(), lanes: first.lanes, kernels: Vec::new() };
    for &kernel in link.units.iter().flat_map(|unit| &unit.kernels) {
        if code.kernels.iter().any(|known| known.name == kernel.name) {
            let text = format!("error: multiple definition of '{}'\0", kernel.name);
            link.log.map_or(Ok(()), |log| args.write(log, text.as_bytes()))?;
            return Err(Stop::Status(spec.by_vendor(999, 100)));
        }
        code.kernels.push(kernel);
    }
    link.output = spec.by_vendor(code.cubin(), code.code_object());
    args.put(1, link.output.as_ptr()).and(args.put(2, link.output.len()))
}
