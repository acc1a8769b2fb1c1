//! llama-bench's output formats.

use anyhow::Result;
use serde_json::Value;

use super::record::Record;
use crate::output::{self, escape, escape_markdown};

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Style {
    #[default]
    Md,
    Csv,
    Json,
    Jsonl,
    Sql,
}

impl Style {
    pub fn render(self, records: &[Record]) -> Result<String> {
        match self {
            Self::Md => Ok(markdown(records)),
            Self::Json => output::json(&records),
            Self::Jsonl => records.iter().map(output::json_line).collect(),
            Self::Csv => Ok(csv(&flatten(records)?)),
            Self::Sql => Ok(sql(&flatten(records)?)),
        }
    }
}

/// A title, which starts with `>` to align right; llama-bench's width; and the cell.
type Column = (&'static str, usize, fn(&Record) -> String);

fn markdown(records: &[Record]) -> String {
    let mut columns: Vec<Column> = vec![
        ("model", 30, |record| record.model_type.clone()),
        (">size", 10, |record| match record.model_size as f64 / f64::from(1 << 20) {
            mebibytes @ ..1024.0 => format!("{mebibytes:.2} MiB"),
            mebibytes => format!("{:.2} GiB", mebibytes / 1024.0),
        }),
        (">params", 10, |record| match record.model_n_params as f64 / 1e6 {
            millions @ ..1000.0 => format!("{millions:.2} M"),
            millions => format!("{:.2} B", millions / 1000.0),
        }),
        ("backend", 10, |record| record.backends.clone()),
        (">threads", 7, |record| record.n_threads.to_string()),
    ];
    // These are shown where a test departs from the usual value.
    let optional: [(Column, &str); 7] = [
        ((">ngl", 3, |record| record.n_gpu_layers.to_string()), "0"),
        ((">n_cpu_moe", 10, |record| record.n_cpu_moe.to_string()), "0"),
        ((">n_batch", 7, |record| record.n_batch.to_string()), "2048"),
        ((">n_ubatch", 8, |record| record.n_ubatch.to_string()), "512"),
        (("dev", 12, |record| record.devices.clone()), "auto"),
        (("ts", 12, |record| record.tensor_split.clone()), "0.00"),
        (("ot", 21, |record| record.tensor_buft_overrides.clone()), "none"),
    ];
    let is_used = |((.., cell), usual): &(Column, &str)| records.iter().any(|record| cell(record) != *usual);
    columns.extend(optional.into_iter().filter(is_used).map(|(column, _)| column));
    columns.push((">test", 15, Record::label));
    columns.push((">t/s", 20, |record| format!("{:.2} ± {:.2}", record.avg_ts, record.stddev_ts)));

    let line = |cell: &dyn Fn(&Column) -> String| {
        let padded = columns.iter().map(|column @ &(title, width, _)| {
            if title.starts_with('>') {
                format!("{:>width$}", cell(column))
            } else {
                format!("{:width$}", cell(column))
            }
        });
        format!("| {} |\n", padded.collect::<Vec<_>>().join(" | "))
    };
    let mut table = line(&|(title, ..)| title.trim_start_matches('>').into());
    table += &line(&|(title, width, _)| "-".repeat(width - 1) + if title.starts_with('>') { ":" } else { "-" });
    for record in records {
        // The only underscores are inside words, as in Q4_K_M, where they are not markup.
        table += &line(&|(.., cell)| escape_markdown(&escape(&cell(record))).replace("\\_", "_"));
    }
    let build = records.first().map(|record| format!("\nbuild: {} ({})\n", record.build_commit, record.build_number));
    table + &build.unwrap_or_default()
}

type Fields = Vec<(String, Value)>;

/// Fields from after build 9222. As columns, they would keep new rows out of an existing table.
const JSON_ONLY: [&str; 3] = ["load_mode", "lazy_mode", "repack"];

/// Each record's columns, which leave out the lists of samples.
fn flatten(records: &[Record]) -> Result<Vec<Fields>> {
    let fields = |record| {
        let object: serde_json::Map<String, Value> = serde_json::from_value(serde_json::to_value(record)?)?;
        Ok(object
            .into_iter()
            .filter(|(name, value)| !value.is_array() && !JSON_ONLY.contains(&name.as_str()))
            .collect())
    };
    records.iter().map(fields).collect()
}

fn names(rows: &[Fields]) -> Vec<&str> {
    rows.iter().take(1).flatten().map(|(name, _)| name.as_str()).collect()
}

/// The values between `quote`s, which are doubled inside them.
fn quoted(row: &Fields, quote: &str) -> Vec<String> {
    let text = |value: &Value| match value {
        Value::String(text) => escape(text),
        Value::Bool(flag) => u8::from(*flag).to_string(),
        number => number.to_string(),
    };
    row.iter().map(|(_, value)| format!("{quote}{}{quote}", text(value).replace(quote, &quote.repeat(2)))).collect()
}

fn csv(rows: &[Fields]) -> String {
    // A spreadsheet would run a cell that starts like a formula, and a file name can.
    let inert =
        |cell: String| if cell[1..].starts_with(['=', '+', '-', '@']) { format!("\"'{}", &cell[1..]) } else { cell };
    let lines = rows.iter().map(|row| quoted(row, "\"").into_iter().map(inert).collect::<Vec<_>>().join(","));
    std::iter::once(names(rows).join(",")).chain(lines).map(|line| line + "\n").collect()
}

fn sql(rows: &[Fields]) -> String {
    let column = |(name, value): &(String, Value)| match value {
        Value::String(_) => format!("  {name} TEXT"),
        number if number.is_f64() => format!("  {name} REAL"),
        _ => format!("  {name} INTEGER"),
    };
    let columns: Vec<_> = rows.iter().take(1).flatten().map(column).collect();
    let mut script = format!("CREATE TABLE IF NOT EXISTS llama_bench (\n{}\n);\n\n", columns.join(",\n"));
    for row in rows {
        script += &format!(
            "INSERT INTO llama_bench ({}) VALUES ({});\n",
            names(rows).join(", "),
            quoted(row, "'").join(", ")
        );
    }
    script
}
