//! Configs that cannot convert are refused from their settings alone, before any weights are fetched.

use super::catalogue::{ALREADY_QUANTIZED, UNSUPPORTED};
use super::published::Published;
use crate::models::scratch;
use crate::tools::ggufkit;

fn assert_refused(name: &str, phrases: [&str; 2]) {
    let folder = scratch();
    Published::read(name).write(folder.path());
    let output = ggufkit("quantize . out.gguf Q4_K_M").current_dir(&folder).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && phrases.iter().all(|phrase| message.contains(phrase)), "{name}: {message}");
}

#[test]
fn an_unsupported_architecture_is_named_with_the_next_step() {
    for (name, class) in UNSUPPORTED {
        assert_refused(name, [&format!("the architecture {class} is not supported"), "convert_hf_to_gguf.py"]);
    }
}

#[test]
fn an_unreadable_quantization_is_named_with_the_next_step() {
    for (name, method) in ALREADY_QUANTIZED {
        assert_refused(name, [&format!("already quantized with {method};"), "that they were made from"]);
    }
}
