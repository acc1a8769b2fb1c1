//! `perplexity --hellaswag`, `--winogrande` and `--multiple-choice`.

use std::collections::BTreeMap;

use crate::common::tasks;
use crate::support::{Sandbox, assert_contains};

fn sandbox() -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    for name in ["hellaswag.txt", "winogrande.csv"] {
        sandbox.write(name, std::fs::read(tasks::file(name)).unwrap());
    }
    sandbox.write("choices.bin", tasks::multiple_choice());
    sandbox
}

/// The numbers in the lines that begin with one.
fn numbers(output: &str) -> Vec<f64> {
    let rows = output.lines().filter(|line| line.starts_with(|c: char| c.is_ascii_digit()));
    let words = rows.flat_map(str::split_whitespace);
    words.map(|word| word.trim_matches(['[', ']', '%', ',']).parse().unwrap()).collect()
}

/// `printed.json` has what llama-perplexity, build 9222, prints for the same model with each set of flags and `-np 8`.
#[test]
fn tasks_are_drawn_and_scored_as_by_llama_perplexity() {
    let sandbox = sandbox();
    let printed = std::fs::read(tasks::file("printed.json")).unwrap();
    let printed: BTreeMap<String, String> = serde_json::from_slice(&printed).unwrap();
    assert_eq!(printed.len(), 7);
    for (flags, expected) in printed {
        let found = sandbox.run(&format!("perplexity -m checkpoint {flags}")).ok();
        let [ours, theirs] = [&found, &expected].map(|output| numbers(output));
        let are_near = ours.iter().zip(&theirs).all(|(ours, theirs)| (ours - theirs).abs() < 0.01);
        assert!(are_near && ours.len() == theirs.len(), "{flags}:\n{found}\n{expected}");
        if !flags.contains("winogrande") {
            assert_contains(&found, expected[expected.find("task\t").unwrap()..].trim_end());
        }
    }
}

#[test]
fn the_report_names_each_task_and_survives_a_byte_order_mark_and_crlf() {
    let sandbox = sandbox();
    for (flag, name, count) in [("--hellaswag", "hellaswag.txt", 8), ("--winogrande", "winogrande.csv", 9)] {
        let text = String::from_utf8(sandbox.read(name)).unwrap();
        sandbox.write("windows", format!("\u{feff}{}", text.replace('\n', "\r\n")));
        let run = |file: &str| sandbox.run(&format!("perplexity -m checkpoint {flag} -f {file} --json")).json();
        let report = run(name);
        assert_eq!(run("windows")["results"], report["results"]);

        let results = report["results"].as_array().unwrap();
        let mut indices: Vec<_> = results.iter().map(|result| result["index"].as_u64().unwrap()).collect();
        indices.sort();
        assert_eq!(indices, Vec::from_iter(0..count));
        assert_eq!(report["correct"], results.iter().filter(|result| result["chosen"] == result["right"][0]).count());
    }
}

#[test]
fn rows_that_are_left_out_are_named() {
    let sandbox = sandbox();
    sandbox.write("rows", "0,So _ won.,a,b,1\n1,No blank.,a,b,1\n2,_ won.,a,b,2\n3,So _ lost.,a,b,2\n");
    let run = sandbox.run("perplexity -m checkpoint --winogrande -f rows");
    assert_contains(&run.ok(), "Final Winogrande score(2 tasks)");
    assert_contains(&run.stderr(), "line 2 has no _");
    assert_contains(&run.stderr(), "the last row is left out");
}

#[test]
fn a_bad_file_of_tasks_is_refused_with_the_place() {
    let sandbox = sandbox();
    sandbox.write("label", "a\n4\nb\nc\nd\ne\n");
    sandbox.write("cut.bin", &tasks::multiple_choice()[..200]);
    for (flags, message) in [
        ("--hellaswag -f winogrande.csv", "winogrande.csv: each task takes six lines, and it has 11"),
        ("--hellaswag -f label", "line 2 must name the right ending"),
        ("--hellaswag -f hellaswag.txt -c 16", "the context holds 16"),
        ("--winogrande -f hellaswag.txt", "it has no task"),
        ("--multiple-choice -bf cut.bin", "task 2: the file ends too soon"),
        ("--multiple-choice -f hellaswag.txt", "not in llama-perplexity's binary format"),
        ("--hellaswag", "--file"),
        ("--hellaswag --winogrande -f label", "cannot be used with"),
        ("--hellaswag -f label --save-all-logits out", "cannot be used with"),
    ] {
        sandbox.run(&format!("perplexity -m checkpoint {flags}")).fails_with(message);
    }
}
