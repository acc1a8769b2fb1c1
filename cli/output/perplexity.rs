//! The lines that scripts read from llama-perplexity and llama-imatrix.

/// The perplexity so far, after each chunk.
pub fn running_line(running: &[f64]) -> String {
    (1..).zip(running).map(|(chunk, ppl)| format!("[{chunk}]{ppl:.4},")).collect::<String>() + "\n"
}

pub fn final_line(ppl: f64, error: f64) -> String {
    format!("Final estimate: PPL = {ppl:.4} +/- {error:.5}\n")
}
