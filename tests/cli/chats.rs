//! `verify --chats`, and divergence by position.

use ggufkit_exec::{Device, EncodeOptions, Model, Tokenizer};
use ggufkit_gguf::{TensorSource, keys};
use ggufkit_quant::{Isa, Precision};
use serde_json::{Value, json};

use crate::common::{Llama, assert_near, number};
use crate::support::{Sandbox, assert_contains};

const VERIFY: &str = "verify q.gguf --against m.gguf --exact";

/// `m.gguf` with this chat template, or else ChatML, and `q.gguf` made from it.
fn sandbox(template: Option<&str>) -> Sandbox {
    let mut model = Llama::default().build();
    if let Some(template) = template {
        model.metadata.set(keys::CHAT_TEMPLATE, template);
    }
    let sandbox = Sandbox::with(&model);
    sandbox.run("quantize m.gguf q.gguf Q4_0").ok();
    sandbox
}

fn encode(sandbox: &Sandbox, text: &str, add_special: bool) -> Vec<u32> {
    let tokenizer = Tokenizer::from_metadata(sandbox.open("m.gguf").metadata()).unwrap();
    tokenizer.encode(text.as_bytes(), EncodeOptions { add_special, parse_special: true }).unwrap()
}

/// The KL divergence at each of `tokens` but the first, which are fed one at a time.
fn divergences(sandbox: &Sandbox, tokens: &[u32]) -> Vec<f64> {
    let device = Device::cpu(Some(1.try_into().unwrap()), Isa::best()).unwrap().with_precision(Precision::Exact);
    let [reference, judged] = ["m.gguf", "q.gguf"].map(|name| {
        let source = sandbox.open(name);
        let model = Model::load(&source, &device).unwrap();
        let mut session = model.session(tokens.len(), 1).unwrap();
        let next = |&token: &u32| {
            let logits = session.feed(&[token]).unwrap();
            let total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
            logits.iter().map(|&logit| f64::from(logit) - total).collect::<Vec<_>>()
        };
        tokens[..tokens.len() - 1].iter().map(next).collect::<Vec<_>>()
    });
    reference.iter().zip(&judged).map(|(p, q)| p.iter().zip(q).map(|(p, q)| p.exp() * (p - q)).sum()).collect()
}

/// The divergences of the parts between brackets, in prompts that are written out by hand.
fn marked(sandbox: &Sandbox, prompts: &[&str]) -> Vec<f64> {
    let mut found = Vec::new();
    for prompt in prompts {
        let parts: Vec<_> = prompt.split(['[', ']']).map(|part| encode(sandbox, part, false)).collect();
        let is_scored = parts.iter().enumerate().flat_map(|(index, part)| part.iter().map(move |_| index % 2 == 1));
        let all = divergences(sandbox, &parts.concat());
        found.extend(all.into_iter().zip(is_scored.skip(1)).filter(|(_, is_scored)| *is_scored).map(|(kld, _)| kld));
    }
    found
}

#[track_caller]
fn assert_figures(part: &Value, expected: &[f64]) {
    assert_eq!(part["tokens"], expected.len());
    assert_near("KLD", number(&part["kld_mean"]), expected.iter().sum::<f64>() / expected.len() as f64, 1e-3);
}

/// The user and the assistant take turns.
fn chat(texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].iter().cycle();
    json!({"messages": Vec::from_iter(roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})))})
}

