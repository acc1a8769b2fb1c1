//! `inspect`: what a model is, from its headers alone.

mod listing;
mod summary;

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use ggufkit_exec::job::Inspect;
use ggufkit_exec::job::report::Inspection;
use ggufkit_gguf::Value;

use super::Outcome;
use crate::model::ModelArg;
use crate::output::value::{self, Json};
use crate::output::{self, Format, Report, Table, Terminal};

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

fn sections(inspection: &Inspection) -> Vec<(&'static str, Table)> {
    let mut sections = vec![("Model", summary::table(&inspection.summary))];
    sections.extend(summary::type_table(&inspection.summary).map(|table| ("Tensor types", table)));
    sections.extend(inspection.metadata.as_ref().map(|metadata| ("Metadata", listing::metadata_table(metadata))));
    sections.extend(inspection.tensors.as_ref().map(|tensors| ("Tensors", listing::tensor_table(tensors))));
    sections
}

fn markdown(inspection: &Inspection) -> String {
    let section = |(title, table): (&str, Table)| format!("## {title}\n\n{}", table.markdown());
    sections(inspection).into_iter().map(section).collect::<Vec<_>>().join("\n")
}

impl Report for Inspection {
    fn text(&self) -> String {
        sections(self).iter().map(|(_, table)| table.to_string()).collect::<Vec<_>>().join("\n")
    }
}

pub fn run(mut args: Args) -> Result<Outcome> {
    // In `inspect --tensors MODEL`, the flag has taken the model for its filter.
    let mut taken = || args.tensors.replace(String::new()).filter(|text| !text.is_empty());
    let model = args.model.or_else(|| taken().map(|text| OsString::from(text).into())).context("name a model")?;
    let mut job = Inspect::new(model.clone());
    job.metadata = args.metadata || args.key.is_some();
    job.tensors = args.tensors;
    job.statistics = args.stats;
    let inspection = job.run(&Terminal)?;

    if let Some((key, metadata)) = args.key.as_ref().zip(inspection.metadata.as_ref()) {
        let missing = || format!("{model} has no key {key}; --metadata lists its keys");
        print_value(metadata.get(key).with_context(missing)?, args.format)?;
    } else if args.markdown {
        output::print(markdown(&inspection))?;
    } else {
        args.format.print(&inspection)?;
    }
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
