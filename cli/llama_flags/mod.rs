//! llama.cpp's flags: their spelling, and those that ggufkit has no setting for.

mod table;

use std::ffi::OsString;

pub use self::table::{Flag, FlagTable, TableArgs, Takes, noted, refused};

/// Long flags with one dash, which clap would read as a cluster of short flags.
///
/// A command that lacks the long form refuses the flag under that name.
const LONG_FORMS: &[(&str, &str)] = &[
    ("-Cb", "--cpu-mask-batch"),
    ("-Cr", "--cpu-range"),
    ("-Crb", "--cpu-range-batch"),
    ("-bf", "--binary-file"),
    ("-cl", "--cache-list"),
    ("-cmoe", "--cpu-moe"),
    ("-ctk", "--cache-type-k"),
    ("-ctv", "--cache-type-v"),
    ("-dev", "--device"),
    ("-dio", "--direct-io"),
    ("-dt", "--defrag-thold"),
    ("-embd", "--embeddings"),
    ("-fa", "--flash-attn"),
    ("-fit", "--fit"),
    ("-fitc", "--fit-ctx"),
    ("-fitt", "--fit-target"),
    ("-hf", "--hf-repo"),
    ("-hff", "--hf-file"),
    ("-hfr", "--hf-repo"),
    ("-hft", "--hf-token"),
    ("-kvo", "--kv-offload"),
    ("-kvu", "--kv-unified"),
    ("-lm", "--load-mode"),
    ("-lv", "--verbosity"),
    ("-lzm", "--lazy-mode"),
    ("-md", "--model-draft"),
    ("-mg", "--main-gpu"),
    ("-mm", "--mmproj"),
    ("-mmp", "--mmap"),
    ("-mu", "--model-url"),
    ("-ncffn", "--n-cpu-ffn"),
    ("-ncmoe", "--n-cpu-moe"),
    ("-ndio", "--no-direct-io"),
    ("-ngl", "--n-gpu-layers"),
    ("-nkvo", "--no-kv-offload"),
    ("-no-kvu", "--no-kv-unified"),
    ("-nopo", "--no-op-offload"),
    ("-np", "--parallel"),
    ("-nr", "--no-repack"),
    ("-oe", "--output-err"),
    ("-ofreq", "--output-frequency"),
    ("-ot", "--override-tensor"),
    ("-pg", "--prompt-gen"),
    ("-sm", "--split-mode"),
    ("-tb", "--threads-batch"),
    ("-ts", "--tensor-split"),
    ("-ub", "--ubatch-size"),
];

/// Rewrites those flags, except where they are a prompt or follow `--`.
pub fn translate(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut translated = Vec::<OsString>::new();
    let mut flags_ended = false;
    for argument in arguments {
        let is_value = flags_ended || translated.last().is_some_and(|flag| flag == "-p" || flag == "--prompt");
        flags_ended |= !is_value && argument == "--";
        let long_form = LONG_FORMS.iter().find(|(short, _)| !is_value && argument == *short);
        translated.push(long_form.map_or(argument, |(_, long)| long.into()));
    }
    translated
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_are_rewritten_and_values_are_not() {
        let translated = super::translate("-ngl 0 -p -bf -bf x -- -fa".split(' ').map(Into::into));
        assert_eq!(translated.join(" ".as_ref()), "--n-gpu-layers 0 -p -bf --binary-file x -- -fa");
    }
}
