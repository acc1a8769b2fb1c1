//! Writes a GGUF file as Q4_K_M with its embedding in Q8_0, by a plan of one's own.
//!
//! `cargo run --release --example plan -- model-F16.gguf model-Q4_K_M.gguf`

use ggufkit_gguf::{FileType, Gguf, Sharding, TensorType};
use ggufkit_quant::{Isa, Plan, Recipe};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, input, output] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        return Err("usage: plan MODEL OUTPUT".into());
    };
    let source = Gguf::open(input)?;
    let mut recipe = Recipe::new(Some(FileType::Q4_K_M));
    recipe.embedding_type = Some(TensorType::Q8_0);

    let plan = Plan::new(&source, &recipe, output.as_ref(), &Sharding::default())?;
    println!("writing {} bytes", plan.layout().total_bytes());
    Ok(plan.write(Isa::best(), &|_| ())?)
}
