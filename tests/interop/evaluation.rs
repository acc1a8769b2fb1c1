//! A quantized cache and the three kinds of task, beside llama-perplexity.

use serde_json::Value;

use crate::common::{assert_near, number, tasks};
use crate::models::{SMOLLM2, f16, scratch};
use crate::tools::{ggufkit, json, llama, llama_perplexity, number_after, run, run_whole, wikitext};

#[test]
fn a_quantized_cache_gives_the_perplexity_of_llama_cpp() {
    const CONTEXT: usize = 256;
    // With four bits the two programs round many values differently, which takes more text to even out.
    for (ty, chunks) in [("q8_0", 1), ("q4_0", 8)] {
        let flags = ["-ctk", ty, "-ctv", ty];
        let mut ours = ggufkit(&format!("perplexity --json -c {CONTEXT} --chunks {chunks} -f"));
        let ours: Value = json(ours.arg(wikitext()).arg("-m").arg(f16(SMOLLM2)).args(flags));
        let theirs = run_whole(llama_perplexity(&f16(SMOLLM2), CONTEXT, chunks).args(flags), "Final estimate");
        assert_near(
            &format!("a {ty} cache"),
            number(&ours["ppl"]),
            number_after(&theirs, "Final estimate: PPL ="),
            0.02,
        );
    }
}

/// The words of each line that begins with a digit.
fn rows(output: &str) -> Vec<Vec<&str>> {
    let lines = output.lines().filter(|line| line.starts_with(|c: char| c.is_ascii_digit()));
    lines.map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn tasks_have_the_scores_of_llama_perplexity() {
    let folder = scratch();
    let choices = folder.path().join("choices.bin");
    std::fs::write(&choices, tasks::multiple_choice()).unwrap();
    for (flags, file, last_line) in [
        ("--hellaswag --hellaswag-tasks 6 -f", tasks::file("hellaswag.txt"), "\n6\t"),
        ("--winogrande --winogrande-tasks 8 -f", tasks::file("winogrande.csv"), "\n8\t"),
        ("--multiple-choice --multiple-choice-tasks 7 -bf", choices, "Random chance"),
    ] {
        let mut commands = [ggufkit("perplexity"), llama("perplexity -dev none -np 8 --no-warmup")];
        for command in &mut commands {
            command.args(flags.split(' ')).arg(&file).arg("-m").arg(f16(SMOLLM2));
        }
        let ours = run(&mut commands[0]);
        let theirs = run_whole(&mut commands[1], last_line);
        let [our_rows, their_rows] = [&ours, &theirs].map(|[stdout, _]| rows(stdout));
        assert_eq!(our_rows.len(), their_rows.len(), "{flags}");
        for (ours, theirs) in our_rows.concat().into_iter().zip(their_rows.concat()) {
            // Only Winogrande's log-probabilities are negative.
            if theirs.starts_with('-') {
                assert_near("a log-probability", ours.parse().unwrap(), theirs.parse().unwrap(), 0.01);
            } else {
                assert_eq!(ours, theirs, "{flags}");
            }
        }
        for line in ours[0].lines().filter(|line| line.starts_with("Final result") || line.starts_with("Random")) {
            assert!(theirs[1].contains(line), "{line} is not in:\n{}", theirs[1]);
        }
    }
}
