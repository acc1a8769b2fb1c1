//! What an output's types are chosen for: a size, or a machine.

use anyhow::{Context, Result};
use ggufkit_gguf::{Sharding, TensorSource};
use ggufkit_quant::{Costs, Plan, Recipe, Target};

use super::{Output, Quantize};
use crate::bisect::last_success;
use crate::fit::{Allocator, Machine, Settings, Shape, predict};
use crate::job::Refusal;

/// The sizes that are told apart in the search for the largest that fits.
const SIZES: u64 = 1 << 11;

/// A machine that an output must fit under llama.cpp, as [`Fit`](crate::job::Fit) judges that.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryTarget {
    /// The memory that there is.
    pub machine: Machine,
    /// How the model is run. A context of zero is the one that it was trained for.
    pub settings: Settings,
    /// How llama.cpp gets its memory.
    pub allocator: Allocator,
}

impl MemoryTarget {
    /// Under llama.cpp's defaults on Vulkan, with a context of this many tokens.
    pub fn new(machine: Machine, context: u64) -> Self {
        Self { machine, settings: Settings::new(context), allocator: Allocator::default() }
    }

    /// The bytes that the machine lacks for the output of `plan`, and the context that this is for.
    fn lack(&self, source: &dyn TensorSource, plan: &Plan) -> Result<(u64, u64)> {
        let shape = Shape::read(source.metadata(), plan.layout().tensors())?;
        let context = if self.settings.context == 0 { shape.trained_context() } else { self.settings.context };
        let needs = predict(&shape, &Settings { context, ..self.settings.clone() }, &self.machine, self.allocator)?;
        Ok((self.machine.shortfalls(&needs).iter().map(|it| it.needed - it.available).sum(), context))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Aim<'j> {
    Size(Target),
    Memory(&'j MemoryTarget),
}

impl Quantize {
    pub(super) fn aim(&self, output: &Output) -> Option<Aim<'_>> {
        output.target.or(self.target).map(Aim::Size).or(self.memory_target.as_ref().map(Aim::Memory))
    }

    pub(super) fn has_aim(&self) -> bool {
        self.outputs.iter().any(|output| self.aim(output).is_some())
    }
}

impl Aim<'_> {
    /// The recipe of `output` with the types of least cost. With empty `costs` it has the smallest types.
    pub fn choose(
        self,
        source: &dyn TensorSource,
        output: &Output,
        costs: &Costs,
        sharding: &Sharding,
    ) -> Result<Recipe> {
        let choose = |target: Target, costs| target.choose(source, &output.recipe, costs, &output.path, sharding);
        let memory = match self {
            Self::Size(target) => return Ok(choose(target, costs)?),
            Self::Memory(memory) => memory,
        };
        let plan = |recipe: &Recipe| Plan::new(source, recipe, &output.path, sharding);
        let none = Costs::new();
        let smallest = choose(Target::Bytes(u64::MAX), &none)?;
        let least = plan(&smallest)?;
        let (bytes, context) =
            memory.lack(source, &least).context("the memory that the model needs cannot be predicted")?;
        anyhow::ensure!(bytes == 0, Refusal::NothingFits { bytes, context });
        if costs.is_empty() {
            return Ok(smallest);
        }
        let least = least.layout().total_bytes();
        let step = source.tensors().iter().map(|tensor| tensor.byte_len()).sum::<u64>().div_ceil(SIZES);
        let fitting = last_success(0..SIZES + 1, |steps| {
            let recipe = choose(Target::Bytes(least + steps * step), costs)?;
            anyhow::Ok((memory.lack(source, &plan(&recipe)?)?.0 == 0).then_some(recipe))
        });
        Ok(fitting?.unwrap_or(smallest))
    }
}
