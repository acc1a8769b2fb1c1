//! What llama.cpp asserts of the settings of any architecture, whether or not our table has it.

use super::{Finding, NEEDS_NEWER};
use crate::metadata::Metadata;
use crate::schema::PER_LAYER_KEYS;
use crate::value::Value;

/// The sizes of llama.cpp's fixed arrays.
const MAX_LAYERS: u64 = 512;
const MAX_EXPERTS: u64 = 512;
const MAX_EXPERTS_AFTER_9222: u64 = 1024;
const ROPE_SCALINGS: [&str; 4] = ["none", "linear", "yarn", "longrope"];

struct Settings<'a> {
    metadata: &'a Metadata,
    architecture: &'a str,
    findings: Vec<Finding>,
}

/// A key that is absent is not reported, since the file may be for another runtime.
pub(super) fn check(metadata: &Metadata, architecture: &str) -> Vec<Finding> {
    let mut settings = Settings { metadata, architecture, findings: Vec::new() };
    settings.check_layers();
    settings.check_experts();
    if let Some(kind) = metadata.text(&settings.key("rope.scaling.type")) {
        let problem = format!("is {kind}; the known kinds are none, linear, yarn and longrope");
        settings.require("rope.scaling.type", ROPE_SCALINGS.contains(&&*kind), &problem);
    }
    settings.findings
}

impl Settings<'_> {
    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    fn count(&self, name: &str) -> u64 {
        self.metadata.get(&self.key(name)).and_then(Value::as_u64).unwrap_or(0)
    }

    fn require(&mut self, name: &str, holds: bool, problem: &str) {
        if !holds {
            self.findings.push(super::model::bad_key(format!("metadata key {} {problem}", self.key(name))));
        }
    }

    fn check_layers(&mut self) {
        let layers = self.count("block_count");
        self.require("block_count", layers <= MAX_LAYERS, &format!("is above llama.cpp's {MAX_LAYERS}"));
        for name in PER_LAYER_KEYS {
            if let Some(list) = self.metadata.get(&self.key(name)).and_then(Value::as_array) {
                let problem = format!("has {} entries for {layers} layers", list.len());
                self.require(name, layers == 0 || list.len() as u64 == layers, &problem);
            }
        }
    }

    fn check_experts(&mut self) {
        let experts = self.count("expert_count");
        let used = self.count("expert_used_count");
        let groups = self.count("expert_group_count");
        // llama.cpp takes these two to be dense when they state a single expert.
        if experts <= 1 && ["hunyuan-dense", "hunyuan_vl"].contains(&self.architecture) {
            return;
        }
        if (MAX_EXPERTS + 1..=MAX_EXPERTS_AFTER_9222).contains(&experts) {
            let message = format!("the model has {experts} experts, and llama.cpp 9222 aborts above {MAX_EXPERTS}");
            self.findings.push(Finding::error(NEEDS_NEWER, message, "use a later llama.cpp"));
        }
        let too_many = format!("is above llama.cpp's {MAX_EXPERTS_AFTER_9222}");
        self.require("expert_count", experts <= MAX_EXPERTS_AFTER_9222, &too_many);
        self.require("expert_used_count", used <= experts, "is above the expert count");
        self.require("expert_used_count", experts == 0 || used > 0, "must be above zero");
        self.require("expert_group_count", groups == 0 || groups < experts, "must be below the expert count");
        if groups > 1 {
            let used_groups = self.count("expert_group_used_count");
            self.require("expert_group_count", experts.is_multiple_of(groups), "must divide the expert count");
            let problem = "must be above zero and below the group count";
            self.require("expert_group_used_count", (1..groups).contains(&used_groups), problem);
        }
    }
}
