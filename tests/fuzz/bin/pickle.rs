#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::pickle;

libfuzzer_sys::fuzz_target!(init: sow(pickle::seeds), |input: &[u8]| drop(pickle::run(input)));
