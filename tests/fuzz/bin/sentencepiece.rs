#![no_main]

use ggufkit_fuzz::targets::sentencepiece;
use ggufkit_fuzz::sow;

libfuzzer_sys::fuzz_target!(init: sow(sentencepiece::seeds), |input: &[u8]| drop(sentencepiece::run(input)));
