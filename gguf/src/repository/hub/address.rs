//! The form `owner/repo[@revision][/path]`.

#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub owner: String,
    pub repo: String,
    pub revision: String,
    /// A file or folder in the repository; empty for its root.
    pub path: String,
}

impl Address {
    /// A revision holds a slash only as `%2F`, or in the hub's own `refs/pr/N`.
    pub fn parse(text: &str) -> Option<Self> {
        let (owner, rest) = first_part(text.trim_end_matches('/'));
        let (repo, path) = first_part(rest);
        let (repo, revision) = repo.split_once('@').unwrap_or((repo, "main"));
        let (revision, path) = match path.strip_prefix("pr/").filter(|_| revision == "refs").map(first_part) {
            Some((number, path)) => (format!("refs/pr/{number}"), path),
            None => (revision.replace("%2F", "/").replace("%2f", "/"), path),
        };
        let is_name =
            |name: &str| is_plain_path(name) && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let is_valid =
            is_name(owner) && is_name(repo) && is_plain_path(&revision) && (path.is_empty() || is_plain_path(path));
        is_valid.then(|| Self { owner: owner.into(), repo: repo.into(), revision, path: path.into() })
    }
}

fn first_part(text: &str) -> (&str, &str) {
    text.split_once('/').unwrap_or((text, ""))
}

/// Whether `path` stays inside any folder that it is joined to.
pub fn is_plain_path(path: &str) -> bool {
    !path.contains(['\\', ':']) && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn revision_and_path_are_optional() {
        for (text, revision, path) in [
            ("o/r/", "main", ""),
            ("o/r/q4/m.gguf", "main", "q4/m.gguf"),
            ("o/r@v1.0/m.gguf", "v1.0", "m.gguf"),
            ("o/r@refs/pr/7/m.gguf", "refs/pr/7", "m.gguf"),
            ("o/r@fix%2Frope", "fix/rope", ""),
        ] {
            let expected =
                Address { owner: "o".into(), repo: "r".into(), revision: revision.into(), path: path.into() };
            assert_eq!(Address::parse(text).unwrap(), expected);
        }
        for text in ["", "gpt2", "o/", "o/r@", "o/r/../x", "o/r@..", "../r", "o/r?x"] {
            assert!(Address::parse(text).is_none(), "{text}");
        }
    }
}
