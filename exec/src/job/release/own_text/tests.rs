use super::*;

/// Its command, its first row and a field depend on `name`.
fn card(name: &str, more_rows: &str) -> Card {
    let blocks = [
        "# The title".into(),
        format!("```sh\nllama-server {name}\nollama create\n```"),
        "## Quants".into(),
        format!("| Quant |\n|---|\n| {name} |\n| Q8_0 |{more_rows}"),
        "```text\nsystem\n\n\nuser\n```".into(),
        "The legend.".into(),
    ];
    Card { fields: vec!["license: \"mit\"".into(), format!("tags: [\"{name}\"]")], blocks: blocks.into() }
}

fn fresh(name: &str) -> String {
    merge(&card(name, ""), "")
}

#[test]
fn an_edit_of_the_old_card_becomes_the_same_edit_of_the_new_one() {
    for (from, to) in [
        ("# The title\n", "A banner.\n\n# The title\n"),
        ("# The title\n", "# My title\n"),
        ("# The title\n", "# The title\n\nA remark.\n\n```sh\nmine\n\n\nollama create\n```\n"),
        ("ollama create\n", ""),
        ("ollama create\n", "ollama create\n\n# mine\nollama run\n"),
        ("## Quants\n", "An introduction.\n\nIn two parts.\n\n## Quants\n"),
        ("| Quant |\n", "| File |\n"),
        ("| Q8_0 |\n", "| Q8_0, my choice |\n"),
        ("```text\nsystem\n\n\nuser\n```\n\n", ""),
        ("The legend.\n", "The legend.\n\nThe end.\n"),
    ] {
        let edited = fresh("old").replace(from, to);
        assert_ne!(edited, fresh("old"));
        assert_eq!(has_additions(&edited), !to.is_empty());
        assert_eq!(merge(&card("old", ""), &edited), edited);
        let merged = merge(&card("new", ""), &edited);
        assert_eq!(merged, fresh("new").replace(from, to));
        assert_eq!(merge(&card("old", ""), &merged), edited);
    }
}

#[test]
fn a_paragraph_below_a_table_stays_below_its_new_rows() {
    let edited = fresh("old").replace("| Q8_0 |\n", "| Q8_0 |\n\nMine.\n");
    assert!(merge(&card("new", "\n| F16 |"), &edited).contains("| new |\n| Q8_0 |\n| F16 |\n\nMine.\n"));
}

#[test]
fn a_deleted_block_returns_whole_if_it_changes() {
    let edited = fresh("old").replace("```sh\nllama-server old\nollama create\n```\n\n", "");
    assert_eq!(merge(&card("new", ""), &edited), fresh("new"));
}

#[test]
fn the_users_front_matter_outranks_the_written_one() {
    let edited = fresh("old").replace("license: \"mit\"", "license: other\nlanguage:\n- en");
    let front = "---\ntags: [\"new\"]\nlicense: other\nlanguage:\n- en\n---\n\n# The title\n";
    assert!(merge(&card("new", ""), &edited).starts_with(front));
}
