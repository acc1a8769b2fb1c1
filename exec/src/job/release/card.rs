//! The model card of a release.

use ggufkit_gguf::internal::Description;
use ggufkit_gguf::{Metadata, Value};
use serde_json::{Value as Json, json};

use super::judge::{beaten_by, recommended};
use super::manifest::{Judgement, Manifest, Part, PartKind};
use super::names::is_repository;
use super::own_text::Card;
use super::report::published;
use crate::job::verify::quality::in_words;
use crate::render::{escape, escape_json, escape_markdown, size};

pub(super) const CHART: &str = "quality.svg";
const HUB: &str = "https://huggingface.co";
const TASKS: [&str; 7] = [
    "text-generation",
    "image-text-to-text",
    "any-to-any",
    "feature-extraction",
    "sentence-similarity",
    "text-ranking",
    "translation",
];
/// Tags of the source that are untrue of GGUF files.
const FORMATS: [&str; 9] =
    ["transformers", "transformers.js", "safetensors", "pytorch", "onnx", "openvino", "peft", "mlx", "vllm"];
const ONE_TOKEN_TYPE: &str = "llama.cpp gives the query and the document one token type. If the model was trained with two, \
    its scores differ from those in transformers. The figures below leave that difference out.";
/// These bounds keep a card short, whatever the source's own holds.
const LONGEST_LIST: usize = 1000;
const LONGEST_FIELD: usize = 300;

/// What a card is written from.
pub(super) struct Subject<'s> {
    pub manifest: &'s Manifest,
    pub metadata: &'s Metadata,
    pub description: &'s Description,
}

/// `text` as part of a paragraph.
fn inline(text: &str) -> String {
    escape_markdown(&escape(&text.chars().take(LONGEST_FIELD).collect::<String>()))
}

/// A size that a narrow table keeps on one line.
fn unbroken(bytes: u64) -> String {
    size::human(bytes).replace(' ', "\u{a0}")
}

