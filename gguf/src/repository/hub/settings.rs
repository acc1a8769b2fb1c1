//! The environment, read as `huggingface_hub` 2.8 reads it.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use crate::repository::http::DEFAULT_TIMEOUT;

pub const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

pub struct Settings {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
    pub is_offline: bool,
    pub uses_links: bool,
    pub uses_xet: bool,
    /// How long the hub may be silent about a repository, and in a download.
    pub listing_timeout: Duration,
    pub download_timeout: Duration,
}

struct Environment<'a> {
    variable: &'a dyn Fn(&str) -> Option<OsString>,
    home: Option<String>,
}

impl Settings {
    pub fn from_environment() -> Self {
        let home = std::env::home_dir().map(|home| home.display().to_string());
        Self::read(&Environment { variable: &|name| std::env::var_os(name), home })
    }

    pub fn endpoint_url(&self) -> io::Result<Url> {
        let endpoint = Url::parse(&self.endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        endpoint.ok_or_else(|| io::Error::other("HF_ENDPOINT is not a web address"))
    }

    fn read(environment: &Environment) -> Self {
        let caches = environment.path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| environment.expand("~/.cache"));
        let home = environment.path(&["HF_HOME"]).unwrap_or_else(|| caches.join("huggingface"));
        let token_path = environment.path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home.join("token"));
        let saved_token = || std::fs::read_to_string(token_path).ok().and_then(clean_token);
        let token =
            environment.text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).and_then(clean_token).or_else(saved_token);
        Self {
            endpoint: environment.text(&["HF_ENDPOINT"]).unwrap_or_else(|| DEFAULT_ENDPOINT.into()),
            token: token.filter(|_| !environment.is_true(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"])),
            cache: environment.path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home.join("hub")),
            is_offline: environment.is_true(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            uses_links: !environment.is_true(&["HF_HUB_DISABLE_SYMLINKS"]),
            uses_xet: !environment.is_true(&["HF_HUB_DISABLE_XET"]),
            listing_timeout: environment.timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: environment.timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        }
    }
}

fn clean_token(token: String) -> Option<String> {
    Some(token.replace(['\r', '\n'], "").trim().to_owned()).filter(|token| !token.is_empty())
}

impl Environment<'_> {
    /// The first of `names` that is set and not empty.
    fn first(&self, names: &[&str]) -> Option<OsString> {
        names.iter().filter_map(|name| (self.variable)(name)).find(|value| !value.is_empty())
    }

    fn text(&self, names: &[&str]) -> Option<String> {
        self.first(names).map(|value| value.display().to_string())
    }

    fn is_true(&self, names: &[&str]) -> bool {
        self.text(names).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
    }

    fn path(&self, names: &[&str]) -> Option<PathBuf> {
        self.first(names).map(|value| value.to_str().map_or_else(|| (&value).into(), |text| self.expand(text)))
    }

    /// Replaces `~` and `$VARIABLE`.
    fn expand(&self, text: &str) -> PathBuf {
        let variable = |name: &str| (self.variable)(name)?.into_string().ok();
        shellexpand::full_with_context_no_errors(text, || self.home.as_ref(), variable).into_owned().into()
    }

    fn timeout(&self, name: &str) -> Duration {
        const DAY: u64 = 24 * 60 * 60;
        let seconds = self.text(&[name]).and_then(|seconds| seconds.trim().parse::<u64>().ok());
        seconds.filter(|&seconds| seconds > 0).map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.min(DAY)))
    }
}

/// The expected values are those of `huggingface_hub.constants` and `get_token` under the same variables.
#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::{Environment, Settings};

    fn with(variables: &[(&str, &str)]) -> Settings {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        Settings::read(&Environment { variable: &variable, home: Some("/home/nobody".into()) })
    }

    #[test]
    fn the_cache_is_where_python_puts_it() {
        for (variables, cache) in [
            (&[][..], "/home/nobody/.cache/huggingface/hub"),
            (&[("XDG_CACHE_HOME", "/c")], "/c/huggingface/hub"),
            (&[("HF_HOME", "~/x"), ("XDG_CACHE_HOME", "/c")], "/home/nobody/x/hub"),
            (&[("HF_HOME", "$SCRATCH/${UNSET}/hf"), ("SCRATCH", "/s")], "/s/${UNSET}/hf/hub"),
            (&[("HF_HOME", "/h"), ("HUGGINGFACE_HUB_CACHE", "/old")], "/old"),
            (&[("HF_HUB_CACHE", "~/new"), ("HUGGINGFACE_HUB_CACHE", "/old")], "/home/nobody/new"),
        ] {
            assert_eq!(with(variables).cache, Path::new(cache));
        }
    }

    #[test]
    fn the_token_is_the_one_that_python_sends() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "saved\r\n").unwrap();
        let home = ("HF_HOME", folder.path().to_str().unwrap());
        for (variables, token) in [
            (&[][..], None),
            (&[home], Some("saved")),
            (&[home, ("HF_TOKEN", "set\r")], Some("set")),
            (&[home, ("HF_TOKEN", " ")], Some("saved")),
            (&[("HF_TOKEN", ""), ("HUGGING_FACE_HUB_TOKEN", "old")], Some("old")),
            (&[home, ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")], Some("saved")),
            (&[("HF_TOKEN", "set"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")], None),
        ] {
            assert_eq!(with(variables).token.as_deref(), token, "{variables:?}");
        }
    }

    #[test]
    fn the_first_offline_variable_decides() {
        assert!(with(&[("TRANSFORMERS_OFFLINE", "On")]).is_offline);
        assert!(!with(&[("HF_HUB_OFFLINE", "0"), ("TRANSFORMERS_OFFLINE", "1")]).is_offline);
    }
}
