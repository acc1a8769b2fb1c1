//! An observer that prints notes and cancels its job after some seconds. The time that the job then takes is printed.
//!
//! `cargo run --release --example cancel -- calibrate model.gguf out.gguf 5`

use std::time::{Duration, Instant};

use ggufkit_exec::Device;
use ggufkit_exec::job::*;
use ggufkit_gguf::FileType;
use ggufkit_quant::Target;

const USAGE: &str = "usage: cancel quantize|calibrate|target|verify|score|generate|split|hash MODEL OUTPUT SECONDS";

#[derive(Clone)]
struct Deadline(Instant);

impl Observer for Deadline {
    fn note(&self, note: &Note) {
        if note.level() == Level::Warning {
            eprintln!("warning: {}", note.to_string().escape_debug());
        }
    }

    fn is_cancelled(&self) -> bool {
        Instant::now() >= self.0
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let [_, job, model, output, seconds] = &std::env::args().collect::<Vec<_>>()[..] else { return Err(USAGE.into()) };
    let device = Device::auto()?;
    let deadline = Deadline(Instant::now() + Duration::try_from_secs_f64(seconds.parse()?)?);

    let mut quantize = Quantize::new(model, output, FileType::Q4_K_M);
    let result = match job.as_str() {
        "quantize" => quantize.run(&device, &deadline).map(drop),
        "calibrate" => quantize.calibrate().run(&device, &deadline).map(drop),
        "target" => {
            quantize.target = Some(Target::BitsPerWeight(5.5));
            quantize.run(&device, &deadline).map(drop)
        }
        "verify" => Verify::new([model], model).run(&device, &deadline).map(drop),
        "score" => Score::new(model).run(&device, &deadline).map(drop),
        "generate" => Generate::new(model, "Once").run(&device, &deadline).map(drop),
        "split" => Split::new(model, output).run(&deadline).map(drop),
        "hash" => Hash::new(model).run(&deadline).map(drop),
        _ => return Err(USAGE.into()),
    };
    match result {
        Err(error) if error.is_cancelled() => println!("stopped after {:.3} s", deadline.0.elapsed().as_secs_f64()),
        other => println!("finished {:.3} s past the deadline", other.map(|()| deadline.0.elapsed().as_secs_f64())?),
    }
    Ok(())
}