/// `text` as a block of code, in a fence that it cannot close.
fn code(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

impl Subject<'_> {
    pub fn card(&self) -> Card {
        let quants = published(&self.manifest.parts);
        let mut blocks = vec![format!("# {} in GGUF", inline(&self.manifest.source.name)), self.introduction(&quants)];
        if self.ranks() && self.metadata.get("tokenizer.ggml.token_type_count").and_then(Value::as_u64) > Some(1) {
            blocks.push(ONE_TOKEN_TYPE.into());
        }
        if let Some((best, judgement)) = recommended(&quants).and_then(|best| Some((best, best.judgement.as_ref()?))) {
            let size = size::human(best.size_bytes());
            let quality = in_words(judgement.distance, &judgement.measure);
            blocks.push(format!("**Start with {}**: {size}, {quality}.", self.link(best, &best.tag)));
            blocks.push(code("sh", &self.commands(best)));
            blocks.extend(["## Quants".into(), self.table(&quants, best, judgement), legend(judgement)]);
            blocks.extend(fallbacks(&quants));
            blocks.push(format!("![Size against {}]({CHART})", inline(&judgement.measure)));
        }
        if let Some(format) = &self.manifest.prompt_format {
            blocks.extend(["## Prompt format".into(), code("text", format)]);
        }
        blocks.extend(["## Other files".into(), self.other_files()]);
        Card { fields: self.fields(), blocks }
    }

    fn part(&self, kind: PartKind) -> Option<&Part> {
        self.manifest.parts.iter().find(|part| part.kind == kind)
    }

    fn ranks(&self) -> bool {
        let mut judgements = self.manifest.parts.iter().filter_map(|part| part.judgement.as_ref());
        judgements.any(|judgement| judgement.measure == "score difference")
    }

    /// The one model on the hub that the source was tuned from, if the source is not on the hub itself.
    fn tuned_from(&self) -> Option<String> {
        let count = self.metadata.get("general.base_model.count").and_then(Value::as_u64);
        let address = self.metadata.text("general.base_model.0.repo_url")?;
        let id = address.strip_prefix(HUB)?.strip_prefix('/')?;
        (self.manifest.source.repository.is_none() && count == Some(1) && is_repository(id)).then(|| id.into())
    }

    /// The first of the strings under `key` that fit a short list.
    fn list(&self, key: &str) -> Vec<String> {
        let all = self.metadata.optional::<Vec<&[u8]>>(key).ok().flatten().unwrap_or_default();
        let mut length = 0;
        let fits = |text: &&[u8]| {
            length += text.len() + 3;
            length <= LONGEST_LIST
        };
        all.into_iter().take_while(fits).map(|text| String::from_utf8_lossy(text).into()).collect()
    }

    fn fields(&self) -> Vec<String> {
        let (tasks, mut tags): (Vec<_>, Vec<_>) =
            self.list("general.tags").into_iter().partition(|tag| TASKS.contains(&&**tag));
        tags.retain(|tag| !FORMATS.contains(&&**tag) && tag != "gguf");
        tags.insert(0, "gguf".into());
        let task = match () {
            _ if self.part(PartKind::Projector).is_some() => "image-text-to-text",
            _ if self.ranks() => "text-ranking",
            _ if self.description.has_decoder_too() => "text-generation",
            _ if self.description.embeds() => "feature-extraction",
            _ => "text-generation",
        };
        let text = |key| self.metadata.text(key).filter(|text| text.len() <= LONGEST_FIELD);
        let base = self.manifest.source.repository.clone().map(|id| (id, "quantized"));
        let (base, relation) = base.or(self.tuned_from().map(|id| (id, "finetune"))).unzip();
        let owner = self.manifest.repository.as_ref().and_then(|id| id.split('/').next());
        let fields = [
            ("base_model", json!(base)),
            ("base_model_relation", json!(relation)),
            ("quantized_by", json!(owner)),
            ("license", json!(text("general.license"))),
            ("license_name", json!(text("general.license.name"))),
            ("license_link", json!(text("general.license.link").map(|link| self.absolute(&link)))),
            ("pipeline_tag", json!(tasks.last().map_or(task, String::as_str))),
            ("language", json!(Some(self.list("general.languages")).filter(|all| !all.is_empty()))),
            ("tags", json!(tags)),
        ];
        // JSON is YAML too, and keeps any text a string on one line.
        let line = |(key, value): (&str, Json)| format!("{key}: {}", escape_json(&value.to_string()));
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(line).collect()
    }

    /// A licence's file is in the source's repository, and not in this one.
    fn absolute(&self, link: &str) -> String {
        let source = &self.manifest.source;
        match source.repository.as_ref().filter(|_| !link.contains("://")) {
            Some(id) => format!("{HUB}/{id}/blob/{}/{link}", source.commit.as_deref().unwrap_or("main")),
            None => link.into(),
        }
    }

    fn introduction(&self, quants: &[&Part]) -> String {
        let source = &self.manifest.source;
        let origin = match (&source.repository, &source.commit) {
            (Some(id), Some(commit)) => format!("[{}]({HUB}/{id}/tree/{commit}) at commit {commit:.7}", inline(id)),
            (Some(id), None) => format!("[{}]({HUB}/{id})", inline(id)),
            (None, _) => match self.tuned_from() {
                Some(id) => format!("{}, a fine-tune of [{}]({HUB}/{id})", inline(&source.name), inline(&id)),
                None => inline(&source.name),
            },
        };
        let is_any = |how: &str| quants.iter().filter_map(|part| part.judgement.as_ref()).any(|it| it.rounding == how);
        let rounding = match (is_any("calibrated"), is_any("importance matrix")) {
            (true, false) => ", with each matrix calibrated against the running model",
            (false, true) => ", with an importance matrix",
            _ => "",
        };
        let version = env!("CARGO_PKG_VERSION");
        format!(
            "Quants of {origin}, made by ggufkit {version}{rounding}. Each was run beside the source, and passed its checks."
        )
    }

    /// A link to the file of `part`, or to the folder of its shards.
    fn link(&self, part: &Part, text: &str) -> String {
        let path = &part.files[0].path;
        let (view, path) = path.split_once('/').map_or(("blob", &**path), |(folder, _)| ("tree", folder));
        let place = self.manifest.repository.as_ref().map_or(".".into(), |id| format!("{HUB}/{id}/{view}/main"));
        format!("[{}]({place}/{path})", inline(text))
    }

    fn commands(&self, best: &Part) -> String {
        let mode = match () {
            _ if self.ranks() => " --reranking",
            _ if self.description.embeds() => " --embeddings",
            _ => "",
        };
        let tag = &best.tag;
        let (llama, ollama) = match &self.manifest.repository {
            Some(id) => (format!("-hf {id}:{tag}"), format!("ollama run hf.co/{id}:{tag}")),
            None => {
                let projector = self.part(PartKind::Projector).map(|part| format!(" --mmproj {}", part.files[0].path));
                let files = format!("-m {}{}", best.files[0].path, projector.unwrap_or_default());
                (files, "ollama create my-model -f Modelfile".into())
            }
        };
        if self.description.has_decoder_too() {
            return format!("llama-completion {llama} -p PROMPT");
        }
        let takes_ollama = best.files.len() == 1 && !self.ranks();
        format!("llama-server {llama}{mode}\n{}", if takes_ollama { &ollama } else { "" })
    }

    fn table(&self, quants: &[&Part], best: &Part, example: &Judgement) -> String {
        let mut measure = inline(&example.measure);
        measure.get_mut(..1).map(str::make_ascii_uppercase);
        let mut lines =
            vec![format!("| Quant | Size | Memory | {measure} | Quality |"), "|---|--:|--:|--:|---|".into()];
        for (part, judgement) in quants.iter().filter_map(|part| Some((part, part.judgement.as_ref()?))) {
            let words = in_words(judgement.distance, &judgement.measure);
            let quality = match beaten_by(part, quants) {
                Some(better) => format!("{words}; {} is smaller and better", inline(&better.tag)),
                None if part.tag == best.tag => format!("{words}; **recommended**"),
                None => words.into(),
            };
            let cells = [
                self.link(part, &part.tag),
                unbroken(part.size_bytes()),
                judgement.memory_bytes.map_or(String::new(), unbroken),
                judgement.distance_as_text(),
                quality,
            ];
            lines.push(format!("| {} |", cells.join(" | ")));
        }
        lines.join("\n")
    }

    fn other_files(&self) -> String {
        let purposes = [
            (PartKind::Projector, "the projector, which any of the quants needs to take images or sound"),
            (PartKind::Draft, "the draft block, for speculative decoding"),
            (PartKind::Imatrix, "an importance matrix, for making further quants"),
        ];
        let item = |(kind, purpose)| {
            let part = self.part(kind)?;
            Some(format!("- {}, {}: {purpose}", self.link(part, &part.files[0].path), size::human(part.size_bytes())))
        };
        let mut lines: Vec<_> = purposes.into_iter().filter_map(item).collect();
        lines.push("- `SHA256SUMS`: check a download with `sha256sum --check --ignore-missing SHA256SUMS`".into());
        lines.join("\n")
    }
}

fn legend(judgement: &Judgement) -> String {
    let Judgement { measure, text, memory_context, .. } = judgement;
    let text = inline(text);
    let meaning = format!("The {} is the mean over {text}, beside the source: lower is better.", inline(measure));
    match memory_context {
        0 => meaning,
        tokens => format!("{meaning} Memory is what llama.cpp needs for the quant and a context of {tokens} tokens."),
    }
}

fn fallbacks(quants: &[&Part]) -> Option<String> {
    let tags: Vec<_> = quants.iter().filter(|part| part.has_fallbacks).map(|part| inline(&part.tag)).collect();
    (!tags.is_empty()).then(|| {
        format!(
            "Some rows of this model do not divide into the usual blocks. They have other types in {}, which makes \
             a file larger than its name suggests.",
            tags.join(", ")
        )
    })
}

impl Judgement {
    /// The distance, to about two digits.
    pub fn distance_as_text(&self) -> String {
        let distance = self.distance.max(0.0);
        let places = (1.0 - distance.log10().floor()).clamp(2.0, 6.0) as usize;
        format!("{distance:.places$}")
    }
}
