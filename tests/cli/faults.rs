//! A failed conversion says why, leaves no partial file, and harms no existing one.

use ggufkit_gguf::{TensorInfo, TensorType};

use crate::common::Llama;
use crate::support::{Run, Sandbox};

/// Runs `attempt` with no `out.gguf` and then with one, and checks that the folder is as it was.
#[track_caller]
fn assert_harmless(sandbox: &Sandbox, attempt: impl Fn()) {
    for exists in [false, true] {
        if exists {
            sandbox.write("out.gguf", "an earlier result");
        }
        let before = sandbox.names();
        attempt();
        assert_eq!(sandbox.names(), before);
    }
    assert_eq!(sandbox.read("out.gguf"), b"an earlier result");
    std::fs::remove_file(sandbox.path("out.gguf")).unwrap();
}

/// A model whose last tensor ends in `value`.
fn ending_in(value: f32) -> Sandbox {
    let (mut model, mut values) = (Llama::default().build(), vec![0.5; 1024]);
    values[1023] = value;
    let info = TensorInfo::new("blk.2.ffn_up.weight", &[256, 4], TensorType::F32).unwrap();
    model.push(info, values.into_iter().flat_map(f32::to_le_bytes).collect()).unwrap();
    Sandbox::with(&model)
}

#[test]
fn a_truncated_file() {
    let sandbox = ending_in(0.5);
    let whole = sandbox.read("m.gguf");
    for (len, message) in [(whole.len() - 100, "truncated: 100 B of its"), (1000, "the header is truncated")] {
        sandbox.write("m.gguf", &whole[..len]);
        assert_harmless(&sandbox, || sandbox.run("quantize m.gguf out.gguf Q4_K_M").fails_with(message));
    }
}

#[test]
fn a_truncated_checkpoint() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.write("checkpoint/model.safetensors", &sandbox.read("checkpoint/model.safetensors")[..100_000]);
    assert_harmless(&sandbox, || sandbox.run("convert checkpoint -o out.gguf").fails_with("model.safetensors"));
}

#[test]
fn a_nan_in_the_last_tensor() {
    let sandbox = ending_in(f32::NAN);
    for arguments in ["Q4_K_M", "F32", "Q8_0 --split-max-tensors 5"] {
        let message = "blk.2.ffn_up.weight holds NaN or infinity at row 3, column 255";
        assert_harmless(&sandbox, || sandbox.run(&format!("quantize m.gguf out.gguf {arguments}")).fails_with(message));
    }
}

#[test]
fn a_weight_beyond_the_range_of_the_type() {
    let sandbox = ending_in(1e5);
    let message = "blk.2.ffn_up.weight holds a value of magnitude 1e5";
    assert_harmless(&sandbox, || sandbox.run("quantize m.gguf out.gguf F16").fails_with(message));
}

#[cfg(unix)]
#[test]
fn no_room_for_the_output() {
    let sandbox = ending_in(0.5);
    assert_harmless(&sandbox, || {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "ulimit -f 100; exec \"$0\" quantize m.gguf out.gguf Q8_0", env!("CARGO_BIN_EXE_ggufkit")]);
        Run::of(shell.current_dir(sandbox.path(""))).fails_with("out.gguf: no room for its");
    });
}

/// Writes `m.gguf` as a sparse file of 2^28 zeros: far more than can be encoded while a signal is
/// on its way.
#[cfg(unix)]
fn write_large_model(sandbox: &Sandbox) {
    let (name, side) = ("blk.0.ffn_up.weight", 1u64 << 14);
    let counts = [3u32.to_le_bytes().as_slice(), &1u64.to_le_bytes(), &0u64.to_le_bytes()].concat();
    let shape = [2u32.to_le_bytes().as_slice(), &side.to_le_bytes(), &side.to_le_bytes()].concat();
    let (ty, offset) = (TensorType::F16.id().to_le_bytes(), 0u64.to_le_bytes());
    let header =
        [b"GGUF", &counts[..], &(name.len() as u64).to_le_bytes(), name.as_bytes(), &shape, &ty, &offset].concat();
    sandbox.write("m.gguf", &header);
    let file = std::fs::File::options().write(true).open(sandbox.path("m.gguf")).unwrap();
    file.set_len(header.len().next_multiple_of(32) as u64 + 2 * side * side).unwrap();
}

#[cfg(unix)]
#[test]
fn an_interrupt_during_the_write() {
    use std::io::Read;
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process};

    let sandbox = Sandbox::new();
    write_large_model(&sandbox);
    let has_started = || {
        let (file, mut magic) = (std::fs::File::open(sandbox.path(".out.gguf.partial")), [0; 4]);
        file.and_then(|mut file| file.read_exact(&mut magic)).is_ok()
    };
    assert_harmless(&sandbox, || {
        let mut command = sandbox.command("quantize m.gguf out.gguf Q2_K 1");
        let mut child = command.env("GGUFKIT_SIMD", "scalar").stderr(Stdio::piped()).spawn().unwrap();
        while !has_started() {
            assert_eq!(child.try_wait().unwrap(), None, "it ended before it could be interrupted");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let run = Run(child.wait_with_output().unwrap());
        run.exits(130);
        crate::support::assert_contains(&run.stderr(), "interrupted");
    });
}

#[test]
fn the_output_is_the_input_or_a_link_to_it() {
    let sandbox = ending_in(0.5);
    std::fs::hard_link(sandbox.path("m.gguf"), sandbox.path("hard.gguf")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink("m.gguf", sandbox.path("soft.gguf")).unwrap();
    let (names, bytes) = (sandbox.names(), sandbox.read("m.gguf"));
    for name in &names {
        sandbox.run(&format!("quantize m.gguf ./{name} Q8_0")).fails_with("the same file as an input");
        assert!(sandbox.read(name) == bytes, "{name}");
    }
    assert_eq!(sandbox.names(), names);
}

#[test]
fn the_output_is_a_file_of_the_checkpoint() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    for name in ["checkpoint/model.safetensors", "checkpoint/config.json", "checkpoint/tokenizer.json"] {
        let bytes = sandbox.read(name);
        sandbox.run(&format!("convert checkpoint -o {name}")).fails_with("the same file as an input");
        assert!(sandbox.read(name) == bytes, "{name}");
    }
}
