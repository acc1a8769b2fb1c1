//! Modelfiles in Ollama. The expected prompts are transformers', recorded by tests/ollama/record_prompts.py.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ggufkit_exec::Ollama;
use ggufkit_gguf::{Gguf, TensorSource};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::models::scratch;
use crate::tools::{ggufkit, llama, run, variable};

#[derive(Deserialize)]
struct Record {
    fixture: String,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    messages: Json,
    prompt: String,
}

/// An Ollama on the loopback address, with a home of its own and without its cloud.
struct Server {
    process: Child,
    address: SocketAddr,
    home: TempDir,
}

fn ollama(home: &Path, address: SocketAddr) -> Command {
    let mut command = Command::new(variable("GGUFKIT_OLLAMA"));
    command.env_clear().env("HOME", home).env("OLLAMA_MODELS", home.join("models")).env("TZ", "UTC");
    command.env("OLLAMA_HOST", address.to_string()).env("OLLAMA_NO_CLOUD", "1");
    command
}

impl Server {
    fn start() -> Self {
        let home = scratch();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process = ollama(home.path(), address).arg("serve").stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut server = Self { process: process.unwrap(), address, home };
        while TcpStream::connect(address).is_err() {
            assert_eq!(server.process.try_wait().unwrap(), None, "Ollama ended at its start");
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    /// Imports `file` in `folder` as the model `name`.
    fn create(&self, name: &str, folder: &Path, file: &str, projector: Option<&str>) -> Ollama {
        let files = Ollama::of(Gguf::open(folder.join(file)).unwrap().metadata());
        let modelfile = folder.join("Modelfile");
        std::fs::write(&modelfile, files.modelfile(file, projector)).unwrap();
        run(ollama(self.home.path(), self.address).args(["create", name, "-f"]).arg(modelfile));
        files
    }

    fn post(&self, route: &str, request: Json) -> Json {
        let body = request.to_string();
        let mut stream = TcpStream::connect(self.address).unwrap();
        let head = format!("POST /api/{route} HTTP/1.0\r\nHost: {}\r\nContent-Length: {}", self.address, body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.0 200"), "{request}: {answer}");
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn chat(&self, model: &str, messages: &Json, render_only: bool) -> Json {
        let request = json!({
            "model": model, "messages": messages, "stream": false, "truncate": false,
            "options": { "num_predict": 1, "num_thread": 1 }, "_debug_render_only": render_only,
        });
        self.post("chat", request)
    }

    fn prompt(&self, model: &str, messages: &Json) -> String {
        self.chat(model, messages, true)["_debug_info"]["rendered_template"].as_str().unwrap().into()
    }

    /// The file of the model's that the hub would call `kind`.
    fn layer(&self, model: &str, kind: &str) -> String {
        let read = |path: String| std::fs::read_to_string(self.home.path().join("models").join(path)).unwrap();
        let manifest = read(format!("manifests/registry.ollama.ai/library/{model}/latest"));
        let manifest: Json = serde_json::from_str(&manifest).unwrap();
        let is_kind = |layer: &&Json| layer["mediaType"] == format!("application/vnd.ollama.image.{kind}");
        let layer = manifest["layers"].as_array().unwrap().iter().find(is_kind).unwrap();
        read(format!("blobs/{}", layer["digest"].as_str().unwrap().replace(':', "-")))
    }
}

impl Drop for Server {
    /// Only a signal that it can catch makes it end its runners too.
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::TERM,
        );
        let _ = self.process.wait();
    }
}

fn tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

/// A recorded prompt, with today's date in place of its format.
fn dated(prompt: &str) -> String {
    let Some((before, rest)) = prompt.split_once('⟦') else { return prompt.into() };
    let (format, after) = rest.split_once('⟧').unwrap();
    let [date, _] = run(Command::new("date").env("LC_ALL", "C").arg("-u").arg(format!("+{format}")));
    format!("{before}{}{after}", date.trim_end())
}

#[test]
fn ollama_renders_the_prompts_of_the_jinja_template() {
    // A file's name is text too.
    const FILE: &str = "~my \"model\".gguf";
    const BOS: &str = "<|im_start|>";
    let records = std::fs::read(tests("ollama/prompts.json")).unwrap();
    let records: BTreeMap<String, Record> = serde_json::from_slice(&records).unwrap();
    assert_eq!(records.len(), 5);
    let server = Server::start();
    for (name, record) in &records {
        let folder = scratch();
        let model = folder.path().join(FILE);
        let adds_bos = matches!(&**name, "llama3" | "gemma");
        run(ggufkit("convert -o").arg(&model).arg(tests("fixtures").join(&record.fixture)));
        let mut edit = ggufkit("edit --set general.sampling.temp:f32=0.6 --set general.sampling.top_k:i32=20 --set");
        edit.arg(format!("tokenizer.ggml.add_bos_token={adds_bos}")).arg("--set-file");
        run(edit.arg(format!("tokenizer.chat_template={name}.jinja")).arg(&model).current_dir(tests("ollama")));

        let files = server.create(name, folder.path(), FILE, None);
        assert_eq!(files.why_no_template, None, "{name}");
        assert_eq!(Some(server.layer(name, "template")), files.template, "{name}");
        let params = [server.layer(name, "params"), files.params].map(|text| text.parse::<Json>().unwrap());
        assert_eq!(params[0], params[1], "{name}");

        assert!(record.cases.len() >= 6, "{name}");
        for case in &record.cases {
            // Midnight may pass.
            let before = dated(&case.prompt);
            let found = format!("{}{}", if adds_bos { BOS } else { "" }, server.prompt(name, &case.messages));
            if found != before {
                assert_eq!(found, dated(&case.prompt), "{name}: {}", case.messages);
            }
        }

        // The model is given BOS once: it reads as many tokens as the whole prompt has.
        let question = &record.cases[0];
        let mut tokenize = llama("tokenize --ids --no-bos --no-escape --log-disable -p");
        let ids: Vec<u32> = crate::tools::json(tokenize.arg(dated(&question.prompt)).arg("-m").arg(&model));
        assert_eq!(server.chat(name, &question.messages, false)["prompt_eval_count"], ids.len(), "{name}");
    }

    // What Gemma's template refuses still reaches the model: an answer first, a later system message, a tool's result.
    let turns = [("assistant", "A"), ("user", "B"), ("system", "S"), ("tool", "T")];
    let messages = turns.map(|(role, content)| json!({ "role": role, "content": content })).into();
    let expected = "<start_of_turn>user\nS\n\n<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n\
                    <start_of_turn>user\nB\n\nT<end_of_turn>\n<start_of_turn>model\n";
    assert_eq!(server.prompt("gemma", &messages), expected);
}

#[test]
fn ollama_imports_a_projector_and_an_embedding_model() {
    let server = Server::start();
    let folder = scratch();
    let capabilities = |model| server.post("show", json!({ "model": model }))["capabilities"].clone();

    run(ggufkit("convert -o model.gguf").arg(tests("projectors/idefics3")).current_dir(&folder));
    run(ggufkit("convert -o mmproj.gguf --mmproj").arg(tests("projectors/idefics3")).current_dir(&folder));
    server.create("vision", folder.path(), "model.gguf", Some("mmproj.gguf"));
    assert_eq!(capabilities("vision"), json!(["completion", "vision"]));

    run(ggufkit("convert -o bert.gguf").arg(tests("encoders/bert")).current_dir(&folder));
    let files = server.create("bert", folder.path(), "bert.gguf", None);
    assert_eq!((files.template, files.why_no_template), (None, None));
    assert_eq!(capabilities("bert"), json!(["embedding"]));
}
