//! The manual's table of families, held to the code.

use super::FAMILIES;
use super::families::NATIVE_CLASS;
use super::family::{Drafts, Family};

/// The first five cells of a family's row.
fn row(family: &Family) -> String {
    let mut classes: Vec<_> = family.dialects.iter().flat_map(|dialect| dialect.classes).collect();
    classes.sort_by_key(|&&class| (class == NATIVE_CLASS, class));
    classes.dedup();
    let classes: Vec<_> = classes.into_iter().map(|class| format!("`{class}`")).collect();
    let drafts = match family.drafts {
        Drafts::Refused => "",
        Drafts::Later => " Apart",
        Drafts::Taken | Drafts::Tolerated => " Kept",
    };
    let judge = if family.demands.is_newer { "August" } else { "9222" };
    format!("| {} | {} | Both | transformers, {judge} |{drafts} |", family.name, classes.join(", "))
}

#[test]
fn the_manual_has_a_true_row_for_each_family_and_no_other() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/supported.md")).unwrap();
    let table = page.split("\n\n").find(|block| block.starts_with("| Family |")).unwrap();
    let found =
        table.lines().skip(2).map(|line| line.strip_suffix(" Yes |").or(line.strip_suffix(" No |")).expect(line));
    let mut expected: Vec<_> = FAMILIES.iter().map(row).collect();
    expected.sort();
    assert!(found.eq(&expected), "the rows, without their last cells, must be:\n{}", expected.join("\n"));
}
