//! Where an output may go, and what it may replace.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::common::defects::SMALL;
use crate::support::{Run, Sandbox, assert_contains};

const NOBODY: u32 = 65534;
/// Commands that write the file named `OUT` from what [`with_model`] makes.
const WRITERS: [&str; 4] = [
    "quantize m.gguf OUT Q8_0",
    "edit m.gguf --set general.name=Copy -o OUT",
    "merge checkpoint/set-00001-of-00001.gguf OUT --force",
    "imatrix -m m.gguf -f text -c 16 --chunks 1 -o OUT",
];

fn with_model() -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o m.gguf").ok();
    sandbox.run("split m.gguf checkpoint/set").ok();
    sandbox.write("text", sandbox.read("text").repeat(4));
    sandbox
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn no_input_of_any_command_can_be_its_output() {
    let sandbox = with_model();
    sandbox.run("imatrix -m m.gguf -f text -c 16 --chunks 1 -o matrix").ok();
    sandbox.run("perplexity -m m.gguf -f text -c 16 --chunks 1 --save-all-logits logits").ok();
    sandbox.write("rules", "attn_v=q8_0");
    for (input, command) in [
        ("text", "quantize m.gguf OUT Q4_0 --calibration-text text"),
        ("text", "quantize m.gguf OUT Q4_0 --verify -f text -c 16"),
        ("text", "convert checkpoint -o OUT --verify -f text -c 16"),
        ("text", "edit m.gguf -o OUT --set-file general.description=text"),
        ("text", "imatrix -m m.gguf -f text -c 16 -o OUT"),
        ("text", "perplexity -m m.gguf -f text -c 16 --force --save-all-logits OUT"),
        ("matrix", "quantize m.gguf OUT Q4_0 --imatrix matrix"),
        ("rules", "quantize m.gguf OUT Q4_0 --tensor-type-file rules"),
        ("m.gguf", "imatrix -m m.gguf -f text -c 16 -o OUT"),
        ("m.gguf", "perplexity -m m.gguf -f text -c 16 --force --save-all-logits OUT"),
        ("checkpoint/tokenizer.json", "imatrix -m checkpoint -f text -c 16 -o OUT"),
    ] {
        let before = sandbox.read(input);
        fs::hard_link(sandbox.path(input), sandbox.path("hard")).unwrap();
        symlink(input, sandbox.path("soft")).unwrap();
        for name in [input, "hard", "soft"] {
            let run = sandbox.run(&command.replace("OUT", name));
            assert!(run.0.status.code() == Some(2) && run.stderr().contains("input"), "{command}: {}", run.stderr());
            assert!(sandbox.read(input) == before, "{command}");
        }
        ["hard", "soft"].iter().for_each(|name| fs::remove_file(sandbox.path(name)).unwrap());
    }
}

#[test]
fn a_blob_of_a_download_cache_keeps_its_bytes() {
    let sandbox = with_model();
    let blob = format!("blobs/{}", "5a".repeat(32));
    fs::create_dir(sandbox.path("blobs")).unwrap();
    sandbox.write(&blob, sandbox.read("m.gguf"));
    symlink(&blob, sandbox.path("cached.gguf")).unwrap();
    for command in WRITERS.into_iter().chain(["edit OUT --set llama.context_length=300"]) {
        sandbox.run(&command.replace("OUT", "cached.gguf")).fails_with("download cache");
    }
    assert!(sandbox.read(&blob) == sandbox.read("m.gguf"));
}

#[test]
fn a_report_replaces_only_a_report() {
    let sandbox = with_model();
    let verify = || sandbox.run("verify m.gguf --against m.gguf -c 16 --chunks 1 --report README.md");
    for name in ["README.md", "README.svg"] {
        sandbox.write(name, "mine");
        verify().fails_with(name);
        assert_eq!(sandbox.read(name), b"mine");
        fs::remove_file(sandbox.path(name)).unwrap();
    }
    verify().ok();
    verify().ok();
    let extended = [sandbox.read("README.md"), b"\nMy notes.\n".into()].concat();
    sandbox.write("README.md", &extended);
    verify().fails_with("README.md");
    assert_eq!(sandbox.read("README.md"), extended);
}

#[test]
fn our_old_shards_are_removed_and_others_are_named() {
    let sandbox = Sandbox::with(&SMALL.build());
    let foreign = "out-00001-of-00009.gguf";
    sandbox.write(foreign, "not ours");
    sandbox.run("quantize m.gguf out.gguf Q8_0 --split-max-tensors 3").ok();
    let run = sandbox.run("quantize m.gguf out.gguf Q8_0 --split-max-tensors 6");
    run.ok();
    assert_eq!(sandbox.names(), ["m.gguf", "out-00001-of-00002.gguf", foreign, "out-00002-of-00002.gguf"]);
    assert_contains(&run.stderr(), "removed out-00001-of-00004.gguf");
    assert_contains(&run.stderr(), &format!("left in place: {foreign}"));
}

