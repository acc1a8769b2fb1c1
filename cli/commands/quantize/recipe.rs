//! The flags that change what a preset does.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use ggufkit_exec::internal::{ANY_LENGTH, read_text_file};
use ggufkit_exec::job::Headers;
use ggufkit_gguf::{TensorType, Value};
use ggufkit_quant::{Codec, Imatrix, Recipe, Rule};

use crate::model::ModelArg;
use crate::output::Terminal;

#[derive(Debug, clap::Args)]
pub struct RecipeArgs {
    /// Weight the rounding errors by this importance matrix, in either of llama-imatrix's formats
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,

    /// Use the importance matrix only for tensors whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT", requires = "imatrix", conflicts_with = "exclude_weights")]
    include_weights: Vec<String>,

    /// Do not use the importance matrix for tensors whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT", requires = "imatrix")]
    exclude_weights: Vec<String>,

    /// Copy output.weight as it is
    #[arg(long)]
    leave_output_tensor: bool,

    /// The type of the token embedding
    #[arg(long, value_name = "TYPE", value_parser = parse_type)]
    token_embedding_type: Option<TensorType>,

    /// The type of output.weight, or of the embedding if they are tied
    #[arg(long, value_name = "TYPE", value_parser = parse_type)]
    output_tensor_type: Option<TensorType>,

    /// The type of the matrices whose names match, such as attn_q=q8_0; may be repeated, and the first match wins
    #[arg(long, value_name = "REGEX=TYPE", value_parser = parse_rule)]
    tensor_type: Vec<Rule>,

    /// A file of such rules, separated by white space, which come after those of --tensor-type
    #[arg(long, value_name = "FILE")]
    tensor_type_file: Vec<PathBuf>,

    /// Give each tensor the type that it has in this model, of which only the headers are read; TYPE is then optional
    #[arg(long, value_name = "MODEL")]
    recipe_from: Option<ModelArg>,

    /// Give every matrix the preset's main type, without its mix
    #[arg(long)]
    pure: bool,

    /// Accept tensors that are quantized already; rounding twice loses quality
    #[arg(long)]
    allow_requantize: bool,

    /// Drop these layers, and renumber the rest
    #[arg(long, value_name = "N,N...", value_delimiter = ',')]
    prune_layers: Vec<usize>,

    /// Set a metadata key; TYPE is int, float, bool or str; may be repeated
    #[arg(long, value_name = "KEY=TYPE:VALUE", value_parser = parse_override)]
    override_kv: Vec<(String, Value)>,
}

impl RecipeArgs {
    /// Whether the types come from another model.
    pub fn names_a_model(&self) -> bool {
        self.recipe_from.is_some()
    }

    /// Reads the files that the flags name. The preset is that of the other model, if there is one.
    pub fn load(&self) -> Result<Recipe> {
        let mut recipe = Recipe::new(None);
        if let Some(model) = &self.recipe_from {
            recipe = Headers::read(model, &Terminal)?.recipe();
            ensure!(!recipe.types.is_empty(), "{model} holds no tensors, so it has no types to copy");
        }
        recipe.leave_output = self.leave_output_tensor;
        recipe.embedding_type = self.token_embedding_type;
        recipe.output_type = self.output_tensor_type;
        recipe.pure = self.pure;
        recipe.allow_requantize = self.allow_requantize;
        recipe.pruned_layers = self.prune_layers.iter().copied().collect();
        recipe.overrides = self.override_kv.clone();
        recipe.rules = self.tensor_type.clone();
        for path in &self.tensor_type_file {
            recipe.rules.extend(read_rules(path).with_context(|| path.display().to_string())?);
        }
        recipe.imatrix = self.imatrix.as_deref().map(|path| self.read_imatrix(path).map(Arc::new)).transpose()?;
        Ok(recipe)
    }

    fn read_imatrix(&self, path: &Path) -> Result<Imatrix> {
        let mut imatrix = Imatrix::read(path)?;
        let shown = path.display();
        let (flag, filters, keep_matches) = match &self.include_weights[..] {
            [] => ("--exclude-weights", &self.exclude_weights, false),
            _ => ("--include-weights", &self.include_weights, true),
        };
        for filter in filters {
            let matches = imatrix.entries().iter().any(|(name, _)| name.contains(filter));
            ensure!(matches, "{flag} {filter} matches no entry of {shown}; it is plain text, not a pattern");
        }
        imatrix.retain(|name| filters.iter().any(|filter| name.contains(filter)) == keep_matches);
        ensure!(!imatrix.entries().is_empty(), "{flag} leaves no entry of {shown}");
        Ok(imatrix)
    }
}

fn read_rules(path: &Path) -> Result<Vec<Rule>> {
    let text = read_text_file(path, ANY_LENGTH, &Terminal)?;
    let rule = |word| parse_rule(word).with_context(|| format!("in {word}"));
    let rules = text.split_whitespace().map(rule).collect::<Result<Vec<_>>>()?;
    ensure!(!rules.is_empty(), "it holds no rules");
    Ok(rules)
}

fn parse_type(name: &str) -> Result<TensorType> {
    let writable = || Codec::all().iter().filter(|codec| codec.can_encode()).map(Codec::ty);
    TensorType::from_name(name).filter(|&ty| writable().any(|known| known == ty)).with_context(|| {
        let names = writable().map(|ty| ty.to_string()).collect::<Vec<_>>().join(", ");
        format!("{name} is not a tensor type that can be written; choose from {names}")
    })
}

fn parse_rule(text: &str) -> Result<Rule> {
    let parts = text.rsplit_once('=').filter(|(pattern, _)| !pattern.is_empty());
    let (pattern, ty) = parts.context("expected REGEX=TYPE, such as attn_q=q8_0")?;
    Ok(Rule::new(pattern, parse_type(ty)?)?)
}

/// An integer is stored as a u32, which is what llama.cpp reads, unless that would change it.
fn parse_override(text: &str) -> Result<(String, Value)> {
    let parts = text.split_once('=').and_then(|(key, typed)| Some((key, typed.split_once(':')?)));
    let (key, (ty, text)) = parts.context("expected KEY=TYPE:VALUE, such as general.name=str:Tiny")?;
    let value = match ty {
        "int" => (text.parse::<u32>().map(Value::from))
            .or_else(|_| text.parse::<i32>().map(Value::from))
            .or_else(|_| text.parse::<i64>().map(Value::from))
            .ok(),
        "float" => text.parse::<f32>().ok().filter(|float| float.is_finite()).map(Value::from),
        "bool" => text.parse::<bool>().ok().map(Value::from),
        "str" => Some(text.into()),
        _ => bail!("{ty} is not one of int, float, bool and str"),
    };
    Ok((key.into(), value.with_context(|| format!("{text} is not a valid {ty}"))?))
}
