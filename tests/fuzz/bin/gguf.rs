#![no_main]

use ggufkit_fuzz::targets::gguf;
use ggufkit_fuzz::{mutate, sow};

libfuzzer_sys::fuzz_target!(init: sow(gguf::seeds), |input: &[u8]| drop(gguf::run(input)));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, longest: usize, seed: u32| {
    mutate::apply(mutate::header, data, len, longest, seed)
});
