//! End-to-end tests of the binary, on generated files and with no network beyond a local server.

mod bench;
#[path = "../common/mod.rs"]
mod common;
mod convert;
mod faults;
#[cfg(feature = "hub")]
mod hub;
mod inspect;
#[cfg(feature = "hub")]
mod mock_hub;
mod perplexity;
mod process;
mod quantize;
mod run;
mod support;
mod tokenize;
mod verify;
