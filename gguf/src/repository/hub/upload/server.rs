//! Which hub is written to, and as whom.

use std::fmt;
use std::path::PathBuf;

use crate::repository::hub::settings::Settings;

/// A hub and a token for it.
pub struct Server {
    pub(super) settings: Settings,
    #[cfg_attr(not(feature = "xet"), allow(dead_code))]
    pub(super) xet_cache: Option<PathBuf>,
}

impl Server {
    /// The hub and the token that Python's client would use.
    pub fn from_environment() -> Self {
        Self { settings: Settings::from_environment(), xet_cache: None }
    }

    /// The hub at `endpoint`, such as `https://huggingface.co`, even if the environment says to stay offline.
    pub fn new(endpoint: &str, token: &str) -> Self {
        let mut server = Self::from_environment();
        server.settings.endpoint = endpoint.into();
        server.settings.token = Some(token.to_owned()).filter(|token| !token.is_empty());
        server.settings.is_offline = false;
        server
    }

    /// Whether to offer Xet, in place of `HF_HUB_DISABLE_XET`. It needs the feature `xet`.
    pub fn with_xet(mut self, is_offered: bool) -> Self {
        self.settings.uses_xet = is_offered;
        self
    }

    /// Where Xet notes the chunks that it has sent, in place of `HF_XET_CACHE`.
    pub fn with_xet_cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { xet_cache: Some(folder.into()), ..self }
    }
}

/// Says nothing of the token.
impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
