//! The parts of byte-pair encoding that both converting a tokenizer and running one need.

pub mod alphabet;
pub mod merging;
