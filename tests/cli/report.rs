//! `verify --report`.

use crate::common::{Llama, number};
use crate::support::{Sandbox, assert_contains};

const VERIFY: &str = "--against m.gguf -c 64 --chunks 2";

fn read(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[test]
fn pages_hold_the_figures_and_no_folder() {
    let sandbox = Sandbox::with(&Llama::default().build());
    std::fs::create_dir(sandbox.path("private")).unwrap();
    sandbox.run("quantize m.gguf private/m-{type}.gguf Q3_K_S,Q8_0").ok();
    let command = format!("verify private/m-Q3_K_S.gguf private/m-Q8_0.gguf {VERIFY} --json --report");
    let report = sandbox.run(&format!("{command} page.html")).json();
    sandbox.run(&format!("{command} card.md")).ok();
    let diff: serde_json::Value =
        serde_json::from_str(&sandbox.run("diff m.gguf private/m-Q8_0.gguf --json").exits(1)).unwrap();

    let [page, card, chart] = ["page.html", "card.md", "card.svg"].map(|name| read(&sandbox, name));
    for text in [&page, &card] {
        assert_contains(text, &format!("{:.5} ±", number(&report["models"][0]["kld_mean"])));
        assert!(text.contains("near lossless") && !text.contains("private"));
    }
    assert_contains(&page, &format!("{:.2}%", 100.0 * number(&diff["tensors"][0]["relative_error"])));
    assert_contains(&page, "Generation");
    assert!(card.len() < 1500 && card.matches("passed").count() == 1, "{card}");
    assert!(page.contains(&chart) && !page.contains("src=") && !page.contains("href="));
    assert_contains(&card, "](card.svg)");
    assert_contains(&chart, "Q3_K_S");
}

#[cfg(unix)]
#[test]
fn names_stay_text() {
    let (sandbox, name) = (Sandbox::with(&Llama::default().build()), "<b>[x](y)|&.gguf");
    sandbox.run(&format!("quantize m.gguf {name} Q8_0 --verify -c 64 --chunks 2 --report a(1).md")).ok();
    sandbox.run(&format!("verify {name} m.gguf {VERIFY} --report page.html")).ok();
    assert_contains(&read(&sandbox, "a(1).md"), r"| \<b\>\[x\](y)\|\&.gguf |");
    assert_contains(&read(&sandbox, "a(1).md"), "](a%281%29.svg)");
    assert!(["page.html", "a(1).svg"].iter().all(|file| !read(&sandbox, file).contains("<b>")));
}

#[test]
fn a_bad_destination_is_refused_before_the_work() {
    let sandbox = Sandbox::with(&Llama::default().build());
    sandbox.write("notes.md", "some text");
    for (flags, problem) in [
        ("page.pdf", ".html or .md"),
        ("notes.md/page.html", "cannot create"),
        ("notes.md -f notes.md", "replace the input"),
    ] {
        sandbox.run(&format!("quantize m.gguf out.gguf Q8_0 --verify --report {flags}")).fails_with(problem);
        assert_eq!(sandbox.names(), ["m.gguf", "notes.md"]);
    }
}
