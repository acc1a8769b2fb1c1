//! Uploads to a mock hub on the loopback address.

#![cfg(feature = "hub")]

mod commits;
mod refusals;
mod scene;
mod transfers;
#[path = "../../../tests/common/upload_hub/mod.rs"]
mod upload_hub;
