//! An `hf://` address, or something that the hub answers: a listing, a header field or a step of an upload.

use anyhow::{Result, ensure};

pub fn run(input: &[u8]) -> Result<()> {
    ensure!(ggufkit_gguf::internal::parse_for_fuzzing(input), "no parser accepts it");
    Ok(())
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let hash = "0123456789".repeat(4);
    let seeds = [
        "some-owner-name/repo@refs/pr/7/q4/m.gguf".into(),
        "bytes 1000-1999/5000".into(),
        r#""resolvers";r=0;t=55"#.into(),
        r#"<http://localhost/tree?cursor=2>; rel="next""#.into(),
        format!(r#"{{"sha": "{hash}", "siblings": [{{"rfilename": "a/b.json"}}]}}"#),
        format!(r#"[{{"type": "file", "path": "a", "oid": "{hash}", "size": 3, "lfs": {{"oid": "f", "size": 3}}}}]"#),
        format!(r#"{{"format_version": 1, "files": {{"a": {{"size": 3, "blob_id": "{hash}"}}}}}}"#),
        r#"{"files": [{"path": "m.gguf", "uploadMode": "lfs", "shouldIgnore": false}]}"#.into(),
        r#"{"objects": [{"actions": {"upload": {"href": "a", "header": {"chunk_size": "600", "1": "b", "2": "c"}}}}]}"#
            .into(),
    ];
    Ok(seeds.map(String::into_bytes).into())
}
