//! Reading headers and tensors by range requests, from a local server.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::common::Llama;
use crate::common::defects::SMALL;
use crate::support::{Run, Sandbox, assert_contains};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// How to answer one request for a file.
#[derive(Clone)]
enum Reply {
    Range,
    Whole,
    Half,
    Status(u16),
    Redirect(String),
}

#[derive(Default)]
struct Log {
    requests: usize,
    with_token: usize,
    bytes: usize,
}

/// Serves a folder, at the root and as the hub repository `o/r`. The last of `replies` repeats.
fn serve(folder: PathBuf, replies: &[Reply]) -> (String, Arc<Mutex<Log>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, log) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::default()));
    let (replies, shared) = (replies.to_vec(), Arc::clone(&log));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The client hangs up once it has the header.
            let _ = answer(stream, &folder, &replies, &shared);
        }
    });
    (address, log)
}

fn answer(mut stream: TcpStream, folder: &Path, replies: &[Reply], log: &Mutex<Log>) -> io::Result<()> {
    let head: Vec<_> = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let field = |name: &str| head.iter().find_map(|line| line.to_lowercase().strip_prefix(name).map(String::from));
    let target = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
    let mut send = |status: u16, extra: String, body: &[u8], sent: usize| {
        write!(stream, "HTTP/1.1 {status} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{extra}\r\n", body.len())?;
        stream.write_all(&body[..if head[0].starts_with("GET") { sent } else { 0 }])
    };
    if target.starts_with("/api/") {
        let files = folder.read_dir()?.flatten().map(|file| json!({"rfilename": file.file_name().to_str()}));
        let body = json!({"id": "o/r", "sha": COMMIT, "siblings": files.collect::<Vec<_>>()}).to_string();
        return send(200, String::new(), body.as_bytes(), body.len());
    }
    let name = target.rsplit('/').next().unwrap_or_default();
    let Ok(bytes) = std::fs::read(folder.join(name)) else { return send(404, String::new(), &[], 0) };
    let range = field("range: bytes=").and_then(|range| {
        let (first, last) = range.split_once('-')?;
        Some(first.parse().ok()?..bytes.len().min(last.parse::<usize>().ok()? + 1))
    });
    let reply = {
        let mut log = log.lock().unwrap();
        log.requests += 1;
        log.with_token += usize::from(field("authorization: bearer secret").is_some());
        log.bytes += range.as_ref().map_or(bytes.len(), |range| range.len());
        &replies[log.requests.min(replies.len()) - 1]
    };
    let tags = format!("ETag: \"{}\"\r\nX-Repo-Commit: {COMMIT}\r\n", name.replace('.', "-"));
    match (reply, range) {
        (Reply::Status(status), _) => send(*status, "Retry-After: 0\r\n".into(), &[], 0),
        (Reply::Redirect(to), _) => send(302, format!("Location: {to}/{name}\r\n"), &[], 0),
        (Reply::Whole, _) | (_, None) => send(200, tags, &bytes, bytes.len()),
        (_, Some(range)) => {
            let extra = format!("{tags}Content-Range: bytes {}-{}/{}\r\n", range.start, range.end - 1, bytes.len());
            let sent = if matches!(reply, Reply::Half) { range.len() / 2 } else { range.len() };
            send(206, extra, &bytes[range], sent)
        }
    }
}

/// A megabyte of data, behind a header that takes two ranges.
fn files() -> Sandbox {
    let mut model = SMALL.build();
    model.metadata.set("general.description", "d".repeat(100_000).as_str());
    Sandbox::with(&model)
}

fn on_hub(sandbox: &Sandbox, endpoint: &str, arguments: &str) -> Run {
    Run::of(
        sandbox.command(arguments).env("HF_ENDPOINT", endpoint).env("HF_HUB_OFFLINE", "0").env("HF_TOKEN", "secret"),
    )
}

#[test]
fn headers_arrive_despite_passing_faults() {
    use Reply::*;
    let files = files();
    for replies in [&[Range][..], &[Whole], &[Half, Range], &[Half, Whole], &[Status(429), Status(503), Range]] {
        let (address, log) = serve(files.path(""), replies);
        assert_contains(&files.run(&format!("diff --no-data m.gguf {address}/m.gguf")).ok(), "identical");
        assert!(log.lock().unwrap().bytes < 400_000);
    }
}

#[test]
fn lasting_faults_are_named() {
    let files = files();
    for (status, requests) in [(401, 1), (404, 1), (429, 5)] {
        let (address, log) = serve(files.path(""), &[Reply::Status(status)]);
        let run = files.run(&format!("inspect {address}/m.gguf?key=secret"));
        run.fails_with(&format!("answered {status}"));
        assert!(!run.stderr().contains("secret"));
        assert_eq!(log.lock().unwrap().requests, requests);
    }
}

