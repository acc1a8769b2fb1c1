use std::time::{Duration, SystemTime};

use super::*;

fn render(source: &str) -> Result<String, ChatError> {
    let mut conversation = Conversation::new([("system", " Be brief. "), ("user", "é<")]);
    conversation.time = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400);
    ChatTemplate { source: source.into(), bos_token: Some("<s>".into()), eos_token: None }.render(&conversation)
}

#[test]
fn templates_render_as_in_transformers() {
    for (source, expected) in [
        ("{{ bos_token }}{{ eos_token }}{% if add_generation_prompt %}A{% endif %}\n", "<s>A"),
        ("  {% for m in messages %}\r\n{{ m.role }}\r\n  {% endfor %}\r\n", "system\nuser\n"),
        ("{{ messages[0]['content'].strip().split(' ')[-1].upper() }}", "BRIEF."),
        ("{% generation %}a{%- endgeneration %}", "a"),
        ("{{ strftime_now('%d %b %Y') }}", "02 Jan 1970"),
        ("{{ messages[1] | tojson }}", r#"{"role": "user", "content": "é<"}"#),
        ("{{ {'b': 'é', 'a': 1} | tojson(sort_keys=true, ensure_ascii=true) }}", r#"{"a": 1, "b": "\u00e9"}"#),
        ("{{ [1, 2] | tojson(indent=1) }}{{ [1, 2] | tojson(separators=(',', ':')) }}", "[\n 1,\n 2\n][1,2]"),
        ("{% if tools is iterable %}some{% else %}none{% endif %}", "none"),
        ("{{ 'a\n' | indent(2, first=true) }}b", "  a\nb"),
        ("{{ [true, none, 'a', {'b': 1e-05}] }} {{ 1.0 ~ none }}", "[True, None, 'a', {'b': 1e-05}] 1.0None"),
        ("{% if tools is none and 'a' not in controls %}plain{% endif %}", "plain"),
    ] {
        assert_eq!(render(source).unwrap(), expected, "{source}");
    }
}

#[test]
fn a_template_that_objects_loops_or_reads_a_file_is_an_error() {
    for (source, expected) in [
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "did not finish"),
        ("{% include 'Cargo.toml' %}", "Cargo.toml"),
        ("{{ 'a' * 10**6 }}", "writes more than"),
        ("\n{% if %}", "line 2"),
    ] {
        let error = render(source).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
