//! What a run says: by default, under `-v`, `-q`, `--json` and `--events`, and when something is wrong.

use serde_json::{Value as Json, json};

use crate::common::{Llama, made_up_imatrix};
use crate::support::{Sandbox, assert_contains};

const SHORT: &str = "-c 64 --chunks 1";
const LADDER: &str = "BF16,Q8_0,Q6_K,Q5_K_M,Q4_K_M,Q4_0,IQ4_XS,IQ4_NL,Q3_K_M,Q2_K";

fn sandbox() -> Sandbox {
    Sandbox::with(&Llama::default().build())
}

/// What follows `label` on its line.
#[track_caller]
fn row<'t>(text: &'t str, label: &str) -> &'t str {
    text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_else(|| panic!("no {label} in:\n{text}")).trim()
}

#[test]
fn a_run_ends_with_the_file_its_quality_and_the_next_step() {
    let run = sandbox().run(&format!("quantize m.gguf q.gguf Q8_0 --verify {SHORT}"));
    let text = run.ok();
    assert!(text.lines().count() <= 6 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(
        row(&text, "Wrote").starts_with("q.gguf (") && row(&text, "Quality").starts_with("near lossless"),
        "{text}"
    );
    assert_contains(&text, "on 1 chunk of");
    assert_eq!(row(&text, "Next"), "llama-server -m q.gguf");
    assert_eq!(run.stderr(), "");
}

#[test]
fn each_next_step_can_be_run_as_it_stands() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let next = |command: &str| row(&sandbox.run(command).ok(), "Next").trim_start_matches("ggufkit ").to_owned();
    let quantize = next("convert checkpoint -o m-BF16.gguf");
    sandbox.run(&format!("{quantize} --calibration-chunks 1 {SHORT}")).ok();
    assert!(sandbox.path("m-Q4_K_M.gguf").exists(), "{quantize}");
    let verify = next("quantize checkpoint q.gguf Q8_0");
    assert_contains(&sandbox.run(&format!("{verify} {SHORT}")).ok(), "Quality");
    sandbox.run(&format!("{} {SHORT}", next(&format!("imatrix -m m-BF16.gguf {SHORT}")))).ok();
    assert_contains(&next("quantize checkpoint a;b.gguf Q8_0"), "verify 'a;b.gguf' --against");
}

#[test]
fn a_ladder_of_ten_takes_a_line_for_each_and_keeps_its_details_for_verbose() {
    let model = Llama { feed_forward: 288, ..Llama::default() }.build();
    let sandbox = Sandbox::with(&model);
    made_up_imatrix(&model, |_| 1).write(&sandbox.path("i.gguf"), ggufkit_quant::ImatrixFormat::Gguf).unwrap();
    let command = format!("quantize m.gguf model-{{type}}.gguf {LADDER} --imatrix i.gguf --verify {SHORT}");
    let run = sandbox.run(&command);
    let text = run.ok();
    assert!(text.lines().count() <= 17 && text.matches("passed").count() == 1, "{text}");
    assert!(run.stderr().lines().count() <= 3, "{}", run.stderr());
    assert_contains(&run.stderr(), "Q6_K, Q5_K_M, Q4_K_M, ");

    let run = sandbox.run(&format!("{command} -v --report page.html"));
    let text = run.ok();
    assert_contains(&run.stderr(), "Q5_0 instead of Q4_K");
    assert!(text.contains("PPL ratio") && text.matches("reference_ids").count() == 1, "{text}");
    let tables = text.lines().filter(|line| line.starts_with("model-") || line.starts_with("Model "));
    assert_eq!(tables.filter(|line| line.chars().count() > 100).collect::<Vec<_>>(), [""; 0]);
    assert_contains(&String::from_utf8(sandbox.read("page.html")).unwrap(), "<td>BF16</td><td>not quantized</td>");
}

#[test]
fn quiet_prints_only_data_failures_and_errors() {
    let sandbox = Sandbox::with(&Llama { feed_forward: 288, ..Llama::default() }.build());
    let verify = format!("verify q.gguf --against m.gguf {SHORT} -q");
    for command in ["-q quantize m.gguf q.gguf Q4_K_M", "validate q.gguf -q", "edit q.gguf --set a=1 -v -q", &verify] {
        let run = sandbox.run(command);
        assert_eq!([run.ok(), run.stderr()], ["", ""], "{command}");
    }
    let failure = sandbox.run(&format!("{verify} --max-kld 0")).exits(1);
    assert_contains(&failure, "q.gguf: FAILED");
    assert_contains(failure.lines().last().unwrap(), "FAILED");
    assert_eq!(sandbox.run(&format!("{verify} --json")).json()["passed"], true);
    assert_contains(&sandbox.run("hash q.gguf -q").ok(), "sha256");
    assert_contains(&sandbox.run(&format!("perplexity -m q.gguf {SHORT} -q")).ok(), "Final estimate");
    sandbox.run("inspect absent.gguf -q").fails_with("absent.gguf");
}