#[test]
fn a_remote_set_is_checked_as_one_model() {
    let files = files();
    files.run("split m.gguf s --split-max-tensors 6").ok();
    let (address, _) = serve(files.path(""), &[Reply::Range]);
    let (validate, second) = (format!("validate --no-data {address}/s-00001-of-00002.gguf"), "s-00002-of-00002.gguf");
    assert_eq!(files.run(&format!("inspect --json {address}/{second}")).json()["tensor_count"], 12);
    files.run(&validate).ok();
    files.run(&validate.replace("--no-data", "")).fails_with("pass --no-data");
    files.write(second, &files.read(second)[..100_000]);
    assert_contains(&files.run(&validate).exits(1), "[truncated]");
    std::fs::remove_file(files.path(second)).unwrap();
    assert_contains(&files.run(&validate).exits(1), "[missing-shard]");
}

#[test]
fn the_token_goes_to_the_hub_and_not_through_a_redirect() {
    let files = files();
    let (storage, storage_log) = serve(files.path(""), &[Reply::Range]);
    let (hub, hub_log) = serve(files.path(""), &[Reply::Redirect(storage)]);
    assert_eq!(on_hub(&Sandbox::new(), &hub, "inspect --json hf://o/r/m.gguf").json()["tensor_count"], 12);
    on_hub(&files, &hub, &format!("inspect {hub}/m.gguf")).ok();
    let (hub_log, storage_log) = (hub_log.lock().unwrap(), storage_log.lock().unwrap());
    assert_eq!([hub_log.requests, hub_log.with_token, storage_log.requests, storage_log.with_token], [4, 2, 4, 0]);
}

#[test]
fn a_checkpoint_on_the_hub_is_read_without_its_weights() {
    let (files, _) = Sandbox::with_checkpoint("llama");
    let (hub, _) = serve(files.path("checkpoint"), &[Reply::Range]);
    let remote = on_hub(&files, &hub, "inspect --json --tensors hf://o/r").json();
    assert_eq!(remote["tensors"], files.run("inspect --json --tensors checkpoint").json()["tensors"]);
    let snapshot = files.path("hf-home/hub/models--o--r/snapshots").join(COMMIT);
    assert!(snapshot.join("config.json").exists() && !snapshot.join("model.safetensors").exists());
}

/// Writes each shard of `job` in a process of its own, and gives the most bytes that one of them was sent.
fn by_shards(files: &Sandbox, folder: &str, job: &str) -> usize {
    let (hub, log) = serve(files.path(folder), &[Reply::Range, Reply::Range, Reply::Half, Reply::Range]);
    let (parts, whole, mut most) = (Sandbox::new(), Sandbox::new(), 0);
    let count = on_hub(&parts, &hub, &format!("{job} --dry-run --json")).json()["file_count"].as_u64().unwrap();
    for shard in 1..=count {
        log.lock().unwrap().bytes = 0;
        on_hub(&parts, &hub, &format!("{job} --only-shard {shard}")).ok();
        most = most.max(log.lock().unwrap().bytes);
    }
    let resumed = on_hub(&parts, &hub, &format!("{job} --only-shard 2 --resume --json")).json();
    assert_eq!(resumed["files"][0]["kept"], true);
    on_hub(&whole, &hub, job).ok();
    let shards: Vec<_> = whole.names().into_iter().filter(|name| name.ends_with(".gguf")).collect();
    assert!(count > 3 && shards.len() as u64 == count, "{shards:?}");
    shards.iter().for_each(|name| assert!(parts.read(name) == whole.read(name), "{name}"));
    most
}

#[test]
fn one_shard_of_a_file_on_the_hub_takes_only_its_own_bytes() {
    let files = Sandbox::with(&Llama::default().build());
    let most = by_shards(&files, "", "quantize hf://o/r/m.gguf out.gguf Q4_K_M --split-max-tensors 3");
    assert!(most < files.read("m.gguf").len() / 2, "{most}");
}

#[test]
fn shards_of_a_checkpoint_on_the_hub_equal_those_of_one_run() {
    for family in ["llama", "gpt2"] {
        let (files, _) = Sandbox::with_checkpoint(family);
        by_shards(&files, "checkpoint", "convert hf://o/r -o out.gguf --outtype Q8_0 --split-max-tensors 6");
    }
}

#[test]
fn a_server_without_ranges_is_named() {
    let files = files();
    let (hub, _) = serve(files.path(""), &[Reply::Whole]);
    let job = "quantize hf://o/r/m.gguf out.gguf Q8_0 --split-max-tensors 3 --only-shard 1";
    on_hub(&Sandbox::new(), &hub, job).fails_with("does not serve parts of files");
}
