//! Lists the tensors of a GGUF file, a shard set or a checkpoint.
//!
//! `cargo run --example tensors -- model.gguf`

use ggufkit_gguf::{CheckpointOptions, open_model};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: tensors MODEL")?;
    let (model, warnings) = open_model(path, &CheckpointOptions::default())?;
    for warning in warnings {
        eprintln!("warning: {}", warning.escape_debug());
    }
    for tensor in model.tensors() {
        println!("{} {} {:?}", tensor.name().escape_debug(), tensor.ty(), tensor.shape());
    }
    Ok(())
}
