#![no_main]

use ggufkit_fuzz::targets::manifest;
use ggufkit_fuzz::{mutate, sow};

libfuzzer_sys::fuzz_target!(init: sow(manifest::seeds), |input: &[u8]| drop(manifest::run(input)));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, longest: usize, seed: u32| {
    mutate::apply(mutate::json, data, len, longest, seed)
});
