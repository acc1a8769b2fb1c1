#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::logits;

libfuzzer_sys::fuzz_target!(init: sow(logits::seeds), |input: &[u8]| drop(logits::run(input)));
