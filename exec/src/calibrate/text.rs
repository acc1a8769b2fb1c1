//! The sequences that a calibration runs on: the given text, with noise or with what the model writes itself.

use ggufkit_quant::Effort;

use super::store::{self, Key};
use super::{Calibrator, Progress};
use crate::device::Budget;
use crate::error::Result;
use crate::eval::Corpus;
use crate::model::Model;
use crate::program::{Batch, Purpose};
use crate::runner::Runner;
use crate::schedule::Request;

/// Chunks of text for each one of random tokens.
const CHUNKS_PER_NOISE: usize = 8;
/// Chunks of text for each one that is held out.
const CHUNKS_PER_HELD_OUT: usize = 8;
/// The tokens of the given text that a sampled sequence starts with.
const PROMPT: usize = 24;

pub(super) struct Text {
    pub effort: Effort,
    /// All have the same length. Any that were sampled come first.
    pub sequences: Vec<Vec<u32>>,
    /// Chunks of the given text that nothing is fitted to.
    pub held_out: Vec<Vec<u32>>,
    /// Stands for the program, the model, the effort and all of this.
    pub key: Key,
}

pub(super) fn chunks(corpus: &Corpus) -> Vec<Vec<u32>> {
    (0..corpus.chunk_count()).map(|chunk| corpus.input(chunk, 0..corpus.context())).collect()
}

/// The sequences that are sampled for each chunk of the given text, and how many of them are sampled together.
fn sampling(model: &Model, effort: Effort) -> Option<(usize, usize)> {
    let pace = if model.device().gpus.is_empty() { (2, 32) } else { (4, 128) };
    (effort == Effort::High && model.description().predicts_tokens()).then_some(pace)
}

/// Adds sequences of random tokens, mostly early and so common ones. They wake the parts of a model
/// that a narrow text leaves idle, and into which feedback would otherwise move its errors.
fn with_noise(mut sequences: Vec<Vec<u32>>, vocabulary: usize) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..sequences.len() / CHUNKS_PER_NOISE {
        let mut noise = sequences[index].clone();
        noise[1..].fill_with(|| (random.f64().powi(2) * vocabulary as f64) as u32);
        sequences.push(noise);
    }
    sequences
}

impl Text {
    /// The most sequences that [`of`](Self::of) gives.
    pub fn sequence_count(model: &Model, corpus: &Corpus, effort: Effort) -> usize {
        let chunks = corpus.chunk_count();
        chunks + sampling(model, effort).map_or(chunks / CHUNKS_PER_NOISE, |(each, _)| each * chunks)
    }

    pub fn of(calibrator: &Calibrator, effort: Effort, progress: Progress) -> Result<Self> {
        let Calibrator { model, corpus, key, .. } = calibrator;
        let given = chunks(corpus);
        let (sequences, held_out) = match sampling(model, effort) {
            None => (with_noise(given, model.description().vocabulary), Vec::new()),
            Some((each, together)) => {
                let groups = given.chunks(CHUNKS_PER_HELD_OUT);
                let fitted: Vec<_> = groups.clone().flat_map(|group| &group[1..]).cloned().collect();
                let prompts = prompts(if fitted.is_empty() { &given } else { &fitted }, each * given.len());
                let mut sequences = sample(calibrator, &prompts, together, progress)?;
                sequences.extend(fitted);
                (sequences, groups.map(|group| group[0].clone()).collect())
            }
        };
        let tokens = sequences.iter().map(|tokens| bytemuck::cast_slice(tokens));
        let key = store::key([key, effort.name().as_bytes()].into_iter().chain(tokens));
        Ok(Self { effort, sequences, held_out, key })
    }
}

/// `count` excerpts from all over `chunks`. Each starts as a chunk does, which is with the model's first token if it has one.
fn prompts(chunks: &[Vec<u32>], count: usize) -> Vec<Vec<u32>> {
    let context = chunks[0].len();
    let len = PROMPT.min(context / 2);
    let rounds = count.div_ceil(chunks.len());
    let prompt = |index: usize| {
        let chunk = &chunks[index % chunks.len()];
        let start = 1 + index / chunks.len() * (context - len) / rounds;
        [&chunk[..1], &chunk[start..start + len - 1]].concat()
    };
    (0..count).map(prompt).collect()
}

/// Has the model continue each of `prompts` to a whole chunk. What an earlier run sampled is taken as it is.
fn sample(calibrator: &Calibrator, prompts: &[Vec<u32>], together: usize, progress: Progress) -> Result<Vec<Vec<u32>>> {
    const NAME: &str = "text";
    let Calibrator { model, corpus, shared, key, room, .. } = calibrator;
    let context = corpus.context();
    let mut tokens = shared.find(key, NAME).map_or(Ok(Vec::new()), |piece| piece.rest::<u32>(0))?;
    if tokens.len() < prompts.len() * context {
        let budget = Budget { host: Some(*room), whole_process: false, ..model.device().budget.clone() };
        let model = Model::load(model.source(), &model.device().with_budget(budget))?;
        let mut runner = open_for_sampling(&model, context, together.min(prompts.len()))?;
        let first = tokens.len() / context;
        for prompts_now in prompts[first..].chunks(runner.schedule().choices.batch) {
            let done = tokens.len() / context;
            let report = |share| progress((done as f64 + share * prompts_now.len() as f64) / prompts.len() as f64);
            tokens.extend(continue_all(&mut runner, prompts_now, done as u64, &report)?.into_iter().flatten());
            shared.save(key, NAME, [bytemuck::cast_slice(&tokens)])?;
        }
    }
    Ok(tokens.chunks(context).map(Vec::from).collect())
}

