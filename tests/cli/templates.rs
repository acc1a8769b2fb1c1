//! Chat templates that would take all memory, time or stack, or read a file.

use serde_json::json;

use crate::support::{Run, Sandbox, assert_contains};

const DOUBLING: &str = "{% set n = namespace(s='a') %}{% for _ in range(34) %}{% set n.s = n.s ~ n.s %}{% endfor %}";

/// A sandbox with a model that can run, as `m.gguf`.
fn with_model() -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o m.gguf").ok();
    sandbox
}

fn run_with(sandbox: &Sandbox, template: &str, command: &str) -> Run {
    sandbox.write("template", template);
    sandbox.run("edit m.gguf --set-file tokenizer.chat_template=template").ok();
    sandbox.run(command)
}

#[test]
fn a_template_that_takes_too_much_in_few_steps_is_stopped() {
    let sandbox = with_model();
    let chat = |template: &str| run_with(&sandbox, template, "run -m m.gguf --chat -p Hi -n 1");
    chat(DOUBLING).fails_with("more than 128 MiB");
    chat("{{ ([0] * 10**15) | min }}").fails_with("within 0.75 seconds");
    chat("{{ 'a' * 10**6 }}").fails_with("it writes more than");
    for template in [
        "{{ 'a\nb' | indent(10**15) }}",
        "{{ [1] | batch(10**18) }}",
        "{% set n = namespace() %}{% set n.own = n %}{{ n }}",
        &format!("{{{{ {}1 }}}}", "-".repeat(500_000)),
    ] {
        chat(template).fails_with("the chat template was stopped");
    }
    let objection = chat("{{ raise_exception('no' * 10**6) }}");
    objection.fails_with("fails: nono");
    assert!(objection.stderr().len() < 2000);
}

/// The prompts of a job are rendered in one process.
#[test]
fn the_limits_hold_for_each_prompt_and_not_for_their_sum() {
    const TURNS: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: ";
    const SLOW: &str = "{% set _ = ([0] * 10**5) | min %}";
    // A namespace that holds itself is never freed.
    const LEAKING: &str = "{% set kept = namespace(text='a' * 10**7) %}{% set kept.own = kept %}";

    let sandbox = with_model();
    let chat = |question: &str| {
        let messages = json!([{ "role": "user", "content": question }, { "role": "assistant", "content": "Yes" }]);
        format!("{}\n", json!({ "messages": messages }))
    };
    sandbox.write("chats", chat("Hi").repeat(15) + &chat("Last"));
    let verify =
        |start: &str| run_with(&sandbox, &format!("{start}{TURNS}"), "verify m.gguf --against m.gguf --chats chats");
    verify(SLOW).ok();
    verify(&format!("{LEAKING}{SLOW}")).ok();
    let at_last = verify(&format!("{{% if messages[0].content == 'Last' %}}{DOUBLING}{{% endif %}}"));
    at_last.fails_with("line 16: the chat template was stopped: it takes more than 128 MiB");
}

#[test]
fn a_template_cannot_read_a_file() {
    let sandbox = with_model();
    sandbox.write("private", "{% macro m() %}{% endmacro %}contents");
    for tag in ["include 'private'", "extends 'private'", "import 'private' as p", "from 'private' import m"] {
        let run = run_with(&sandbox, &format!("{{% {tag} %}}"), "run -m m.gguf --chat -p Hi -n 1");
        run.fails_with(if tag.starts_with("extends") { "does not exist" } else { "non-existing template" });
    }
}

#[test]
fn validate_evaluates_nothing_and_survives_any_nesting() {
    let sandbox = with_model();
    let validate = |template: String| run_with(&sandbox, &template, "validate m.gguf");
    validate("{{ 1 in [0] * 10**15 }}".into()).ok();
    for link in ["-", "not ", "a + ", "a if b else "] {
        let chain = |tokens: usize| format!("{{{{ {}a }}}}", link.repeat(tokens / link.split_whitespace().count()));
        validate(chain(32_000)).ok();
        assert_contains(&validate(chain(33_000)).exits(1), "limit of 32768 Jinja tokens");
    }
    validate(format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(8000))).ok();
    assert_contains(&validate(format!("{{{{ {} }}}}", "[".repeat(30_000))).exits(1), "does not parse");
    assert_contains(&validate("a".repeat((1 << 20) + 1)).exits(1), "limit of 1048576 bytes");
}
