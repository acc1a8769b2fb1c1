//! minijinja, set up to render as Jinja does in transformers.

use std::time::SystemTime;

use ggufkit_gguf::internal::without_generation_tags;
use minijinja::machinery::{CodeGenerator, Instruction, Instructions, Vm, WhitespaceConfig, make_string_output, parse};
use minijinja::value::{Rest, Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, filters};

use super::python::{self, invalid};
use super::{ChatError, ChatTemplate, Conversation, json};

/// Instructions that one rendering may run. Published templates need a few hundred for a message.
const FUEL: u64 = 1_000_000;
/// A prompt may be this much longer than twice its messages and tools.
const ADDED_BYTES: usize = 256 << 10;
/// Characters that are kept of an error, whose text the template may choose.
const ERROR_LEN: usize = 1000;
/// Tells the engine to look a filter up by its name.
const UNCACHED: u8 = u8::MAX;

/// Renders on the calling thread.
pub(super) fn render(template: &ChatTemplate, conversation: &Conversation) -> Result<String, ChatError> {
    let mut variables = conversation.template_variables();
    for (name, token) in [("bos_token", &template.bos_token), ("eos_token", &template.eos_token)] {
        if let Some(token) = token {
            variables.entry(name).or_insert(token.as_str().into());
        }
    }
    // Jinja reads every line end as a newline.
    let source = without_generation_tags(&template.source.replace("\r\n", "\n").replace('\r', "\n"));
    let prompt = run(&source, Value::from_serialize(&variables), conversation.time).map_err(explain)?;
    let most = ADDED_BYTES + 2 * serde_json::Value::from(variables).to_string().len();
    if prompt.len() > most {
        return Err(ChatError::Stopped(format!("it writes more than {most} bytes")));
    }
    Ok(prompt)
}

fn run(source: &str, variables: Value, time: SystemTime) -> Result<String, Error> {
    let whitespace = WhitespaceConfig { trim_blocks: true, lstrip_blocks: true, keep_trailing_newline: false };
    let mut generator = CodeGenerator::new("template", source);
    generator.compile_stmt(&parse(source, "template", Default::default(), whitespace)?);
    let (mut instructions, blocks) = generator.finish();
    use_python_operators(&mut instructions);

    let environment = environment(time);
    let mut prompt = String::new();
    let mut output = make_string_output(&mut prompt);
    Vm::new(&environment).eval(&instructions, variables, &blocks, &mut output, AutoEscape::None)?;
    Ok(prompt)
}

/// minijinja has no hook for operators, so `+` and `~` become calls of filters with those names.
fn use_python_operators(instructions: &mut Instructions) {
    for index in 0.. {
        let Some(instruction) = instructions.get_mut(index) else { break };
        match instruction {
            Instruction::Add => *instruction = Instruction::ApplyFilter("+", Some(2), UNCACHED),
            Instruction::StringConcat => *instruction = Instruction::ApplyFilter("~", Some(2), UNCACHED),
            _ => {}
        }
    }
}

fn explain(error: Error) -> ChatError {
    if error.kind() == ErrorKind::OutOfFuel {
        return ChatError::Stopped(format!("it did not finish within {FUEL} steps"));
    }
    let problem = error.detail().map_or(error.kind().to_string(), |detail| detail.chars().take(ERROR_LEN).collect());
    let place = error.line().map_or(String::new(), |line| format!(" (line {line})"));
    ChatError::Template(problem + &place)
}

fn environment<'a>(time: SystemTime) -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|output, _, value| output.write_str(&python::text(value)).map_err(Error::from));
    add_python_tests(&mut environment);
    add_python_filters(&mut environment);

    // What transformers adds to Jinja.
    environment.add_filter("tojson", json::to_json);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", move |format: String| {
        let time = jiff::Timestamp::try_from(time).map_err(invalid)?;
        jiff::fmt::strtime::format(format.as_str(), time).map_err(invalid)
    });
    environment
}

fn add_python_tests(environment: &mut Environment) {
    environment.add_test("iterable", python::is_iterable);
    environment.add_test("sequence", python::is_sequence);
    environment.add_test("number", python::is_number);
}

fn add_python_filters(environment: &mut Environment) {
    environment.add_filter("+", python::add);
    environment.add_filter("~", |left: &Value, right: &Value| python::text(left) + &python::text(right));
    environment.add_filter("string", as_string);
    environment.add_filter("indent", indent);
    environment.add_filter("safe", |value: &Value| Value::from_safe_string(python::text(value)));
    environment.add_filter("join", |items: &Value, separator: Option<&str>| {
        let items: Vec<_> = items.try_iter()?.map(|item| python::text(&item)).collect();
        Ok::<_, Error>(items.join(separator.unwrap_or_default()))
    });

    // These take any value as its text.
    for (name, filter) in [
        ("trim", Value::from_function(filters::trim)),
        ("upper", Value::from_function(filters::upper)),
        ("lower", Value::from_function(filters::lower)),
        ("replace", Value::from_function(filters::replace)),
    ] {
        environment.add_filter(name, with_input(filter, as_string));
    }
    // These take an undefined value as an empty one.
    for (name, filter) in [
        ("length", Value::from_function(filters::length)),
        ("count", Value::from_function(filters::length)),
        ("first", Value::from_function(filters::first)),
        ("last", Value::from_function(filters::last)),
    ] {
        environment.add_filter(name, with_input(filter, |value| or_empty(value, Value::from(""))));
    }
    let items = with_input(Value::from_function(filters::items), |value| or_empty(value, minijinja::context! {}));
    environment.add_filter("items", items);
}

/// `filter`, with its input first passed through `prepare`.
fn with_input(filter: Value, prepare: fn(&Value) -> Value) -> impl Fn(&State, Rest<Value>) -> Result<Value, Error> {
    move |state, Rest(mut arguments)| {
        if let Some(input) = arguments.first_mut() {
            *input = prepare(input);
        }
        filter.call(state, &arguments)
    }
}

/// minijinja's own drops a final newline, which Jinja keeps.
fn indent(state: &State, Rest(mut arguments): Rest<Value>) -> Result<Value, Error> {
    if let Some(input) = arguments.first_mut() {
        *input = (python::text(input) + "\n").into();
    }
    Value::from_function(filters::indent).call(state, &arguments)
}

/// A string stays as it is, since it may be marked `safe`.
fn as_string(value: &Value) -> Value {
    if value.kind() == ValueKind::String { value.clone() } else { python::text(value).into() }
}

fn or_empty(value: &Value, empty: Value) -> Value {
    if value.is_undefined() { empty } else { value.clone() }
}
