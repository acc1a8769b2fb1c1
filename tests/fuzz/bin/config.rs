#![no_main]

use ggufkit_fuzz::targets::config;
use ggufkit_fuzz::{mutate, sow};

libfuzzer_sys::fuzz_target!(init: sow(config::seeds), |input: &[u8]| drop(config::run(input)));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, longest: usize, seed: u32| {
    mutate::apply(mutate::json, data, len, longest, seed)
});
