//! What all commands share: pipes, signals and error messages.

use crate::support::{Run, Sandbox, small_model};

#[test]
fn a_closed_pipe_is_success() {
    let sandbox = Sandbox::with(&small_model());
    let on_a_model = ["inspect m.gguf", "inspect m.gguf --key general.name", "tokenize -m m.gguf -p a"];
    for arguments in on_a_model.into_iter().chain(["--help", "completions bash", "man"]) {
        let (_, writer) = std::io::pipe().unwrap();
        let run = Run::of(sandbox.command(arguments).stdout(writer));
        run.ok();
        assert_eq!(run.stderr(), "");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_stdout_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let sandbox = Sandbox::with(&small_model());
    Run::of(sandbox.command("inspect m.gguf").stdout(full)).fails_with("cannot write to standard output");
}

#[cfg(unix)]
#[test]
fn a_file_size_limit_is_an_error_rather_than_a_kill() {
    let sandbox = Sandbox::with(&small_model());
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", "ulimit -f 0; exec \"$0\" inspect m.gguf > out", env!("CARGO_BIN_EXE_ggufkit")]);
    Run::of(shell.current_dir(sandbox.path(""))).fails_with("cannot write to standard output");
}

#[cfg(unix)]
#[test]
fn a_signal_ends_the_run_with_a_message() {
    use std::io::Write;
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process};

    let sandbox = Sandbox::with(&small_model());
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut command = sandbox.command("tokenize -m m.gguf --stdin");
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // More than a pipe holds: once it is written the child is reading, so its handlers are set.
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&vec![b'a'; 2 << 20]).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let run = Run(child.wait_with_output().unwrap());
        run.exits(status);
        assert!(run.stderr().contains("interrupted"));
    }
}

#[test]
fn an_error_is_one_line_with_control_characters_spelled_out() {
    let run = Sandbox::new().run("inspect a\x1b[2J.gguf");
    run.fails_with(r"a\u{1b}[2J.gguf");
    assert_eq!(run.stderr().lines().count(), 1);
}
