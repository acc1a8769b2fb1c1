//! A download through a bad network gives the right file or an error, and leaves the cache sound.

use super::mock::{Fault, MockHub};
use super::{CONVERT, TEMPLATE, WEIGHTS, assert_cache_is_sound, cached, checkpoint_files, converted_at, retrained};
use crate::support::{Run, Sandbox, assert_contains};

const AT_ONCE: &str = "Retry-After: 0\r\n";

fn cold() -> (Sandbox, MockHub) {
    (Sandbox::new(), MockHub::serve(checkpoint_files("llama")))
}

#[test]
fn a_fault_at_any_request_gives_the_right_file_or_an_error_and_a_rerun_is_right() {
    let older = checkpoint_files("llama");
    let mut newer = retrained(older.clone());
    newer.insert(TEMPLATE.into(), super::Stored::new(TEMPLATE, older[TEMPLATE].bytes.to_ascii_lowercase().repeat(2)));
    let expected = [converted_at(0, &older), converted_at(1, &newer)];
    let hub = MockHub::serve(older);
    hub.state().commits.push(newer);
    let mut random = fastrand::Rng::with_seed(16);
    let mut errors = 0;

    for serves_trees in [true, false] {
        hub.state().serves_trees = serves_trees;
        hub.heal();
        hub.run(&Sandbox::new(), CONVERT).ok();
        let requests = hub.state().log.len();
        assert!(requests >= 9, "{requests}");
        for number in 0..requests {
            let status = Fault::Status(random.choice([200, 401, 403, 404, 429, 500, 503]).unwrap(), AT_ONCE);
            let cut = random.choice([Fault::Cut, Fault::Short, Fault::HangUp]).unwrap();
            for fault in [status, cut, Fault::WrongBit(random.usize(..1 << 20)), Fault::Swapped, Fault::Moved] {
                let case = format!("{fault:?} at request {number} of {requests}");
                let sandbox = Sandbox::new();
                let first_sees = usize::from(number == 0 && matches!(fault, Fault::Moved));
                hub.inject(move |request| (request.number == number).then(|| fault.clone()));
                let run = hub.run(&sandbox, CONVERT);
                match run.0.status.code() {
                    Some(0) => assert!(sandbox.read("out.gguf") == expected[first_sees], "{case}"),
                    Some(2) if !sandbox.path("out.gguf").exists() => errors += 1,
                    status => panic!("{case}: {status:?}, {}", run.stderr()),
                }
                assert_cache_is_sound(&sandbox, &hub);

                hub.heal();
                hub.run(&sandbox, CONVERT).ok();
                let main = std::mem::take(&mut hub.state().main);
                assert!(sandbox.read("out.gguf") == expected[main], "the rerun after {case}");
                assert_cache_is_sound(&sandbox, &hub);
            }
        }
    }
    assert!(errors > 0, "no fault took effect");
}

#[test]
fn an_error_page_never_becomes_the_template() {
    for (status, message) in [(403, "403"), (429, "429"), (503, "503"), (200, "something else was sent")] {
        let (sandbox, hub) = cold();
        hub.spoil(TEMPLATE, Fault::Status(status, AT_ONCE), usize::MAX);
        let run = hub.run(&sandbox, CONVERT);
        run.fails_with("cannot download hf://owner/repo/chat_template.jinja");
        run.fails_with(message);
        assert_cache_is_sound(&sandbox, &hub);
    }
}

#[test]
fn wrong_bytes_of_the_right_length_are_never_kept() {
    for name in [TEMPLATE, WEIGHTS] {
        let (sandbox, hub) = cold();
        hub.spoil(name, Fault::WrongBit(100_003), usize::MAX);
        hub.run(&sandbox, CONVERT).fails_with("does not match the hash");
        let hash = hub.state().commits[0][name].hash.clone();
        let mut blobs = cached(&sandbox, "blobs").read_dir().unwrap();
        assert!(!blobs.any(|blob| blob.unwrap().file_name().to_string_lossy().starts_with(&hash)));
    }
}

#[test]
fn a_rate_limit_is_waited_out_and_told() {
    let (sandbox, hub) = cold();
    hub.spoil(TEMPLATE, Fault::Status(429, "RateLimit: \"resolvers\";r=0;t=1\r\n"), 1);
    let run = hub.run(&sandbox, CONVERT);
    run.ok();
    assert_contains(&run.stderr(), "chat_template.jinja: the server's rate limit is reached; waiting 2 s");
}

/// Where each request for the bytes of the weights started.
fn starts(hub: &MockHub) -> Vec<usize> {
    let state = hub.state();
    let requests = state.log.iter().filter(|request| request.is_for_storage);
    requests.map(|request| request.range.as_ref().unwrap().start).collect()
}

#[test]
fn a_cut_or_a_stall_is_told_and_resumed() {
    for (fault, message) in [(Fault::Cut, "the connection was dropped"), (Fault::Stall, "has stopped sending")] {
        let (sandbox, hub) = cold();
        let len = hub.state().commits[0][WEIGHTS].len;
        hub.spoil(WEIGHTS, fault, 1);
        let run = Run::of(hub.command(&sandbox, CONVERT).env("HF_HUB_DOWNLOAD_TIMEOUT", "2"));
        run.ok();
        assert_contains(&run.stderr(), message);
        assert_eq!(starts(&hub), [0, len / 2]);
    }
}

#[test]
fn the_next_run_resumes_a_download_unless_what_was_kept_is_wrong() {
    for is_spoiled in [false, true] {
        let (sandbox, hub) = cold();
        let len = hub.state().commits[0][WEIGHTS].len;
        hub.inject(|request| {
            let is_first = request.range.as_ref()?.start == 0;
            request.is_for_storage.then_some(if is_first { Fault::Cut } else { Fault::Status(404, "") })
        });
        hub.run(&sandbox, CONVERT).fails_with("cannot download");
        if is_spoiled {
            let mut blobs = cached(&sandbox, "blobs").read_dir().unwrap().map(|blob| blob.unwrap().path());
            let partial = blobs.find(|path| path.extension().is_some_and(|end| end == "incomplete")).unwrap();
            std::fs::write(partial, vec![0; len / 2]).unwrap();
        }
        hub.heal();
        hub.run(&sandbox, CONVERT).ok();
        assert_eq!(starts(&hub), if is_spoiled { vec![len / 2, 0] } else { vec![len / 2] });
        assert_cache_is_sound(&sandbox, &hub);
    }
}

#[test]
fn a_document_past_its_limit_is_not_downloaded() {
    let mut files = checkpoint_files("llama");
    files.get_mut("tokenizer.json").unwrap().len = (256 << 20) + 1;
    let hub = MockHub::serve(files);
    hub.run(&Sandbox::new(), CONVERT).fails_with("tokenizer.json has 268435457 bytes, above the limit of 268435456");
    assert!(hub.state().log.iter().all(|request| request.file.as_deref() != Some("tokenizer.json")));
}

#[test]
fn a_listing_past_its_limit_is_refused() {
    let (sandbox, hub) = cold();
    hub.state().commits[0].insert("n".repeat(32 << 20), super::Stored::new("n", Vec::new()));
    hub.run(&sandbox, CONVERT).fails_with("above the limit of 33554432 bytes");
}
