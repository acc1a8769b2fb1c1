//! Scoring a model without a job, from its tokenizer and a corpus.
//!
//! `cargo run --release --example perplexity -- model.gguf`

use ggufkit_exec::{Corpus, Device, EncodeOptions, Model, Tokenizer, job, perplexity, sample_text};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let source = job::open(std::env::args_os().nth(1).ok_or("usage: perplexity MODEL")?, &())?;
    let tokenizer = Tokenizer::from_metadata(source.metadata())?;
    let tokens =
        tokenizer.encode(sample_text().as_bytes(), EncodeOptions { add_special: true, parse_special: false })?;
    let corpus = Corpus::new(tokens, tokenizer.bos_to_add(), 512, Some(4))?;

    let model = Model::load(&*source, &Device::auto()?)?;
    let estimate = perplexity(&model, &corpus, |so_far| eprintln!("{} tokens", so_far.tokens()))?.estimate();
    println!("{:.3} ± {:.3}", estimate.value, estimate.error);
    Ok(())
}