fn open_for_sampling<'a>(model: &Model<'a>, context: usize, together: usize) -> Result<Runner<'a>> {
    let request = Request { purpose: Purpose::Sampling, ..Request::session(context, together) };
    Ok(Runner::open(&[model], &request)?.remove(0))
}

/// Samples at temperature 1, all sequences side by side. They have consecutive seeds from `seed` on.
fn continue_all(runner: &mut Runner, prompts: &[Vec<u32>], seed: u64, progress: Progress) -> Result<Vec<Vec<u32>>> {
    let program = runner.program();
    let (context, head) = (program.extent.context, program.head());
    let [chances, drawn] = program.draw.expect("the runner was opened for sampling");
    let mut sequences = prompts.to_vec();
    let mut randoms: Vec<_> = (seed..).take(prompts.len()).map(fastrand::Rng::with_seed).collect();
    for position in 0..context - 1 {
        let batch = Batch { tokens: sequences.len(), position, ..Batch::default() };
        runner.embed(&Vec::from_iter(sequences.iter().map(|tokens| tokens[position])), batch)?;
        (0..head).try_for_each(|stage| runner.run(Batch { stage, ..batch }, &mut Vec::new()))?;
        if position + 1 == sequences[0].len() {
            runner.put_floats(chances, &Vec::from_iter(randoms.iter_mut().map(fastrand::Rng::f32)), head)?;
            runner.run(Batch { stage: head, ..batch }, &mut Vec::new())?;
            sequences.iter_mut().zip(runner.get(drawn, head)?).for_each(|(tokens, &token)| tokens.push(token as u32));
        }
        progress((position + 1) as f64 / (context - 1) as f64);
    }
    Ok(sequences)
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use ggufkit_gguf::{Checkpoint, CheckpointOptions};
    use ggufkit_quant::{Isa, Precision};

    use super::*;
    use crate::Device;

    const CONTEXT: usize = 24;
    const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

    fn exact() -> Device {
        Device::cpu(None, Isa::best()).unwrap().with_precision(Precision::Exact)
    }

    /// Each drawn token must be where its chance falls in the distribution that a plain session gives for its sequence.
    fn check_families(folders: Vec<PathBuf>, device: &Device, slack: f64) {
        let cpu = exact();
        for folder in folders {
            let source = Checkpoint::open(&folder, &CheckpointOptions::default()).unwrap();
            let model = Model::load(&source, device).unwrap();
            let prompts = [vec![5, 6], vec![200, 7], vec![9, 300]];
            let sampled =
                continue_all(&mut open_for_sampling(&model, CONTEXT, 3).unwrap(), &prompts, 10, &|_| ()).unwrap();
            let reference = Model::load(&source, &cpu).unwrap();
            for (tokens, seed) in sampled.iter().zip(10..) {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut session = reference.session(CONTEXT, 1).unwrap();
                for end in 2..CONTEXT {
                    let logits = session.feed(&tokens[session.position()..end]).unwrap();
                    let odds: Vec<_> = logits.iter().map(|&logit| f64::from(logit).exp()).collect();
                    let below = |token: u32| odds[..token as usize].iter().sum::<f64>() / odds.iter().sum::<f64>();
                    let span = below(tokens[end]) - slack..below(tokens[end] + 1) + slack;
                    assert!(span.contains(&f64::from(random.f32())), "{} at {end}", folder.display());
                }
            }
        }
    }

    #[test]
    fn sequences_that_are_sampled_together_do_not_mix() {
        let folders = std::fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
        let folders: Vec<_> = folders.filter(|path| path.is_dir()).collect();
        assert!(folders.len() > 50);
        check_families(folders, &exact(), 1e-3);
    }

    #[cfg(feature = "gpu")]
    mod gpu {
        use super::*;
        use crate::{Adapter, Api};

        #[test]
        #[ignore = "needs a GPU driver"]
        fn sequences_that_are_sampled_together_do_not_mix() {
            let gpu = Adapter::all(Api::NATIVE).unwrap()[0].open(true).unwrap();
            let families = ["gemma2", "qwen35", "granitehybrid", "deepseek4"];
            let folders = families.map(|name| PathBuf::from(FIXTURES).join(name)).into();
            check_families(folders, &exact().with_gpus(vec![gpu], Default::default(), Vec::new()), 1e-2);
        }
    }
}
