//! End-to-end tests of the binary, on generated files and with no network beyond a local server.

mod bench;
mod budget;
mod calibrate;
mod checks;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod convert;
#[cfg(unix)]
mod crashes;
mod divergence;
mod edit;
mod faults;
mod fit;
mod fit_cases;
#[cfg(feature = "gpu")]
mod gpu;
#[cfg(feature = "hub")]
mod hub;
mod imatrix;
mod inspect;
mod links;
mod manual;
mod overflow;
mod parts;
mod perplexity;
mod process;
#[path = "../memory/headers.rs"]
mod published;
mod quantize;
mod recipes;
mod report;
mod run;
mod split;
mod support;
mod templates;
mod tokenize;
mod validate;
mod verify;
