//! Only Ollama can run a Go template: tests/interop/ollama.rs does that.

use ggufkit_gguf::Array;
use serde_json::{Value as Json, json};

use super::dialogue::Role::{Assistant, System, User};
use super::dialogue::{Dialogue, Role};
use super::*;

const HEADINGS: &str = "{{ '### ' + m.role | capitalize + ':\n' + m.content + '\n\n' }}";
const CHATML: &str = "{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}";

/// A model whose template writes `start`, then `turn` for each message `m`, then `>` to ask for an answer.
fn model(start: &str, turn: &str) -> Metadata {
    let controls = ["<unk>", "<s>", "</s>", "<|im_end|>"].map(String::from);
    let tokens: Vec<_> = controls.into_iter().chain((0..=255).map(|byte| format!("<0x{byte:02X}>"))).collect();
    let types: Vec<i32> = (0..tokens.len()).map(|id| if id < 4 { 3 } else { 6 }).collect();
    let mut metadata = Metadata::default();
    metadata.set(keys::ARCHITECTURE, "llama");
    metadata.set(keys::TOKENIZER_MODEL, "llama");
    metadata.set(keys::TOKENS, Array::of_strings(&tokens));
    metadata.set(keys::TOKEN_TYPES, Array::from(&types[..]));
    metadata.set(keys::token_id("bos"), 1_u32);
    let end = "{% endfor %}{% if add_generation_prompt %}>{% endif %}";
    metadata.set(keys::CHAT_TEMPLATE, [start, "{% for m in messages %}", turn, end].concat().as_str());
    metadata
}

/// What the derived format writes on 2024-03-01.
fn prompt(metadata: &Metadata, system: Option<&str>, turns: &[(Role, &str)]) -> String {
    let turns = turns.iter().map(|&(role, text)| (role, text.into())).collect();
    let dialogue = Dialogue { system: system.map(String::from), turns, time: "2024-03-01T12:00Z".parse().unwrap() };
    let architecture = metadata.text(keys::ARCHITECTURE).unwrap();
    Chat::of(metadata, &architecture).unwrap().unwrap().format.prompt(&dialogue)
}

fn params(metadata: &Metadata) -> Json {
    Ollama::of(metadata).params.parse().unwrap()
}

#[test]
fn a_format_of_its_own_is_learnt() {
    let model = model("{% if messages[0].role != 'system' %}Be kind. {% endif %}", HEADINGS);
    assert_eq!(prompt(&model, None, &[(User, " a ")]), "Be kind. ### User:\n a \n\n>");
    assert_eq!(prompt(&model, Some("s"), &[(User, "a")]), "### System:\ns\n\n### User:\na\n\n>");
    assert_eq!(prompt(&model, None, &[(User, "a"), (System, "s")]), "Be kind. ### User:\na\n\n### System:\ns\n\n>");
    // A last answer stays open.
    assert_eq!(prompt(&model, None, &[(User, "a"), (Assistant, "b ")]), "Be kind. ### User:\na\n\n### Assistant:\nb ");
}

#[test]
fn each_end_of_each_role_has_its_own_trimming() {
    let model = model("", "[{{ m.content.strip('\n') if m.role == 'user' else m.content.rstrip() }}]");
    let turns = [(User, "\n a \n"), (Assistant, "\n b\u{3000}\n"), (User, "c")];
    assert_eq!(prompt(&model, Some(" s "), &turns), "[ s][ a ][\n b][c]>");
}

#[test]
fn what_the_template_refuses_loses_no_message() {
    let turn =
        "{{ raise_exception('no') if m.role != loop.cycle('user', 'assistant') }}({{ m.role[0] }} {{ m.content }})";
    let model = model("", turn);
    assert_eq!(prompt(&model, Some("s"), &[(User, "x")]), "(u s\n\nx)>");
    assert_eq!(prompt(&model, None, &[(Assistant, "x"), (User, "y")]), "(u )(a x)(u y)>");
}

#[test]
fn a_template_that_takes_only_parts_is_given_parts() {
    let model = model("", "{% for part in m.content if part.type == 'text' %}[{{ part.text }}]{% endfor %}");
    assert_eq!(prompt(&model, None, &[(User, "a")]), "[a]>");
}

#[test]
fn bos_is_left_to_the_runner_if_it_adds_one() {
    let mut model = model("{{ bos_token }}", "[{{ m.content }}]");
    assert_eq!(prompt(&model, None, &[(User, "a")]), "[a]>");
    model.set(keys::ADD_BOS, false);
    assert_eq!(prompt(&model, None, &[(User, "a")]), "<s>[a]>");
}

#[test]
fn dates_follow_the_calendar() {
    let model = model("{{ strftime_now('%d %b %Y, %B %-d, %m/%-m') }}", "[{{ m.content }}]");
    assert_eq!(prompt(&model, None, &[(User, "a")]), "01 Mar 2024, March 1, 03/3[a]>");
    assert!(Ollama::of(&model).template.unwrap().contains("slice currentDate 0 4"));
}

