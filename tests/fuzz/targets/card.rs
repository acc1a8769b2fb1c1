//! A release's card, as its user has left it.

use anyhow::Result;
use ggufkit_exec::internal::rewrite_card;

const BODY: &str = "# A title\n\n```sh\nllama-server\n```\n";

pub fn run(input: &[u8]) -> Result<()> {
    let once = rewrite_card(BODY, str::from_utf8(input)?);
    assert_eq!(rewrite_card(BODY, &once), once);
    Ok(())
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let earlier = rewrite_card("# An older title\n\n```\nrun\n```\n", "---\ntags:\n- mine\n---\nMy text.\n");
    Ok(vec![(earlier + "```\nMy code\n```\n").into()])
}
