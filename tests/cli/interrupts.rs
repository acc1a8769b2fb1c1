//! What a run that is stopped, or fails late, says and keeps.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::Llama;
use crate::support::{Run, Sandbox, assert_contains};

/// Presses Ctrl-C as soon as `is_due`, and gives what the run says.
fn interrupt(sandbox: &Sandbox, arguments: &str, is_due: impl Fn() -> bool) -> String {
    let mut child = sandbox.command(arguments).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while !is_due() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it could be interrupted");
        std::thread::sleep(Duration::from_millis(2));
    }
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let run = Run(child.wait_with_output().unwrap());
    run.exits(130);
    assert!(!run.stderr().contains("no partial output was kept"), "{}", run.stderr());
    run.stderr()
}

fn has_pieces(sandbox: &Sandbox, folder: &str) -> bool {
    let mut files = sandbox.path(folder).read_dir().into_iter().flatten().flatten();
    files.any(|file| file.path().extension().is_some_and(|ending| ending == "piece"))
}

#[test]
fn an_interrupted_calibration_tells_what_it_kept() {
    let sandbox = Sandbox::with(&Llama { layers: 6, ..Llama::default() }.build());
    let job = "quantize m.gguf out.gguf IQ2_XS --calibration-chunks 2";
    let said = interrupt(&sandbox, job, || has_pieces(&sandbox, "out.gguf.calibration"));
    assert_contains(&said, "out.gguf.calibration keeps the calibration so far; run the same command again");
    assert_eq!(sandbox.names(), ["m.gguf", "out.gguf.calibration"]);
}

#[test]
fn an_interrupted_imatrix_tells_how_to_go_on() {
    let sandbox = Sandbox::with(&Llama::default().build());
    sandbox.write("text", "The quick brown fox jumps over the lazy dog. ".repeat(4000));
    let job = "imatrix -m m.gguf -f text -c 64 -o out.gguf --output-frequency 1";
    let said = interrupt(&sandbox, job, || sandbox.path("out.gguf").exists());
    let saved = ggufkit_quant::Imatrix::read(&sandbox.path("out.gguf")).unwrap().chunk_count;
    assert_contains(&said, "written and kept: out.gguf");
    assert_contains(&said, &format!("--in-file out.gguf --from-chunk {saved} "));
}

#[test]
fn no_calibrated_preset_appears_until_all_are_whole() {
    let sandbox = Sandbox::with(&Llama { layers: 4, ..Llama::default() }.build());
    let job = "quantize m.gguf out-{type}.gguf Q4_0,IQ2_XS --calibration-chunks 2";
    interrupt(&sandbox, job, || has_pieces(&sandbox, "out-IQ2_XS.gguf.calibration"));
    assert_eq!(sandbox.names(), ["m.gguf", "out-IQ2_XS.gguf.calibration", "out-Q4_0.gguf.calibration"]);
    sandbox.run(job).ok();
    assert_eq!(sandbox.names(), ["m.gguf", "out-IQ2_XS.gguf", "out-Q4_0.gguf"]);
}
