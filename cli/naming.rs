//! The flags that say what a written model is called, and how it chats.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use ggufkit_exec::internal::read_text_file;
use ggufkit_exec::job::read_metadata_file;
use ggufkit_gguf::CheckpointOptions;
use ggufkit_gguf::limits;

use crate::output::Terminal;

#[derive(Debug, clap::Args)]
pub struct NamingArgs {
    /// The model's name in the file, or OWNER/NAME [default: that of its repository or folder]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    model_name: Option<String>,

    /// A JSON object of descriptive keys, such as {"general.author": "Me"}; null removes a key
    #[arg(long, value_name = "FILE")]
    metadata: Option<PathBuf>,

    /// A Jinja chat template, in place of the model's own
    #[arg(long, value_name = "FILE")]
    chat_template_file: Option<PathBuf>,
}

impl NamingArgs {
    /// Reads the files that the flags name.
    pub fn apply(&self, options: &mut CheckpointOptions) -> Result<()> {
        options.name = self.model_name.clone();
        if let Some(path) = &self.metadata {
            options.metadata = read_metadata_file(path, &Terminal)?;
        }
        if let Some(path) = &self.chat_template_file {
            // Jinja reads every kind of line end as a newline, and not every runtime does.
            let template = read_text_file(path, limits::TEMPLATE_BYTES, &Terminal)?.replace("\r\n", "\n");
            ensure!(template.contains("{{"), "{} is not a Jinja template: it has no {{{{ }}}}", path.display());
            options.chat_template = Some(template);
        }
        Ok(())
    }
}
