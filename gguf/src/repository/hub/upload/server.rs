//! Which hub is written to, and as whom.

use std::fmt;

use crate::repository::hub::settings::Settings;

/// A hub and a token for it.
pub struct Server {
    pub(super) settings: Settings,
}

impl Server {
    /// The hub and the token that Python's client would use.
    pub fn from_environment() -> Self {
        Self { settings: Settings::from_environment() }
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
}

/// Says nothing of the token.
impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Destination;
    use super::super::routes::Routes;
    use super::Server;
    use crate::repository::Access;
    use crate::repository::hub::address::Address;

    #[test]
    fn offline_there_is_no_upload() {
        let mut server = Server::new("", "hf_token");
        server.settings.is_offline = true;
        let error = Destination::open_on(server, "hf://o/r", &Access::default()).unwrap_err();
        assert!(error.to_string().contains("HF_HUB_OFFLINE"), "{error}");
    }

    #[test]
    fn a_proxy_is_not_bypassed_by_the_hubs_own_address() {
        let server = Server::new("https://proxy.example/hf/", "hf_token");
        let routes = Routes::new(&Address::parse("o/r").unwrap(), &server.settings, &Access::default().listener);
        let routes = routes.unwrap();
        for (href, located) in [
            ("https://huggingface.co/api/complete?a=%2F", "https://proxy.example/hf/api/complete?a=%2F"),
            ("https://huggingface.co.example/part", "https://huggingface.co.example/part"),
        ] {
            assert_eq!(routes.locate(href).unwrap().as_str(), located);
        }
    }
}
