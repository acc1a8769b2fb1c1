//! Choosing the fastest choices that fit.

use super::{Choices, Request, Room, Schedule};
use crate::backend::gpu::LARGEST_HEAD;
use crate::bisect::last_success;
use crate::device::Device;
use crate::error::{Error, Result, megabytes};
use crate::fit::{Location, Offload, Usage};
use crate::program::{DEFAULT_BATCH, Header, Purpose};

/// Logits that one model holds at once, with a full batch: 64 MiB.
const LOGITS_IN_SLICE: usize = 1 << 24;
/// A smaller batch saves next to nothing, so only a limit on one buffer goes below this.
const LEAST_BATCH: usize = 16;
/// Keeps a GPU's dispatches within 65,535 workgroups a side.
const MOST_GPU_BATCH: usize = 1 << 14;
/// With this many tokens between loads, loading takes a negligible share of the time.
const TOKENS_PER_LOAD: usize = 1 << 15;

/// Schedules for models that run side by side with the same choices.
struct Trial {
    schedules: Vec<Schedule>,
    host: Usage,
    gpus: Vec<Usage>,
    /// The devices whose memory it exceeds.
    over: Vec<Location>,
    buffers_fit: bool,
}

impl Trial {
    fn fits(&self) -> bool {
        self.over.is_empty() && self.buffers_fit
    }

    fn choices(&self) -> &Choices {
        &self.schedules[0].choices
    }
}

struct Search<'s> {
    headers: &'s [Header<'s>],
    request: &'s Request,
    device: &'s Device,
    room: &'s Room,
}

/// One schedule for each of `headers`, and a sentence if they depart from what `device` asks.
pub(crate) fn search(
    headers: &[Header],
    request: &Request,
    device: &Device,
    room: &Room,
) -> Result<(Vec<Schedule>, Option<String>)> {
    let search = Search { headers, request, device, room };
    if !room.gpus.is_empty()
        && device.offload.gpu_layers != Some(0)
        && headers.iter().any(|header| header.model.attentions().any(|attention| attention.key_size > LARGEST_HEAD))
    {
        let on_cpu =
            device.with_gpus(device.gpus.clone(), Offload { gpu_layers: Some(0), ..Offload::default() }, Vec::new());
        let note = format!("it runs on the CPU, since the GPU's kernels take heads of up to {LARGEST_HEAD} values");
        return Ok((self::search(headers, request, &on_cpu, room)?.0, Some(note)));
    }
    let asked = search.choices(device.offload.clone(), search.first_batch());
    if device.split.is_empty() && room.gpus.len() > 1 {
        let split = (0..room.gpus.len()).map(|index| if index == 0 { u64::MAX } else { 0 }).collect();
        let alone = search.trial(&Choices { split, ..asked.clone() })?;
        if alone.fits() {
            return Ok((alone.schedules, None));
        }
    }
    let whole = search.trial(&asked)?;
    if whole.fits() {
        return Ok((whole.schedules, None));
    }
    let found = search.fall_back(&asked)?;
    if !found.fits() {
        let weights = if request.chunks.is_some() { found.host.weights } else { 0 };
        let path = headers[0].path.into();
        let needed = Usage { weights, ..found.host };
        return Err(Error::Budget { path, needed, available: room.host });
    }
    let note = format!("{}; {}", search.shortfall(&whole), search.departures(&asked, found.choices()));
    Ok((found.schedules, Some(note)))
}