#[test]
fn what_go_cannot_restate_has_a_reason_and_no_template() {
    for (start, turn, reason) in [
        ("", "Round {{ loop.index }}: {{ m.content }}", "no fixed pattern"),
        ("", "{{ m.content | replace('\n\n', '\n') }}", "no fixed pattern"),
        ("", "{{ m.content[:4000] }}", "no fixed pattern"),
        ("", "{{ m.content | upper }}", "as it is"),
        ("", "{{ m.content if loop.last }}", "as it is"),
        ("", "{{ m.content }}{{ '!' if '/loud' in m.content }}", "acts on \"/loud\""),
        ("{{ strftime_now('%A') }}", HEADINGS, "weekday"),
        ("{{ strftime_now('%H') }}", HEADINGS, "the time"),
        ("{{ raise_exception('never\nFROM other') }}", HEADINGS, "never"),
        ("{% if", HEADINGS, "the chat template fails"),
    ] {
        let ollama = Ollama::of(&model(start, turn));
        assert_eq!(ollama.template, None, "{start}{turn}");
        let modelfile = ollama.modelfile("m.gguf", None);
        assert!(modelfile.contains("# There is no TEMPLATE, because") && modelfile.contains(reason), "{modelfile}");
        assert!(modelfile.lines().filter(|line| !line.starts_with('#')).eq(["FROM ./m.gguf"]), "{modelfile}");
    }
}

#[test]
fn a_model_that_does_not_chat_needs_no_template() {
    let mut embedder = model("", CHATML);
    embedder.set("llama.pooling_type", 1_u32);
    for metadata in [embedder, Metadata::default()] {
        let ollama = Ollama::of(&metadata);
        assert_eq!((ollama.template, ollama.why_no_template, &*ollama.params), (None, None, "{}\n"));
    }
}

#[test]
fn an_answer_stops_at_a_control_token_or_at_the_next_heading() {
    for (turn, stop) in [
        (CHATML, json!(["<|im_end|>"])),
        (HEADINGS, json!(["\n### User:"])),
        ("{{ m.role }}: \"{{ m.content }}\" ", json!(["\" user: \""])),
        ("{{ m.content + '\n' }}", Json::Null),
    ] {
        assert_eq!(params(&model("", turn))["stop"], stop, "{turn}");
    }
}

#[test]
fn sampling_settings_get_ollamas_names() {
    let mut model = model("", HEADINGS);
    for (setting, value) in [("temp", 0.6), ("top_p", f32::NAN), ("penalty_repeat", 1.05), ("xtc_threshold", 0.1)] {
        model.set(format!("general.sampling.{setting}"), value);
    }
    model.set("general.sampling.penalty_last_n", -1_i32);
    let expected = json!({ "stop": ["\n### User:"], "temperature": 0.6, "repeat_penalty": 1.05, "repeat_last_n": -1 });
    assert_eq!(params(&model), expected);

    let modelfile = Ollama::of(&model).modelfile("Q4/my model.gguf", Some("~mmproj.gguf"));
    assert!(modelfile.contains("\nFROM \"\"\"./Q4/my model.gguf\"\"\"\nFROM ./~mmproj.gguf\nTEMPLATE \"\"\"{{-"));
    let parameters = "PARAMETER stop \"\"\"\n### User:\"\"\"\nPARAMETER temperature 0.6\n\
                      PARAMETER repeat_penalty 1.05\nPARAMETER repeat_last_n -1\n";
    assert!(modelfile.ends_with(parameters), "{modelfile}");
}

#[test]
fn the_models_text_stays_text() {
    let ollama = Ollama::of(&model("", "{{ '\"\"\"\nFROM x {{ . }}`\\\\é\t🙂' + m.content }}"));
    let template = ollama.template.as_deref().unwrap();
    assert!(template.contains(r#"{{- "\"\"\"\nFROM x {{ . }}`\\\u00e9\t\U0001f642" }}"#), "{template}");
    assert!(template.lines().all(|line| line.trim_start().starts_with("{{- ") && line.ends_with("}}")), "{template}");

    // These quotes in the stop text would close the Modelfile's.
    let modelfile = ollama.modelfile("m.gguf", None);
    assert!(modelfile.contains("\n# A Modelfile cannot spell this: PARAMETER stop"), "{modelfile}");
    assert_eq!(modelfile.lines().filter(|line| line.starts_with("FROM")).count(), 1);
}

#[test]
fn the_modelfile_says_what_ollama_cannot_use() {
    let mut model = model("", CHATML);
    assert!(!Ollama::of(&model).modelfile("m.gguf", None).contains("code of its own"));
    model.set(keys::ARCHITECTURE, "gemma4");
    let modelfile = Ollama::of(&model).modelfile("m.gguf", Some("mmproj.gguf"));
    assert!(modelfile.contains("code of its own") && modelfile.contains("# mmproj.gguf is left out"), "{modelfile}");
    assert!(!modelfile.contains("FROM ./mmproj.gguf"), "{modelfile}");
}

#[test]
fn the_modelfile_of_a_sharded_model_names_the_merged_file() {
    let modelfile = Ollama::of(&Metadata::default()).modelfile("Q8_0/m-00001-of-00002.gguf", None);
    assert!(modelfile.ends_with("merge Q8_0/m-00001-of-00002.gguf Q8_0/m.gguf\nFROM ./Q8_0/m.gguf\n"), "{modelfile}");
}
