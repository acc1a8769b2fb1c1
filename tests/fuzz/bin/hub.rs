#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::hub;

libfuzzer_sys::fuzz_target!(init: sow(hub::seeds), |input: &[u8]| drop(hub::run(input)));