impl Search<'_> {
    fn first_batch(&self) -> usize {
        let most = if self.room.gpus.is_empty() { usize::MAX } else { MOST_GPU_BATCH };
        self.request.batch.min(self.request.context).clamp(1, most).max(self.least_batch())
    }

    /// Where tokens see later ones, or pass gradients to earlier ones, a sequence cannot be cut.
    fn least_batch(&self) -> usize {
        let is_causal = self.headers.iter().all(|header| header.model.predicts_tokens());
        if is_causal && !matches!(self.request.purpose, Purpose::Backward(_)) { 1 } else { self.request.context }
    }

    fn choices(&self, offload: Offload, batch: usize) -> Choices {
        let vocabulary = self.headers[0].model.vocabulary;
        let scores = self.request.chunks.is_some();
        let logits = self.room.traits.iter().map(|traits| traits.max_buffer as usize / 4);
        let logits = logits.fold(LOGITS_IN_SLICE / DEFAULT_BATCH * batch.min(DEFAULT_BATCH), usize::min);
        let logit_rows = match self.request.purpose {
            Purpose::Sampling => batch,
            _ if scores => (logits / vocabulary).min(self.request.context / 2).clamp(1, batch),
            _ => 1,
        };
        let split = if self.device.split.is_empty() { self.room.gpus.clone() } else { self.device.split.clone() };
        let everywhere = (0..self.room.gpus.len()).map(Location::Gpu).chain([Location::Host]);
        let streamed = everywhere.filter(|_| self.request.taps.pauses).collect();
        Choices { offload, split, batch, logit_rows, chunks: 1, streamed }
    }

    fn trial(&self, choices: &Choices) -> Result<Trial> {
        let schedule = |(index, &header)| {
            let purpose = if index + 1 == self.headers.len() { self.request.purpose } else { Purpose::Forward };
            Schedule::new(header, &Request { purpose, ..*self.request }, choices, self.device, &self.room.traits)
        };
        let schedules: Vec<_> = self.headers.iter().enumerate().map(schedule).collect::<Result<_>>()?;
        let sum =
            |of: &dyn Fn(&Schedule) -> Usage| schedules.iter().fold(Usage::default(), |sum, each| sum.plus(&of(each)));
        let host = sum(&|schedule| schedule.plan.host);
        let gpus: Vec<_> = (0..self.room.gpus.len()).map(|index| sum(&|schedule| schedule.plan.gpus[index])).collect();

        // A sequence that grows cannot be streamed, so its mapped weights are left to the system's paging.
        let mut on_host =
            if self.request.chunks.is_some() { host.total() } else { Usage { weights: 0, ..host }.total() };
        let mut over = Vec::new();
        let mut buffers_fit = true;
        for (index, (usage, traits)) in gpus.iter().zip(&self.room.traits).enumerate() {
            on_host = on_host.saturating_add(usage.total().saturating_sub(self.room.own[index]));
            over.extend((usage.total() > self.room.gpus[index]).then_some(Location::Gpu(index)));
            buffers_fit &= usage.largest_buffer <= traits.max_buffer;
        }
        over.extend((on_host > self.room.host).then_some(Location::Host));
        Ok(Trial { schedules, host, gpus, over, buffers_fit })
    }

    /// Moves ever more to the CPU. The result does not fit if nothing does.
    fn fall_back(&self, asked: &Choices) -> Result<Trial> {
        let found = self.shrink(&asked.offload)?;
        if found.fits() || self.room.gpus.is_empty() {
            return Ok(found);
        }
        let layers = self.headers.iter().map(|header| header.model.layers.len()).max().unwrap_or(0);
        let mut offload = asked.offload.clone();
        if self.headers.iter().any(|header| header.model.experts().is_some()) {
            let on_cpu = |kept| Offload { cpu_experts: offload.cpu_experts.max(layers - kept), ..offload.clone() };
            if let Some(found) = largest(layers, |kept| self.shrink(&on_cpu(kept)))? {
                return Ok(found);
            }
            offload.cpu_experts = layers;
        }
        let most = offload.gpu_layers.unwrap_or(usize::MAX).min(layers + 1);
        let fewer = largest(most, |count| self.shrink(&Offload { gpu_layers: Some(count), ..offload.clone() }))?;
        fewer.map_or_else(|| self.shrink(&Offload { gpu_layers: Some(0), ..Offload::default() }), Ok)
    }

    /// Streams weights and halves the batch until this placement fits, or gives the last attempt.
    fn shrink(&self, offload: &Offload) -> Result<Trial> {
        let mut batch = self.first_batch();
        loop {
            let mut choices = self.choices(offload.clone(), batch);
            let mut trial = self.trial(&choices)?;
            let can_stream = choices.streamed.is_empty() && !trial.over.is_empty() && trial.buffers_fit;
            if let Some(chunks) = self.request.chunks.filter(|_| can_stream) {
                choices.streamed = trial.over;
                let further = chunks.min(TOKENS_PER_LOAD / self.request.context).saturating_sub(1);
                let grouped =
                    largest(further, |further| self.trial(&Choices { chunks: 1 + further, ..choices.clone() }))?;
                trial = grouped.map_or_else(|| self.trial(&choices), Ok)?;
            }
            if trial.fits() || batch <= self.least_batch().max(if trial.buffers_fit { LEAST_BATCH } else { 1 }) {
                return Ok(trial);
            }
            batch /= 2;
        }
    }

    fn shortfall(&self, whole: &Trial) -> String {
        let (needed, limit, place) = match whole.over.first() {
            Some(&Location::Gpu(index)) => {
                (whole.gpus[index].total(), self.room.gpus[index], format!("on GPU {index}"))
            }
            Some(Location::Host) => (whole.host.total(), self.room.host, "of memory".into()),
            None => {
                let mut gpus = whole
                    .gpus
                    .iter()
                    .zip(&self.room.traits)
                    .map(|(gpu, traits)| (gpu.largest_buffer, traits.max_buffer));
                let (needed, limit) = gpus.find(|(needed, limit)| needed > limit).unwrap_or_default();
                (needed, limit, "in one buffer".into())
            }
        };
        format!("the job as asked needs {} {place}, where {} can be used", megabytes(needed), megabytes(limit))
    }

    fn departures(&self, asked: &Choices, found: &Choices) -> String {
        let mut changes = Vec::new();
        match found.offload.gpu_layers.filter(|_| found.offload.gpu_layers != asked.offload.gpu_layers) {
            Some(0) => changes.push("it runs on the CPU".into()),
            Some(count) => changes.push(format!("{count} layers run on the GPU")),
            None => {}
        }
        if found.offload.cpu_experts > asked.offload.cpu_experts && found.offload.gpu_layers != Some(0) {
            changes.push(format!("the experts of {} layers stay on the CPU", found.offload.cpu_experts));
        }
        if found.streamed != asked.streamed {
            changes
                .push(format!("it goes layer by layer, {} at a time", crate::render::counted(found.chunks, "chunk")));
        }
        if found.batch < asked.batch {
            changes.push(format!("batches have {} tokens", found.batch));
        }
        changes.join(", and ")
    }
}

