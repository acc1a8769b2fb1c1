//! The description of one run of one kernel.

use ggufkit_gguf::TensorType;
use ggufkit_gguf::internal::Activation;
use serde::Serialize;

use crate::backend::gpu::range::WeightRange;
use crate::backend::gpu::{Api, Traits};
use crate::program::op::{Finish, Routing};
use crate::program::tensors::Constant;
use crate::program::{Batch, Buffer, Step, Value, ValueKind};

/// A template and everything that is filled into it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::backend::gpu) struct Kernel {
    pub name: &'static str,
    pub threads: usize,
    pub team: usize,
    pub constants: Vec<(&'static str, usize)>,
    /// The bits of f32 constants.
    pub reals: Vec<(&'static str, u32)>,
    /// Each buffer's name, and whether it is written.
    pub bindings: Vec<(&'static str, bool)>,
    pub parts: Vec<Part>,
    /// If it goes by sequence: the words that each sequence has of these buffers.
    pub strides: Vec<(&'static str, usize)>,
}

/// One buffer of weights in a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(in crate::backend::gpu) struct Part {
    #[serde(serialize_with = "by_name")]
    pub format: TensorType,
    pub table_words: usize,
    /// Where each plane starts in a row.
    pub planes: Vec<usize>,
    pub row_bytes: usize,
    pub rows: usize,
    /// Where its rows start among the whole matrix's.
    pub first_row: usize,
    pub out_rows: usize,
    /// Among the constants: its first row's bias, and how far the next expert's is.
    pub bias_at: Option<usize>,
    pub bias_stride: usize,
    pub scale_at: Option<usize>,
    pub first_workgroup: usize,
    /// It is known only once the weights are loaded.
    pub range: WeightRange,
}

fn by_name<S: serde::Serializer>(ty: &TensorType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(ty)
}

/// What changes between runs of a kernel. `common.wgsl` has the same fields.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(in crate::backend::gpu) struct Args {
    tokens: u32,
    position: u32,
    first: u32,
    stage: u32,
    pub cells: u32,
    pub splits: u32,
    first_workgroup: u32,
}

impl Args {
    /// For a slice of a launch that starts at this workgroup.
    pub fn starting_at(self, first_workgroup: usize) -> Self {
        Self { first_workgroup: first_workgroup as u32, ..self }
    }
}

/// Buffers that pass values between the launches of one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::backend::gpu) enum Scratch {
    Bulk,
    Scales,
    Lists,
    Partials,
}

impl Scratch {
    pub const ALL: [Self; 4] = [Self::Bulk, Self::Scales, Self::Lists, Self::Partials];
    pub const COUNT: usize = Self::ALL.len();
}

/// A buffer, by what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::backend::gpu) enum Resource {
    /// One of the share's buffers.
    Buffer(Buffer),
    /// One that a desk names.
    Given,
    /// With the words that are needed of it.
    Scratch(Scratch, usize),
    Memory {
        number: usize,
        piece: usize,
    },
    Constants,
    Weights {
        matrix: usize,
        piece: usize,
    },
    /// Another model's logits.
    Reference,
    Fault,
    Readback,
}

#[derive(Debug)]
pub(in crate::backend::gpu) struct Launch {
    pub kernel: Kernel,
    /// One for each of the kernel's bindings.
    pub resources: Vec<Resource>,
    pub args: Args,
    pub workgroups: [usize; 3],
    /// Its multiplications and additions. A kernel that does a few for each value counts none.
    pub flops: u64,
    /// The axis of workgroups to which the kernel adds `args.first_workgroup`, so that it can run in slices.
    pub sliced_axis: Option<usize>,
}

/// One step on one batch.
pub(super) struct Context<'c> {
    pub step: &'c Step,
    pub batch: &'c Batch,
    pub traits: &'c Traits,
    pub exact: bool,
}

impl Context<'_> {
    pub fn launch(&self, name: &'static str) -> Launch {
        let constants = (self.step.constant_words() > 0).then_some(Resource::Constants);
        Launch::new(name, self.traits, self.batch).reads("constants", constants)
    }

    pub fn buffer(&self, value: Value) -> Resource {
        Resource::Buffer(self.step.buffer(value, self.batch.lane))
    }

    /// Where a constant starts among the step's.
    pub fn at(&self, constant: impl Into<Option<Constant>>) -> Option<usize> {
        constant.into().map(|constant| self.step.span(constant).start)
    }
}

impl Launch {
    /// A launch with eight teams to a workgroup.
    pub fn new(name: &'static str, traits: &Traits, batch: &Batch) -> Self {
        let constants = Vec::with_capacity(24);
        let reals = Vec::new();
        let bindings = Vec::with_capacity(12);
        let kernel = Kernel {
            name,
            threads: 8 * traits.team,
            team: traits.team,
            constants,
            reals,
            bindings,
            parts: Vec::new(),
            strides: Vec::new(),
        };
        let [tokens, position, stage] = [batch.tokens, batch.position, batch.stage].map(|value| value as u32);
        let args = Args { tokens, position, first: 0, stage, cells: 0, splits: 1, first_workgroup: 0 };
        let resources = Vec::with_capacity(12);
        Self { kernel, resources, args, workgroups: [1; 3], flops: 0, sliced_axis: None }
            .writes("fault", Resource::Fault)
    }

