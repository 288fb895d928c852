//! From an address in a checked image to a line of the user's source.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::backend::host::fault::users_line;

/// `file:line` of the code at `offset`, or of the user's call if it is a built-in function's.
///
/// It asks `addr2line`, which is installed with the linker. Without that it is `None`.
pub(super) fn source_line(image: &[u8], offset: usize) -> Option<String> {
    let mut file = tempfile::Builder::new().prefix("polygpu-").tempfile().ok()?;
    file.write_all(image).ok()?;
    let mut command = Command::new("addr2line");
    command.args(["--inlines", &format!("{offset:#x}"), "--exe"]).arg(file.path());
    let output = command.stdin(Stdio::null()).output().ok()?;
    String::from_utf8_lossy(&output.stdout).lines().find_map(|line| {
        let (path, number) = line.split(" (discriminator").next()?.rsplit_once(':')?;
        let number = number.parse::<u32>().ok().filter(|&number| number > 0)?;
        // The compiler ran in a scratch folder, beside the headers that it was given.
        let scratch = path.split_once("/polygpu-").and_then(|(_, rest)| rest.split_once('/'));
        let path = scratch.and_then(|(_, rest)| rest.strip_prefix("source/")).unwrap_or(path);
        users_line(path, number)
    })
}
