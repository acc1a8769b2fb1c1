#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::sentencepiece;

libfuzzer_sys::fuzz_target!(init: sow(sentencepiece::seeds), |input: &[u8]| drop(sentencepiece::run(input)));
