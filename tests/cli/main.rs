//! End-to-end tests of the binary, on generated files and with no network beyond a local server.

mod adapters;
mod bench;
mod budget;
mod cache;
mod calibrate;
mod chats;
mod checks;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod convert;
#[cfg(unix)]
mod crashes;
mod divergence;
mod drafts;
mod edit;
mod effort;
mod encoder_vocabularies;
mod encoders;
mod faults;
mod fit;
mod fit_cases;
#[cfg(feature = "gpu")]
mod gpu;
#[cfg(feature = "hub")]
mod hub;
mod imatrix;
mod inspect;
#[cfg(unix)]
mod interrupts;
mod later_llama_cpp;
mod layouts;
mod limits;
mod links;
mod manual;
mod many_files;
mod messages;
mod naming;
#[cfg(unix)]
mod outputs;
mod overflow;
mod overlap;
mod parts;
mod perplexity;
mod planned;
mod process;
mod projectors;
#[path = "../memory/headers.rs"]
mod published;
mod quantize;
mod recipes;
mod release;
mod released;
mod report;
mod run;
mod settings;
mod split;
mod support;
mod tasks;
mod templates;
mod tokenize;
mod validate;
mod verify;
mod vocabularies;