    pub fn threads(mut self, threads: usize) -> Self {
        self.kernel.threads = threads;
        self
    }

    pub fn with(mut self, constants: impl IntoIterator<Item = (&'static str, usize)>) -> Self {
        self.kernel.constants.extend(constants);
        self
    }

    pub fn optional(self, name: &'static str, value: Option<usize>) -> Self {
        self.with(value.map(|value| (name, value)))
    }

    pub fn real(mut self, name: &'static str, value: impl Into<Option<f32>>) -> Self {
        self.kernel.reals.extend(value.into().map(|value| (name, value.to_bits())));
        self
    }

    pub fn finish(self, finish: Finish) -> Self {
        self.real("FACTOR", finish.factor).with([("ADDS", usize::from(finish.adds))])
    }

    pub fn routing(self, routing: Option<Routing>) -> Self {
        self.with([("USED", Routing::results(routing)), ("SHARING", routing.map_or(1, |routing| routing.sharing))])
    }

    pub fn activation(self, activation: Option<Activation>) -> Self {
        let number = |activation| match activation {
            Activation::Silu => 0,
            Activation::Gelu => 1,
            Activation::Sigmoid => 2,
            Activation::ClampedSwiglu => 3,
            Activation::LimitedSilu(_) => 4,
            Activation::ReluSquared => 5,
            Activation::Softplus => 6,
            Activation::Identity => 7,
            Activation::Relu => 8,
        };
        let limit = if let Some(Activation::LimitedSilu(limit)) = activation { Some(limit) } else { None };
        self.optional("ACTIVATION", activation.map(number)).real("LIMIT", limit)
    }

    /// Makes the kernel use cooperative matrices if the device has them.
    pub fn cooperative(self, traits: &Traits) -> Self {
        let Some((side, lanes)) = traits.cooperative else { return self };
        self.with([("FRAGMENT", side), ("LANES", lanes)])
            .optional("TYPED_TILES", (traits.api == Api::Metal).then_some(1))
    }

    fn bind(mut self, name: &'static str, resource: Option<Resource>, writes: bool) -> Self {
        self.kernel.bindings.extend(resource.map(|_| (name, writes)));
        self.resources.extend(resource);
        self
    }

    pub fn reads(self, name: &'static str, resource: impl Into<Option<Resource>>) -> Self {
        self.bind(name, resource.into(), false)
    }

    /// Reads `value` as the kernel's input. Only the residual stream holds tokens before the batch's.
    pub(super) fn input(mut self, context: &Context, value: Value) -> Self {
        self.args.first = if value.kind == ValueKind::Residual { context.batch.first as u32 } else { 0 };
        self.reads("input", context.buffer(value))
    }

    pub fn writes(self, name: &'static str, resource: impl Into<Option<Resource>>) -> Self {
        self.bind(name, resource.into(), true)
    }

    pub fn over(self, workgroups: [usize; 3]) -> Self {
        Self { workgroups, ..self }
    }

    /// Counts its work: as many terms as the product of `sizes`, each multiplied and added.
    pub fn summing<const N: usize>(self, sizes: [usize; N]) -> Self {
        Self { flops: sizes.into_iter().fold(2, |flops, size| flops.saturating_mul(size as u64)), ..self }
    }

    /// Tells a kernel that rounds weights to f16 the range of each of its buffers of them.
    pub fn set_ranges(&mut self, range_of: impl Fn(Resource) -> WeightRange) {
        if self.kernel.name == "tiles" {
            let weights = self.resources.iter().filter(|resource| matches!(resource, Resource::Weights { .. }));
            self.kernel.parts.iter_mut().zip(weights).for_each(|(part, &resource)| part.range = range_of(resource));
        }
    }

    /// Runs a launch for a single token once for each of `count` sequences. `words` tells what one has of a buffer.
    pub fn by_sequence(mut self, count: usize, words: impl Fn(Resource) -> Option<usize>) -> Self {
        for (&(name, _), resource) in self.kernel.bindings.iter().zip(&mut self.resources) {
            let own = match resource {
                // Scratch grows with the position, and each length makes another kernel.
                Resource::Scratch(_, all) => {
                    let own = all.next_power_of_two().max(4);
                    *all = count * own;
                    Some(own)
                }
                _ => words(*resource),
            };
            self.kernel.strides.extend(own.map(|own| (name, own)));
        }
        self.workgroups[2] = count;
        Self { flops: self.flops * count as u64, ..self }
    }

    pub fn sliced_along(self, axis: usize) -> Self {
        Self { sliced_axis: Some(axis), ..self }
    }

    /// Runs a thread for each of `across` items, `down` times.
    pub fn by_threads(self, across: usize, down: usize) -> Self {
        let across = across.div_ceil(self.kernel.threads);
        self.over([across, down, 1])
    }

    /// The same with a team for each.
    pub fn by_teams(self, across: usize, down: usize) -> Self {
        let across = across * self.kernel.team;
        self.by_threads(across, down)
    }
}