fn verify(sandbox: &Sandbox, lines: &[Value]) -> Value {
    sandbox.write("chats", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    sandbox.run(&format!("{VERIFY} --chats chats --json")).json()
}

#[test]
fn only_the_assistants_tokens_are_scored_by_category() {
    let sandbox = sandbox(None);
    let mut code = chat(&["Add one", "x + 1"]);
    code["category"] = "code".into();
    let report = verify(&sandbox, &[chat(&["Hello", "Good day", "And then?", "Nothing more", "Unanswered"]), code]);

    let turn = |question: &str, answer: &str| {
        format!("<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n[{answer}<|im_end|>]\n")
    };
    let code = marked(&sandbox, &[&turn("Add one", "x + 1")]);
    let general = marked(&sandbox, &[&(turn("Hello", "Good day") + &turn("And then?", "Nothing more"))]);
    let model = &report["models"][0];
    assert_eq!([&model["categories"][0]["category"], &model["categories"][1]["category"]], ["code", "general"]);
    assert_figures(&model["categories"][0], &code);
    assert_figures(&model["categories"][1], &general);
    assert_figures(
        &json!({"tokens": report["scored_tokens"], "kld_mean": model["kld_mean"]}),
        &[code, general].concat(),
    );
    assert_eq!([&report["conversations"], &report["chunks"]], [2, 2]);

    let windows = String::from_utf8(sandbox.read("chats")).unwrap().replace('\n', "\r\n\r\n");
    sandbox.write("chats", format!("\u{feff}{windows}"));
    assert_eq!(sandbox.run(&format!("{VERIFY} --chats chats --json")).json(), report);
}

/// This one numbers the messages from the end, so it rewrites earlier turns. It also closes the text a second time.
#[test]
fn each_answer_is_scored_as_the_end_of_its_conversation() {
    let template = "{% for m in messages %}{{ loop.revindex }}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}\
        {{ '0<|im_start|>' if add_generation_prompt else '\n<|im_end|>' }}";
    let sandbox = sandbox(Some(template));
    let report = verify(&sandbox, &[chat(&["ab", "cd", "ef", "gh"])]);
    let expected = [
        "2<|im_start|>ab<|im_end|>1<|im_start|>[cd<|im_end|>]",
        "4<|im_start|>ab<|im_end|>3<|im_start|>cd<|im_end|>2<|im_start|>ef<|im_end|>1<|im_start|>[gh<|im_end|>]",
    ];
    assert_figures(&report["models"][0]["categories"][0], &marked(&sandbox, &expected));
}

#[test]
fn tool_calls_are_scored_in_both_styles_of_file() {
    let template = "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}{% for m in messages %}<|im_start|>\
        {{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }} {{ c.function.arguments.city }}{% endfor %}\
        <|im_end|>{% endfor %}{{ '<|im_start|>' if add_generation_prompt }}";
    let sandbox = sandbox(Some(template));
    let call = json!({"name": "find", "arguments": r#"{"city": "Oslo"}"#});
    let open_ai = json!({"tools": [{"type": "function", "function": {"name": "find"}}], "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Where?"}]},
        {"role": "assistant", "content": null, "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": "north"},
        {"role": "assistant", "content": "Up there"},
        {"role": "assistant", "content": "Not this", "weight": 0},
    ]});
    let share_gpt = json!({"tools": r#"[{"name": "find"}]"#, "conversations": [
        {"from": "human", "value": "Where?"},
        {"from": "function_call", "value": call.to_string()},
        {"from": "observation", "value": "north"},
        {"from": "gpt", "value": "Up there"},
    ]});
    let prompt = "find<|im_start|>Where?<|im_end|><|im_start|>[find Oslo<|im_end|>]\
        <|im_start|>north<|im_end|><|im_start|>[Up there<|im_end|>]";
    for line in [open_ai, share_gpt] {
        assert_figures(&verify(&sandbox, &[line])["models"][0]["categories"][0], &marked(&sandbox, &[prompt]));
    }
}

#[test]
fn the_built_in_set_has_five_categories_and_says_what_it_leaves_out() {
    let sandbox = sandbox(None);
    let run = sandbox.run(&format!("{VERIFY} -c 4096 --chats"));
    for line in ["on 16 conversations of up to", "q.gguf, by category:", "q.gguf, by position:"] {
        assert_contains(&run.ok(), line);
    }
    for category in ["code", "general", "long documents", "other scripts", "tools"] {
        assert_contains(&run.ok(), &format!("\n{category}  "));
    }
    assert_contains(&run.stderr(), "line 3 and 2 more: tool calls are not scored");
    let short = sandbox.run(&format!("{VERIFY} --chats built-in --chunks 2 -c 128 --max-kld 0"));
    assert_contains(&short.exits(1), "2 conversations of up to 128 tokens");
    assert_contains(&short.stderr(), "cut at the context of 128 tokens");
}

#[test]
fn conversations_that_cannot_be_scored_are_refused_with_their_line() {
    let sandbox = sandbox(Some("{{ raise_exception('no talk') }}"));
    let good = chat(&["a", "b"]);
    for (text, message) in [
        (String::new(), "chats: it has no conversation"),
        (format!("{good}\n{{\"text\": 1}}"), "chats: line 2: missing field `messages`"),
        (format!("[{good}]"), "line 1: each line must be a JSON object"),
        (
            r#"{"messages": [{"role": "user", "content": [{"type": "image"}]}]}"#.into(),
            "message 1: a part of its content",
        ),
        (chat(&["a"]).to_string(), "line 1: no answer of the assistant's"),
        (good.to_string(), "no talk"),
    ] {
        sandbox.write("chats", text);
        sandbox.run(&format!("{VERIFY} --chats chats")).fails_with(message);
    }
    sandbox.run(&format!("{VERIFY} --chats chats -f chats")).fails_with("cannot be used with");
    for models in ["m.gguf q.gguf", "q.gguf"] {
        sandbox.run(&format!("verify --chats {models} --against m.gguf")).fails_with("put it after the models");
    }
    sandbox.run(&format!("edit m.gguf --delete {}", keys::CHAT_TEMPLATE)).ok();
    sandbox.run(&format!("{VERIFY} --chats")).fails_with("the reference has no chat template");
}

#[test]
fn a_long_context_is_broken_down_by_position_and_its_second_half_still_counts() {
    let sandbox = sandbox(None);
    let run = |context: usize| sandbox.run(&format!("{VERIFY} -c {context} --chunks 1 --json")).json();
    assert_eq!(run(512)["models"][0].get("positions"), None);

    let report = run(1100);
    let expected = divergences(&sandbox, &encode(&sandbox, ggufkit_exec::sample_text(), true)[..1100]);
    let model = &report["models"][0];
    assert_figures(&json!({"tokens": report["scored_tokens"], "kld_mean": model["kld_mean"]}), &expected[550..]);
    let positions = model["positions"].as_array().unwrap();
    assert_eq!(positions.len(), 4);
    for (part, [first, last]) in positions.iter().zip([[0, 255], [256, 511], [512, 1023], [1024, 1099]]) {
        assert_eq!([&part["first"], &part["last"]], [first, last]);
        assert_figures(part, &expected[usize::max(first, 1) - 1..last]);
    }
}
