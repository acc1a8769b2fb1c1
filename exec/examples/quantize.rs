//! The main job: quantize a model with a calibration, and verify the result.
//!
//! `cargo run --release --example quantize -- hf://openai-community/gpt2 gpt2-Q4_K_M.gguf`

use ggufkit_exec::Device;
use ggufkit_exec::job::Quantize;
use ggufkit_gguf::FileType;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, model, output] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        return Err("usage: quantize MODEL OUTPUT".into());
    };

    let report = Quantize::new(model, output, FileType::Q4_K_M).calibrate().verify().run(&Device::auto()?, &())?;

    println!("{}", serde_json::to_string_pretty(&report.verify)?);
    if report.passed() { Ok(()) } else { Err("the output failed its verification".into()) }
}
