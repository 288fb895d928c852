//! Driving NVRTC and hipRTC, whose interfaces have one shape.

use std::ffi::{CStr, CString, c_char, c_int};

use polygpu_base::vendor::c_string;

use crate::job::{CompileJob, Compiled};
use crate::{Error, ErrorKind, Result};

/// One compilation. Dropping it destroys the vendor's program.
pub(super) trait Program {
    fn instantiate(&self, expression: &CStr) -> Result<()>;
    /// Bad source is `ErrorKind::Compile`.
    fn compile(&self, options: &Strings) -> Result<()>;
    fn log(&self) -> Result<Vec<u8>>;
    fn image(&self) -> Result<Vec<u8>>;
    /// The symbol of an expression that was instantiated.
    fn symbol(&self, expression: &CStr) -> Result<Option<String>>;
    /// Whether its code is known to use no variable.
    fn is_stateless(&self) -> Result<bool> {
        Ok(false)
    }
}

/// An array of C strings.
pub(super) struct Strings {
    pointers: Vec<*const c_char>,
    owned: Vec<CString>,
}

impl Strings {
    pub fn new(texts: impl Iterator<Item = impl AsRef<str>>) -> Result<Self> {
        let owned = texts.map(|text| c_string(text.as_ref())).collect::<Result<Vec<_>>>()?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), owned })
    }

    pub fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }

    pub fn as_ptr(&self) -> *const *const c_char {
        if self.pointers.is_empty() { std::ptr::null() } else { self.pointers.as_ptr() }
    }
}

/// Those of `options` that say they apply.
pub(super) fn chosen(options: &[(bool, &str)]) -> impl Iterator<Item = String> {
    options.iter().filter(|(applies, _)| *applies).map(|&(_, text)| text.into())
}

/// Compiles `text`, which is `job` with its prelude. `create` takes that, and the headers' texts and
/// names.
pub(super) fn compile<P: Program>(
    job: &CompileJob,
    text: String,
    vendor_options: impl Iterator<Item = String>,
    create: impl FnOnce(&CStr, &Strings, &Strings) -> Result<P>,
) -> Result<Compiled> {
    let source = c_string(text)?;
    // hipRTC refuses an empty header.
    let headers = Strings::new(job.all_headers().map(|(_, text)| format!("{text}\n")))?;
    let names = Strings::new(job.all_headers().map(|(name, _)| name))?;
    let instances = Strings::new(job.instances.iter())?.owned;
    let program = create(&source, &headers, &names)?;
    instances.iter().try_for_each(|expression| program.instantiate(expression))?;

    let options = (["-std=c++17".into(), format!("-DPOLYGPU_WARP_SIZE={}", job.lanes())])
        .into_iter()
        .chain(vendor_options)
        .chain(job.include_dirs.iter().map(|folder| format!("-I{folder}")))
        .chain(job.flags.iter().cloned());
    let outcome = program.compile(&Strings::new(options)?);
    let log =
        program.log().map(|log| String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned());
    match outcome {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::Compile => {
            let what = format!("{} for {}", job.name, job.architecture);
            return Err(error.context(what).with_log(log?));
        }
        Err(error) => return Err(error.with_log(log.unwrap_or_default())),
    }
    let symbols = job.instances.iter().zip(&instances).map(|(expression, text)| {
        let symbol = program.symbol(text)?.filter(|symbol| !symbol.is_empty());
        Ok((expression.clone(), symbol.ok_or_else(|| job.not_a_kernel(expression))?))
    });
    Ok(Compiled {
        symbols: symbols.collect::<Result<_>>()?,
        image: program.image()?,
        log: log?,
        is_stateless: program.is_stateless()?,
    })
}

/// Fetches an output of a program, through the call for its size and the call for its bytes.
macro_rules! output {
    ($table:expr, $program:expr, $size:ident, $fetch:ident) => {{
        let mut size = 0;
        polygpu_base::call!($table, $size($program, &mut size))?;
        let mut bytes = vec![0u8; size];
        if size > 0 {
            polygpu_base::call!($table, $fetch($program, bytes.as_mut_ptr().cast()))?;
        }
        Ok(bytes)
    }};
}

pub(super) use output;

/// The error for a status, which both compilers number alike.
pub(super) fn error(call: &'static str, code: i32, name: Option<&str>) -> Error {
    let (kind, message) = match code {
        1 => (ErrorKind::OutOfMemory, "the compiler ran out of memory"),
        5 => (ErrorKind::InvalidArgument, "the compiler refused an option"),
        6 => (ErrorKind::Compile, "the source did not compile"),
        7 => (ErrorKind::Unavailable, "the compiler could not load its built-ins"),
        100 => (ErrorKind::Compile, "the code did not link"),
        _ => (ErrorKind::Driver, "the compiler failed"),
    };
    Error::new(kind, message).with_native(call, code, name.unwrap_or("an unknown status").into())
}
