#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::charsmap;

libfuzzer_sys::fuzz_target!(init: sow(charsmap::seeds), |input: &[u8]| drop(charsmap::run(input)));