/// The trial of the largest count up to `most` that fits, given that smaller counts take less.
fn largest(most: usize, trial: impl Fn(usize) -> Result<Trial>) -> Result<Option<Trial>> {
    last_success(0..most as u64 + 1, |count| Ok(Some(trial(count as usize)?).filter(Trial::fits)))
}

#[cfg(test)]
mod tests {
    use ggufkit_gguf::{Checkpoint, CheckpointOptions, TensorSource};
    use ggufkit_quant::Isa;

    use super::*;
    use crate::backend::gpu::Traits;
    use crate::program::runnable;

    #[test]
    fn a_gpu_takes_from_the_host_only_what_passes_its_own_memory() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/llama");
        let source = Checkpoint::open(folder.as_ref(), &CheckpointOptions::default()).unwrap();
        let device = Device::cpu(None, Isa::best()).unwrap();
        let model = runnable(source.path(), source.metadata(), source.tensors()).unwrap();
        let header = Header { path: source.path(), model: &model, tensors: source.tensors(), cache: device.cache };
        let plan = |host, own| {
            let room = Room { host, gpus: vec![u64::MAX], own: vec![own], traits: vec![Traits::TYPICAL] };
            let (mut schedules, note) = search(&[header], &Request::session(64, 16), &device, &room).ok()?;
            note.is_none().then(|| schedules.remove(0).plan)
        };
        let whole = plan(u64::MAX, 0).unwrap();
        let on_gpu = whole.gpus[0].total();
        for carve_out in [0, on_gpu / 2, on_gpu] {
            let needed = whole.host.total() + on_gpu - carve_out;
            assert!(plan(needed, carve_out).is_some() && plan(needed - 1, carve_out).is_none(), "{carve_out}");
        }
    }
}