/// Root may write anywhere, so it runs a link to the binary as another user.
fn without_privileges(sandbox: &Sandbox, arguments: &str) -> Run {
    if !is_root() {
        return sandbox.run(arguments);
    }
    let copy = sandbox.path("ggufkit");
    if !copy.exists() {
        // A copy made by this process could be held open for writing by the child of another test.
        Run::of(Command::new("cp").arg(env!("CARGO_BIN_EXE_ggufkit")).arg(&copy)).ok();
        fs::set_permissions(sandbox.path(""), Permissions::from_mode(0o777)).unwrap();
    }
    let mut command = Command::new(copy);
    command.current_dir(sandbox.path("")).env("GGUFKIT_BACKEND", "cpu").args(arguments.split(' '));
    Run::of(command.uid(NOBODY).gid(NOBODY))
}

#[test]
fn what_cp_would_refuse_is_refused() {
    let sandbox = with_model();
    sandbox.write("locked.gguf", "kept");
    fs::create_dir(sandbox.path("closed")).unwrap();
    fs::set_permissions(sandbox.path("locked.gguf"), Permissions::from_mode(0o444)).unwrap();
    fs::set_permissions(sandbox.path("closed"), Permissions::from_mode(0o555)).unwrap();
    symlink("nowhere", sandbox.path("dangling.gguf")).unwrap();
    for writer in WRITERS {
        for (name, problem) in [
            ("locked.gguf", "read-only"),
            ("closed/out.gguf", "cannot create files in the folder closed"),
            ("dangling.gguf", "link to a file that does not exist"),
        ] {
            without_privileges(&sandbox, &writer.replace("OUT", name)).fails_with(problem);
        }
    }
    assert_eq!(sandbox.read("locked.gguf"), b"kept");
}

#[test]
fn a_replaced_file_keeps_its_owner_and_mode() {
    let sandbox = with_model();
    let owner = if is_root() { NOBODY } else { rustix::process::geteuid().as_raw() };
    sandbox.run("quantize m.gguf out.gguf F16").ok();
    chown(sandbox.path("out.gguf"), Some(owner), None).unwrap();
    fs::set_permissions(sandbox.path("out.gguf"), Permissions::from_mode(0o600)).unwrap();
    for writer in ["edit OUT --set general.description=Longer_than_the_padding_of_the_header"].iter().chain(&WRITERS) {
        sandbox.run(&writer.replace("OUT", "out.gguf")).ok();
        let status = sandbox.path("out.gguf").metadata().unwrap();
        assert_eq!((status.uid(), status.mode() & 0o777), (owner, 0o600), "{writer}");
    }
}

#[test]
fn any_name_that_the_file_system_takes_will_do() {
    let sandbox = with_model();
    let mut names = vec![OsString::from(format!("{}.gguf", "n".repeat(250)))];
    // macOS takes only UTF-8.
    names.extend(cfg!(target_os = "linux").then(|| OsString::from_vec(b"caf\xe9.gguf".into())));
    for name in names {
        for writer in WRITERS.iter().rev().chain(&["edit OUT --set llama.context_length=300", "validate OUT"]) {
            let arguments = writer.split(' ').map(|word| if word == "OUT" { name.clone() } else { word.into() });
            Run::of(sandbox.command("").args(arguments)).ok();
        }
        fs::remove_file(sandbox.path("").join(name)).unwrap();
        assert_eq!(sandbox.names(), ["checkpoint", "m.gguf", "text"]);
    }
}

#[test]
fn a_set_may_have_more_shards_than_a_process_may_have_files() {
    let sandbox = Sandbox::with(&crate::common::Llama { layers: 5, ..SMALL }.build());
    let limited = |arguments: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("ulimit -n 32; exec \"$0\" {arguments}"), env!("CARGO_BIN_EXE_ggufkit")]);
        Run::of(shell.current_dir(sandbox.path("")).env("GGUFKIT_BACKEND", "cpu"))
    };
    let job = "quantize m.gguf out.gguf Q8_0 --split-max-tensors 1";
    limited(&format!("{job} --verify")).fails_with("ulimit -n");
    assert_eq!(sandbox.names(), ["m.gguf"]);
    limited(job).ok();
    sandbox.run("validate out-00001-of-00048.gguf").ok();
    limited("validate out-00001-of-00048.gguf").fails_with("ulimit -n");
}
