#![no_main]

use ggufkit_fuzz::targets::logits;
use ggufkit_fuzz::sow;

libfuzzer_sys::fuzz_target!(init: sow(logits::seeds), |input: &[u8]| drop(logits::run(input)));
