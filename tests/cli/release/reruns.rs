//! Running a release again: whole, in parts, after a change, and after a kill.

use std::process::Stdio;

use super::{assert_same_files, contents, llama, made, models, release, text};
use crate::support::assert_contains;

const THREE: &str = "--quants Q4_0,Q5_1,Q8_0";

#[test]
fn the_same_command_touches_no_file() {
    let sandbox = llama();
    sandbox.run(&release("out", THREE)).ok();
    let times = || {
        let modified = |name: String| sandbox.path("out").join(&name).metadata().unwrap().modified().unwrap();
        Vec::from_iter(contents(&sandbox.path("out")).into_keys().map(modified))
    };
    let before = times();
    assert_contains(&sandbox.run(&release("out", THREE)).ok(), "all from an earlier run");
    assert_eq!(times(), before);
}

#[test]
fn only_what_is_missing_damaged_or_outdated_is_made() {
    let sandbox = llama();
    let run = |rest: &str| sandbox.run(&(release("out", rest) + " --json")).json();
    sandbox.run(&release("whole", THREE)).ok();
    assert_eq!(made(&run("--quants Q5_1")), ["Q5_1", "imatrix"]);
    assert_eq!(made(&run("--quants Q8_0,Q4_0")), ["Q4_0", "Q8_0"]);
    assert_same_files(&sandbox, "whole", "out");

    let mut damaged = sandbox.read("out/tiny-Q4_0.gguf");
    *damaged.last_mut().unwrap() ^= 1;
    sandbox.write("out/tiny-Q4_0.gguf", damaged);
    std::fs::remove_file(sandbox.path("out/tiny-Q8_0.gguf")).unwrap();
    assert_eq!(made(&run(THREE)), ["Q4_0", "Q8_0"]);
    assert_same_files(&sandbox, "whole", "out");

    assert_eq!(made(&run(&format!("{THREE} --accept settings"))), [""; 0]);
    assert_eq!(made(&run("--quants Q8_0 --split-max-size 60K")), ["Q8_0"]);
    assert!(!sandbox.path("out/tiny-Q8_0.gguf").exists());
    assert_eq!(made(&run(THREE)), ["Q8_0"]);
    assert_same_files(&sandbox, "whole", "out");

    let mut weights = sandbox.read("checkpoint/model.safetensors");
    let last = weights.len() - 2;
    weights[last] ^= 1;
    sandbox.write("checkpoint/model.safetensors", weights);
    let retrained = sandbox.run(&release("out", "--quants Q4_0 --json"));
    assert_eq!(made(&retrained.json()), ["Q4_0", "imatrix"]);
    assert_contains(&retrained.stderr(), "not part of this release, and left in place: tiny-Q5_1.gguf, tiny-Q8_0.gguf");
    assert!(!text(&sandbox, "out/README.md").contains("Q5_1"));
}

#[test]
fn separate_jobs_give_the_files_of_one_run() {
    let sandbox = llama();
    for flag in ["", "--no-calibrate"] {
        sandbox.run(&release("whole", &format!("{THREE} {flag}"))).ok();
        let start =
            |tag| sandbox.command(&release("out", &format!("--only {tag} {flag}"))).stdout(Stdio::null()).spawn();
        for job in ["Q4_0", "Q5_1", "Q8_0"].map(start) {
            assert!(job.unwrap().wait().unwrap().success());
        }
        assert_eq!(models(&sandbox, "out").iter().filter(|name| name.starts_with("tiny-Q")).count(), 3);
        let assembled = sandbox.run(&release("out", &format!("{THREE} {flag} --json"))).json();
        assert!(made(&assembled).iter().all(|&tag| tag == "imatrix"));
        assert_same_files(&sandbox, "whole", "out");
    }
}

#[cfg(unix)]
#[test]
fn killed_at_ten_random_moments_it_ends_with_the_same_files() {
    use std::os::unix::process::ExitStatusExt;

    let sandbox = llama();
    let arguments = |folder| release(folder, &format!("{THREE} --split-max-size 80K"));
    let clock = std::time::Instant::now();
    sandbox.run(&arguments("whole")).ok();
    let mut span = clock.elapsed();
    let mut random = fastrand::Rng::with_seed(1);
    let mut landed = 0;
    while landed < 10 {
        // Every other kill comes on top of the one before.
        if landed % 2 == 0 && sandbox.path("out").exists() {
            std::fs::remove_dir_all(sandbox.path("out")).unwrap();
        }
        let mut child = sandbox.command(&arguments("out")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let share = if landed % 2 == 0 { 0.3 + 0.07 * (f64::from(landed) + random.f64()) } else { 0.6 * random.f64() };
        std::thread::sleep(span.mul_f64(share));
        child.kill().unwrap();
        let status = child.wait().unwrap();
        if status.signal().is_none() {
            assert!(status.success(), "{status}");
            span = span.mul_f64(0.9);
            continue;
        }
        landed += 1;
        if landed % 2 == 0 {
            sandbox.run(&arguments("out")).ok();
            assert_same_files(&sandbox, "whole", "out");
        }
    }
}

#[test]
fn another_models_quant_of_the_same_type_is_left_alone() {
    let sandbox = llama();
    sandbox.run(&release("out", "--quants Q8_0 --repo me/first")).ok();
    let first = sandbox.read("out/tiny-Q8_0.gguf");
    let run = sandbox.run(&release("out", "--quants Q8_0").replace("name tiny", "name other"));
    run.ok();
    assert!(run.stderr().contains("left in place: tiny-Q8_0.gguf"), "{}", run.stderr());
    assert!(sandbox.read("out/tiny-Q8_0.gguf") == first);
    assert!(!super::text(&sandbox, "out/README.md").contains("me/first"));
}
