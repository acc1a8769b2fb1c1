#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::card;

libfuzzer_sys::fuzz_target!(init: sow(card::seeds), |input: &[u8]| drop(card::run(input)));
