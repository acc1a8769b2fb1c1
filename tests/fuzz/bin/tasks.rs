#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::tasks;

libfuzzer_sys::fuzz_target!(init: sow(tasks::seeds), |input: &[u8]| drop(tasks::run(input)));
