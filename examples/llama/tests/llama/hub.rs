//! Models by name, from a stand-in for the hub on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use super::*;

/// Answers one request from the files in `folder`.
fn serve(mut link: TcpStream, folder: &Path) -> io::Result<()> {
    let lines = BufReader::new(&link).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).concat();
    let name = request.split(' ').nth(1).and_then(|path| path.rsplit('/').next()).unwrap_or("");
    let (status, body) = fs::read(folder.join(name)).map_or((404, vec![]), |body| (200, body));
    let (commit, len) = ("1".repeat(40), body.len());
    write!(link, "HTTP/1.1 {status} -\r\nETag: \"{len:040}\"\r\nX-Repo-Commit: {commit}\r\n")?;
    write!(link, "Content-Length: {len}\r\nConnection: close\r\n\r\n")?;
    link.write_all(if request.starts_with("GET") { &body } else { &[] })
}

fn chmod(mode: &str, folder: &TempDir) {
    assert!(
        Command::new("chmod").args(["-R", mode]).arg(folder.path()).status().unwrap().success()
    );
}

#[test]
fn a_download_shows_progress_and_its_cache_may_then_be_read_only() {
    let mut tiny = Tiny::new();
    tiny.tensors.insert("unused".into(), (vec![1_500_000], vec![0.0; 1_500_000]));
    let (model, home, work) = (saved(&tiny), tempdir().unwrap(), tempdir().unwrap());
    let (listener, files) = (TcpListener::bind("127.0.0.1:0").unwrap(), model.path().to_owned());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = serve(it, &files)));

    // Root may write anywhere, so another user runs it then, from a folder that is open to them.
    let program = work.path().join("llama");
    let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_polygpu-llama")).arg(&program).status();
    assert!(copied.unwrap().success());
    let run = || {
        let mut command = Command::new(&program);
        if home.path().metadata().unwrap().uid() == 0 {
            command.uid(65534).gid(65534);
        }
        command.args(["--model", "owner/tiny", "--prompt", "t1", "--tokens", "4"]);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        command.env("HF_ENDPOINT", &endpoint).env("HF_HOME", home.path()).current_dir(&work);
        command.env("POLYGPU_BACKEND", "host").env("POLYGPU_CACHE_DIR", work.path().join("cache"));
        let output = finish(command.stderr(Stdio::piped()));
        let messages = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{messages}");
        (output.stdout, messages)
    };
    [&home, &work].into_iter().for_each(|folder| chmod("a+rwX", folder));
    let (text, messages) = run();
    assert!(messages.contains("downloading model.safetensors: 0 of 3 MB"), "{messages}");
    assert_eq!(messages.matches("downloading").count(), 1, "{messages}");
    assert!(messages.contains("compiling the kernels"), "{messages}");
    chmod("a-w", &home);
    let (again, messages) = run();
    chmod("u+w", &home);
    assert!(again == text && !messages.contains("downloading"), "{messages}");
}