#[test]
fn json_gives_one_document_for_any_error() {
    let sandbox = sandbox();
    sandbox.write("text.gguf", "not a model, though long enough for the header of one");
    std::fs::create_dir(sandbox.path("folder")).unwrap();
    let document = |command: &str| -> Json {
        let run = sandbox.run(&format!("{command} --json"));
        assert_contains(&run.stderr(), "error: ");
        serde_json::from_str(&run.exits(2)).unwrap()
    };
    for (command, kind, message) in [
        ("inspect absent.gguf", "io", "absent.gguf"),
        ("inspect text.gguf", "other", "text.gguf"),
        ("edit m.gguf", "usage", "nothing to change"),
        ("inspect m.gguf --metadta", "usage", "--metadta"),
        ("quantize m.gguf q.gguf Q9_X", "usage", "Q9_X is not a type"),
        ("quantize m.gguf q.gguf Q8_0 many", "usage", "the number of threads"),
        ("quantize m.gguf q.gguf Q8_0 --max-kld 1", "usage", "need --verify"),
        ("perplexity -m m.gguf --chunks 0", "usage", "--chunks"),
        ("quantize m.gguf folder Q8_0 --dry-run", "other", "it is a folder"),
    ] {
        let error = &document(command)["error"];
        assert_eq!(error["kind"], kind, "{command}");
        assert_contains(error["message"].as_str().unwrap(), message);
    }
    assert_contains(document("edit m.gguf")["error"]["advice"].as_str().unwrap(), "--set");
    assert_eq!(document("quantize m.gguf folder Q8_0 --dry-run")["dry_run"], true);
}

#[test]
fn events_are_all_that_stderr_holds() {
    let sandbox = Sandbox::with(&Llama { feed_forward: 288, ..Llama::default() }.build());
    let events = |command: &str, status: i32| -> Vec<Json> {
        let run = sandbox.run(&format!("{command} --events"));
        run.exits(status);
        let events: Vec<Json> = run.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(events.last(), Some(&json!({"event": "exit", "status": status})));
        events
    };
    let all = events(&format!("quantize m.gguf q.gguf Q4_K_M --verify {SHORT}"), 0);
    for (stage, unit) in [("writing", "bytes"), ("verifying", "tokens")] {
        let own: Vec<_> = all.iter().filter(|event| event["stage"] == stage).collect();
        let [first, .., last] = own[..] else { panic!("{stage}: {all:?}") };
        assert_eq!([&first["event"], &last["event"], &last["unit"]], ["begin", "end", unit]);
        assert!(first["done"] == 0 && last["done"] == last["total"] && last["total"] != 0, "{own:?}");
    }
    assert!(all.iter().any(|event| event["event"] == "message" && event["level"] == "warning"), "{all:?}");
    for (command, kind) in [("inspect absent.gguf", "io"), ("inspect --no-such-flag", "usage")] {
        let error = &events(command, 2)[0];
        assert_eq!([&error["event"], &error["kind"]], ["error", kind]);
    }
}

/// Where the only adapter is a software device, as in CI.
#[test]
fn a_machine_without_a_gpu_is_not_told_of_its_software_device() {
    let sandbox = sandbox();
    let mut command = sandbox.command(&format!("perplexity -m m.gguf {SHORT}"));
    let run = crate::support::Run::of(command.env_remove("GGUFKIT_BACKEND"));
    run.ok();
    assert!(!run.stderr().contains("software"), "{}", run.stderr());
}

#[test]
fn tokens_are_named_with_their_pieces() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    assert_contains(
        &sandbox.run(&format!("convert checkpoint -o m.gguf --verify {SHORT} -v")).ok(),
        "adds nothing to a text",
    );
    sandbox.run("edit m.gguf --set tokenizer.ggml.add_bos_token=true").ok();
    let text = sandbox.run(&format!("verify m.gguf --against checkpoint {SHORT}")).exits(1);
    assert_contains(&text, r#"it adds "<|im_start|>" (1) to every text, and the checkpoint adds nothing"#);
    assert_contains(&text, r#"has "<|im_start|>" (1) from position 0, and the reference gives nothing"#);
}

#[test]
fn a_mistake_is_met_with_what_was_probably_meant() {
    let sandbox = sandbox();
    std::fs::create_dir_all(sandbox.path("quants")).unwrap();
    std::fs::create_dir_all(sandbox.path("adapter")).unwrap();
    sandbox.write("quants/q.gguf", sandbox.read("m.gguf"));
    sandbox.write("adapter/adapter_config.json", "{}");
    sandbox.write("cut.gguf", &sandbox.read("m.gguf")[..1_000_000]);
    sandbox.write("text", "some words");
    sandbox.run("edit m.gguf -o novel.gguf --set general.architecture=novel").ok();
    for (command, expected) in [
        ("inspect quants", "GGUF files rather than a checkpoint with config.json; name one of them, such as quants"),
        ("convert adapter -o out.gguf --mmproj", "this is a PEFT adapter"),
        ("quantize Qwen/Qwen2.5-0.5B out.gguf Q8_0", "write hf://Qwen/Qwen2.5-0.5B"),
        ("verify novel.gguf --against novel.gguf", "Quantize it with a preset"),
        ("quantize m.gguf out.gguf Q8_0 --calibrate -f text", "--calibration-text"),
        ("quantize cut.gguf out.gguf Q8_0", " MB are missing"),
    ] {
        sandbox.run(command).fails_with(expected);
    }
    for path in ["quants/absent", "absent/m.gguf"] {
        assert!(!sandbox.run(&format!("inspect {path}")).stderr().contains("hf://"), "{path}");
    }
}
