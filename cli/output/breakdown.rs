//! The text of a verification's cache, and of its divergence by category and by position.

use ggufkit_exec::job::report::{PartFigures, Verification, VerifiedModel};

use super::{Table, escape};

/// Each part ends in an empty line. There is none for a short text and a full cache.
pub fn text(verification: &Verification) -> String {
    let cache = verification.cache;
    let cache = (!cache.is_full()).then(|| format!("Cache: {cache}; the reference keeps a full one\n\n"));
    cache.into_iter().chain(verification.models.iter().flat_map(tables)).collect()
}

fn tables(model: &VerifiedModel) -> impl Iterator<Item = String> {
    let categories = model.categories.iter().map(|it| (it.category.clone(), it.figures));
    let positions = model.positions.iter().map(|it| (format!("{}-{}", it.first, it.last), it.figures));
    [table(model, "Category", categories.collect()), table(model, "Position", positions.collect())]
        .into_iter()
        .flatten()
}

fn table(model: &VerifiedModel, title: &str, parts: Vec<(String, PartFigures)>) -> Option<String> {
    let mut table = Table::new(&[title, ">Tokens", ">Mean KLD", ">99%", ">Same top", ">PPL ratio"]);
    for (name, figures) in &parts {
        table.row([
            name.clone(),
            figures.tokens.to_string(),
            format!("{:.5} ± {:.5}", figures.kld_mean, figures.kld_error),
            format!("{:.4}", figures.kld_p99),
            format!("{:.1}%", 100.0 * figures.same_top),
            format!("{:.4}", figures.ppl_ratio),
        ]);
    }
    (!parts.is_empty()).then(|| format!("{}, by {}:\n{table}\n", escape(&model.name()), title.to_lowercase()))
}
