#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::tiktoken;

libfuzzer_sys::fuzz_target!(init: sow(tiktoken::seeds), |input: &[u8]| drop(tiktoken::run(input)));
