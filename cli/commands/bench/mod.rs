//! `bench`: llama-bench's tests, sweeps and output.

mod flags;
mod placements;
mod record;
mod render;
mod sweep;

use std::time::Duration;

use anyhow::{Result, ensure};
use ggufkit_exec::job::{self, ListDevices};
use ggufkit_exec::{Model, Workload};

use self::flags::Unswept;
use self::placements::PlacementArgs;
use self::record::{Record, Settings};
use self::render::Style;
use self::sweep::Sweep;
use super::Outcome;
use crate::compute::{ComputeArgs, HardwareArgs};
use crate::llama_flags::TableArgs;
use crate::model::ModelArg;
use crate::output::{self, Report, Terminal, progress, usage};

const EXAMPLE: &str = "\
Numbers may be swept: 1,2,4 or 1-8 or 0-512+128 or 32-512*2.

Examples:
  ggufkit bench -m model.gguf
  ggufkit bench -m model.gguf -p 512 -n 128 -t 2,4 -o json";

/// Measure prompt and generation speed
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF files, shards, checkpoint folders or hf://owner/repo
    #[arg(short, long, required_unless_present = "list_devices", value_delimiter = ',')]
    model: Vec<ModelArg>,

    /// Prompt lengths to test; 0 for none
    #[arg(short = 'p', long, value_name = "N", default_value = "512")]
    n_prompt: Vec<Sweep>,

    /// Numbers of generated tokens to test; 0 for none
    #[arg(short = 'n', long, value_name = "N", default_value = "128")]
    n_gen: Vec<Sweep>,

    /// A prompt followed by generation, timed together (also -pg)
    #[arg(long, value_name = "PP,TG", value_parser = sweep::pair)]
    prompt_gen: Vec<(usize, usize)>,

    /// Tokens already in the context
    #[arg(short = 'd', long, value_name = "N", default_value = "0")]
    n_depth: Vec<Sweep>,

    /// The most tokens submitted at once
    #[arg(short, long, value_name = "N", default_value = "2048")]
    batch_size: Vec<Sweep>,

    /// The most tokens that pass through a layer together (also -ub)
    #[arg(long, value_name = "N", default_value = "512")]
    ubatch_size: Vec<Sweep>,

    /// Threads [default: one for each core]
    #[arg(short, long, value_name = "N")]
    threads: Vec<Sweep>,

    #[command(flatten)]
    hardware: HardwareArgs,

    #[command(flatten)]
    placements: PlacementArgs,

    #[arg(long, hide = true)]
    list_devices: bool,

    /// Timed runs of each test
    #[arg(short, long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repetitions: u32,

    /// Skip the untimed run before each test
    #[arg(long)]
    no_warmup: bool,

    /// The form of the results
    #[arg(short, long, value_enum, default_value_t)]
    output: Style,

    /// The same as -o json
    #[arg(long, conflicts_with = "output")]
    json: bool,

    /// Also print the results to stderr, in this form (also -oe)
    #[arg(long, value_enum, value_name = "OUTPUT")]
    output_err: Option<Style>,

    /// Seconds to wait before each test
    #[arg(long, value_name = "N", default_value_t = 0)]
    delay: u32,

    /// Name each test on stderr as it starts
    #[arg(long)]
    progress: bool,

    #[command(flatten)]
    unswept: TableArgs<Unswept>,
}

impl Args {
    /// The tests of one model, as in llama-bench: each prompt, generation and pair, under every
    /// combination of the other flags.
    fn tests(&self) -> Result<Vec<Settings>> {
        let prompts = Sweep::values(&self.n_prompt).map(|prompt| (prompt, 0));
        let generations = Sweep::values(&self.n_gen).map(|generation| (0, generation));
        let lengths: Vec<_> =
            prompts.chain(generations).chain(self.prompt_gen.clone()).filter(|&pair| pair != (0, 0)).collect();
        ensure!(!lengths.is_empty(), usage!("there is nothing to test; give -p or -n a value above zero"));
        let mut threads: Vec<_> = Sweep::values(&self.threads).collect();
        threads.resize(threads.len().max(1), 0);

        let mut tests = Vec::new();
        for n_batch in Sweep::values(&self.batch_size) {
            for n_ubatch in Sweep::values(&self.ubatch_size) {
                ensure!(n_batch > 0 && n_ubatch > 0, usage!("batch sizes must be above zero"));
                let batch = n_ubatch.min(n_batch);
                let warm_up = !self.no_warmup;
                for &threads in &threads {
                    for depth in Sweep::values(&self.n_depth) {
                        tests.extend(lengths.iter().map(|&(prompt, generation)| {
                            let mut workload = Workload::new(prompt, generation);
                            (workload.depth, workload.batch, workload.warm_up) = (depth, batch, warm_up);
                            Settings { n_batch, n_ubatch, threads, workload }
                        }));
                        sweep::check_test_count(tests.len())?;
                    }
                }
            }
        }
        Ok(tests)
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    args.unswept.settle()?;
    if args.list_devices {
        let devices = ListDevices::default().run(&ComputeArgs::default().cpu()?, &Terminal)?;
        return output::print(devices.text()).map(|()| Outcome::Done);
    }
    let tests = args.tests()?;
    let placements = args.placements.all()?;
    let sources = args.model.iter().map(|model| job::open(model, &Terminal)).collect::<Result<Vec<_>, _>>()?;
    let total = tests.len() * placements.len() * sources.len();
    let bar = progress::count("Testing", total as u64, "tests");
    let mut records = Vec::new();
    for (name, source) in args.model.iter().zip(&sources) {
        for (flags, settings) in placements.iter().flat_map(|flags| tests.iter().map(move |test| (flags, test))) {
            let threads = settings.threads.try_into().ok();
            let hardware = args.hardware.clone();
            let device = ComputeArgs { threads, hardware, offload: flags.clone() }.device()?;
            if let Some(names) = flags.device.as_deref().filter(|names| !["auto", "none"].contains(names)) {
                ensure!(
                    !device.gpus().is_empty(),
                    usage!("--device {names} (-dev) is not supported: no GPU is in use")
                );
            }
            let model = Model::load(&**source, &device)?;
            if args.progress {
                output::print_to_stderr(&format!("llama-bench: benchmark {}/{total}: starting\n", records.len() + 1))?;
            }
            std::thread::sleep(Duration::from_secs(args.delay.into()));
            let times = settings.workload.time(&model, args.repetitions as usize)?;
            let record = Record::new(name.to_string(), &model, &device, settings, &times);
            records.push(record.placed(&model, &device, flags)?);
            bar.inc(1);
        }
    }
    drop(bar);
    if let Some(style) = args.output_err {
        output::print_to_stderr(&style.render(&records)?)?;
    }
    output::print(if args.json { Style::Json } else { args.output }.render(&records)?)?;
    Ok(Outcome::Done)
}
