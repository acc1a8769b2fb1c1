#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::tekken;

libfuzzer_sys::fuzz_target!(init: sow(tekken::seeds), |input: &[u8]| drop(tekken::run(input)));
