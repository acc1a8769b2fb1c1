//! Why a request failed, and whether another may go better.

use std::io::{self, ErrorKind};
use std::time::Duration;

use reqwest::blocking::Response;

use super::fields;

/// The kind of the error after the last retry. A copy in the cache is then worth trying.
pub const UNREACHABLE: ErrorKind = ErrorKind::HostUnreachable;
/// The hub's windows last five minutes. A server that asks for much more is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);
const SIGN_IN: &str = "set HF_TOKEN or run `hf auth login`";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Final(io::Error),
    /// The cause, and the pause that the server asks for.
    #[error("{0}")]
    Passing(String, Option<Duration>),
    #[error("the server answered 429 Too Many Requests")]
    RateLimited(Duration),
    #[error("the server has stopped sending")]
    Stalled,
}

impl Failure {
    pub fn lasting(cause: impl Into<String>) -> Self {
        Self::Final(io::Error::other(cause.into()))
    }

    pub fn dropped() -> Self {
        Self::Passing("the connection was dropped".into(), None)
    }

    /// For an error while a response's body was being read.
    pub fn of_body(error: io::Error) -> Self {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<reqwest::Error>());
        if cause.is_some_and(reqwest::Error::is_timeout) { Self::Stalled } else { Self::dropped() }
    }

    /// For a response whose status is not a success.
    pub fn of_status(response: &Response, is_hub: bool) -> Self {
        let answered = format!("the server answered {}", response.status());
        let retry_after = fields::text(response.headers(), "retry-after").and_then(fields::seconds);
        let (kind, advice) = match response.status().as_u16() {
            429 => {
                let window = fields::all(response.headers(), "ratelimit").filter_map(fields::rate_limit_reset).max();
                return match window.or(retry_after) {
                    Some(pause) if pause > LONGEST_PAUSE => {
                        let cause = format!("{answered}, and asks for a pause of {} s", pause.as_secs());
                        Self::Final(io::Error::new(UNREACHABLE, cause))
                    }
                    Some(pause) => Self::RateLimited(pause),
                    None => Self::Passing(answered, None),
                };
            }
            408 | 500.. => return Self::Passing(answered, retry_after.map(|pause| pause.min(LONGEST_PAUSE))),
            401 | 403 if is_hub => (ErrorKind::PermissionDenied, advice_on_access(response)),
            401 | 403 => {
                let advice = "for a private or gated model on the hub, use hf:// with HF_TOKEN set";
                (ErrorKind::PermissionDenied, advice.into())
            }
            404 | 410 => (ErrorKind::NotFound, "check the address".into()),
            _ => return Self::lasting(answered),
        };
        Self::Final(io::Error::new(kind, format!("{answered}; {advice}")))
    }

    pub fn asked_pause(&self) -> Option<Duration> {
        match *self {
            Self::Passing(_, pause) => pause,
            Self::RateLimited(pause) => Some(pause),
            Self::Final(_) | Self::Stalled => None,
        }
    }
}

fn advice_on_access(response: &Response) -> String {
    match fields::text(response.headers(), "x-error-code") {
        Some("GatedRepo") => format!("the repository is gated: accept its terms on its web page, then {SIGN_IN}"),
        _ => format!("check the name, and if the repository is private or gated, {SIGN_IN}"),
    }
}
