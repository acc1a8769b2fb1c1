//! Filling in a kernel's template.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fancy_regex::Regex;
use ggufkit_quant::internal::IQ4_LEVELS;
use minijinja::{Environment, Value};

use super::launch::Kernel;

macro_rules! templates {
    ($($name:literal: [$($library:literal),*],)*) => {
        &[$(($name, &[
            include_str!("../wgsl/common.wgsl"),
            $(include_str!(concat!("../wgsl/", $library, ".wgsl")),)*
            include_str!(concat!("../wgsl/", $name, ".wgsl")),
        ]),)*]
    };
}

/// Each kernel, with the files that precede its own.
pub(in crate::backend::gpu) const TEMPLATES: &[(&str, &[&str])] = templates! {
    "vector": ["formats", "input"],
    "prepare": ["input"],
    "tiles": ["formats"],
    "store": ["turn", "heads"],
    "attend_one": ["turn", "heads"],
    "attend_join": ["turn", "heads"],
    "attend_tiles": ["turn", "heads"],
    "attend_matrices": ["turn", "heads"],
    "normalise": [],
    "elements": [],
    "route": [],
    "list": [],
    "squares": [],
    "transfer": [],
    "rotate": ["turn"],
    "round": [],
    "connect": [],
    "remember": [],
    "pool": ["turn"],
    "score_entries": [],
    "choose_entries": [],
    "attend_pooled": [],
    "convolve": ["history"],
    "delta_input": ["history"],
    "delta": ["history", "recur"],
    "scan": ["recur"],
    "score": [],
    "backward/sum": [],
    "backward/normalise": [],
    "backward/activate": [],
    "backward/route": [],
    "backward/convolve": [],
    "backward/connect": [],
    "backward/pool": [],
    "backward/product": [],
    "backward/attend": [],
    "backward/recur": [],
    "backward/scales": ["formats"],
    "backward/logits": [],
    "desk/blend": [],
    "desk/gather": [],
    "desk/lengths": [],
    "desk/moments": ["desk/tile"],
    "factor/diagonal": ["factor/place"],
    "factor/arrange": ["factor/place"],
    "factor/pivots": ["factor/place"],
    "factor/substitute": ["factor/place"],
    "factor/eliminate": ["factor/place", "desk/tile"],
    "factor/strips": ["factor/place"],
};

const OURS: &str = "the templates are part of the program, and tests fill in each";

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.add_global("iq4_levels", IQ4_LEVELS.to_vec());
    for (name, files) in TEMPLATES {
        environment.add_template_owned(*name, files.concat().replace('$', "{{ p }}")).expect(OURS);
    }
    environment
});

impl Kernel {
    /// The kernel's WGSL. Constants are known both to the template and to the code.
    pub fn source(&self) -> String {
        let constants =
            [("THREADS", self.threads), ("TEAM", self.team)].into_iter().chain(self.constants.iter().copied());
        let mut values: BTreeMap<_, _> = constants.clone().map(|(name, value)| (name, Value::from(value))).collect();
        let words = constants.map(|(name, value)| format!("const {name} = {value}u;\n"));
        let reals = self
            .reals
            .iter()
            .map(|&(name, bits)| format!("const {name} = {:e}f;\n", f32::from_bits(bits).min(f32::MAX)));
        let binding =
            |(index, &(name, writes)): (usize, &(_, bool))| (name, (index, if writes { "read_write" } else { "read" }));
        let bindings: BTreeMap<&str, _> = self.bindings.iter().enumerate().map(binding).collect();
        let parts = 0..self.parts.len();
        let jobs: Vec<Vec<_>> =
            if values.contains_key("FUSES") { vec![parts.collect()] } else { parts.map(|part| vec![part]).collect() };
        values.extend(self.reals.iter().map(|&(name, bits)| (name, f32::from_bits(bits).into())));
        values.extend([
            ("declarations", words.chain(reals).collect::<String>().into()),
            ("bindings", Value::from_serialize(bindings)),
            ("strides", Value::from_serialize(BTreeMap::from_iter(self.strides.iter().copied()))),
            ("parts", Value::from_serialize(&self.parts)),
            ("jobs", Value::from_serialize(jobs)),
        ]);
        let source = ENVIRONMENT.get_template(self.name).and_then(|template| template.render(values)).expect(OURS);
        if self.strides.is_empty() { source } else { self.by_sequence(&source) }
    }

    /// Makes a kernel that was written for one sequence take its number from the third axis of workgroups.
    fn by_sequence(&self, source: &str) -> String {
        let names = Vec::from_iter(self.strides.iter().map(|&(name, _)| name)).join("|");
        let accesses = Regex::new(&format!(r"\b({names})\[")).expect(OURS);
        let start = Regex::new(r"(?s)fn main\(.*?\) \{").expect(OURS);
        start.replace(&accesses.replace_all(source, "${1}[sequence]["), "${0} sequence = id.z;").into_owned()
    }
}
