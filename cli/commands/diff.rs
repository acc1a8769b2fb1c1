//! `diff`: how two models differ.

use anyhow::Result;
use ggufkit_exec::job::Diff;
use ggufkit_exec::job::report::{Differences, Form, KeyChange, TensorChange};

use super::Outcome;
use crate::model::ModelArg;
use crate::output::{Format, Report, Table, Terminal, value};

const EXAMPLE: &str = "\
The exit status is 1 if the models differ. The order of keys and tensors, and how they are cut into
shards, do not count.

Example:
  ggufkit diff model-F16.gguf model-Q4_K_M.gguf";

/// Compare two models' metadata and tensors
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo; errors are relative to this one
    a: ModelArg,

    /// The model to compare with it
    b: ModelArg,

    /// Compare only the headers; remote models are then not downloaded
    #[arg(long)]
    no_data: bool,

    #[command(flatten)]
    format: Format,
}

impl Report for Differences {
    fn text(&self) -> String {
        let mut sections = Vec::new();
        let or_absent = |text: Option<String>| text.unwrap_or_else(|| "(absent)".into());
        if !self.metadata.is_empty() {
            let mut table = Table::default();
            for KeyChange { key, a, b, first_difference, .. } in &self.metadata {
                let hidden = first_difference
                    .filter(|_| a == b)
                    .map_or(String::new(), |at| format!(" (differs from position {at})"));
                table.row([key, "A", &or_absent(a.clone())]);
                table.row(["", "B", &(or_absent(b.clone()) + &hidden)]);
            }
            sections.push(table.to_string());
        }
        if !self.tensors.is_empty() {
            let mut table = Table::new(&["Tensor", "A", "B", ">RMS error", ">Relative", ">Max error"]);
            let form = |form: &Option<Form>| {
                or_absent(form.as_ref().map(|form| format!("{} {}", form.r#type, value::shape(&form.shape))))
            };
            for TensorChange { name, a, b, rms_error, relative_error, max_error, .. } in &self.tensors {
                let figure = |error: &Option<f64>| error.map_or(String::new(), |error| format!("{error:.3e}"));
                let relative = relative_error.map_or(String::new(), |error| format!("{:.3}%", 100.0 * error));
                table.row([name.clone(), form(a), form(b), figure(rms_error), relative, figure(max_error)]);
            }
            sections.push(table.to_string());
        }
        let scope = if self.data_compared { "" } else { " (tensor data was not compared)" };
        sections.push(match (self.metadata.len(), self.tensors.len(), self.same_tensors) {
            (0, 0, _) => format!("The models are identical{scope}.\n"),
            (keys, tensors, same) => {
                format!("Keys that differ: {keys}. Tensors that differ: {tensors}; the same: {same}{scope}.\n")
            }
        });
        sections.join("\n")
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut job = Diff::new(args.a, args.b);
    job.data = !args.no_data;
    let differences = job.run(&Terminal)?;
    args.format.print(&differences)?;
    Ok(Outcome::of_check(differences.identical))
}
