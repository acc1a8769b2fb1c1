//! End-to-end tests of the binary, on generated files and with no network beyond a local server.

#[cfg(feature = "hub")]
mod hub;
mod inspect;
#[cfg(feature = "hub")]
mod mock_hub;
mod process;
mod support;
mod tokenize;
