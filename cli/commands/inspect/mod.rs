//! `inspect`: what a model is, from its headers alone.

mod listing;
mod summary;

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use ggufkit_gguf::Value;
use serde::Serialize;

use super::Outcome;
use crate::headers::Headers;
use crate::model::ModelArg;
use crate::output::value::{self, Json};
use crate::output::{self, Format, Report, Table};
use listing::{Entries, Tensor};
use summary::Summary;

const EXAMPLE: &str = "\
Examples:
  ggufkit inspect model.gguf
  ggufkit inspect model.gguf --tensors blk.0.
  ggufkit inspect model.gguf --key tokenizer.chat_template > template.jinja";

/// Show a model's summary, metadata and tensors
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder, hf://owner/repo or https:// address
    #[arg(required_unless_present = "tensors")]
    model: Option<ModelArg>,

    /// List every metadata key; long values are shortened, except in JSON
    #[arg(long)]
    metadata: bool,

    /// List the tensors, or those whose name contains FILTER
    #[arg(long, value_name = "FILTER", num_args = 0..=1, default_missing_value = "")]
    tensors: Option<String>,

    /// List the tensors with statistics of their values; this reads, and if need be downloads, the data
    #[arg(long, conflicts_with = "key")]
    stats: bool,

    /// Print only this key's value: a string exactly as stored, an array one element a line
    #[arg(long, conflicts_with_all = ["metadata", "tensors", "markdown"])]
    key: Option<String>,

    /// Print the report as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Inspection<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Entries<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tensors: Option<Vec<Tensor<'a>>>,
}

impl Inspection<'_> {
    fn sections(&self) -> Vec<(&'static str, Table)> {
        let mut sections = vec![("Model", self.summary.table())];
        sections.extend(self.summary.type_table().map(|table| ("Tensor types", table)));
        sections.extend(self.metadata.as_ref().map(|entries| ("Metadata", entries.table())));
        sections.extend(self.tensors.as_ref().map(|tensors| ("Tensors", listing::tensor_table(tensors))));
        sections
    }

    fn markdown(&self) -> String {
        let section = |(title, table): (&str, Table)| format!("## {title}\n\n{}", table.markdown());
        self.sections().into_iter().map(section).collect::<Vec<_>>().join("\n")
    }
}

impl Report for Inspection<'_> {
    fn text(&self) -> String {
        self.sections().iter().map(|(_, table)| table.to_string()).collect::<Vec<_>>().join("\n")
    }
}

pub fn run(mut args: Args) -> Result<Outcome> {
    // In `inspect --tensors MODEL`, the flag has taken the model for its filter.
    let mut taken = || args.tensors.replace(String::new()).filter(|text| !text.is_empty());
    let model = args.model.or_else(|| taken().map(|text| OsString::from(text).into())).context("name a model")?;
    let headers = Headers::read(&model)?;
    if let Some(Err(error)) = headers.set.as_ref().map(|set| set.check_complete()) {
        output::warn(error);
    }
    args.tensors = args.tensors.or(args.stats.then(String::new));
    if let Some(key) = &args.key {
        let missing = || format!("{model} has no key {key}; --metadata lists its keys");
        print_value(headers.metadata.get(key).with_context(missing)?, args.format)?;
        return Ok(Outcome::Done);
    }
    let mut report = Inspection {
        summary: Summary::new(model.to_string(), &headers),
        metadata: args.metadata.then_some(Entries(&headers.metadata)),
        tensors: args.tensors.as_ref().map(|filter| listing::tensors(&headers, filter)),
    };
    if let Some(tensors) = report.tensors.as_mut().filter(|_| args.stats) {
        listing::measure(&*model.open()?, tensors)?;
    }
    if let Some(filter) = args.tensors.filter(|filter| !filter.is_empty())
        && report.tensors.as_ref().is_some_and(Vec::is_empty)
    {
        output::warn(format!("no tensor name contains {filter}"));
    }
    if args.markdown { output::print(report.markdown()) } else { args.format.print(&report) }?;
    Ok(Outcome::Done)
}

fn print_value(value: &Value, format: Format) -> Result<()> {
    let line = |value: &Value| value::plain(value) + "\n";
    match value {
        _ if format.json => output::print(output::json(&Json(value))?),
        Value::String(bytes) if io::stdout().is_terminal() => {
            output::print(output::escape_lines(&String::from_utf8_lossy(bytes)) + "\n")
        }
        Value::String(bytes) => output::print(bytes),
        Value::Array(array) => output::print(array.iter().map(|element| line(&element)).collect::<String>()),
        scalar => output::print(line(scalar)),
    }
}
