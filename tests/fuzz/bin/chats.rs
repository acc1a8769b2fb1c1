#![no_main]

use ggufkit_fuzz::sow;
use ggufkit_fuzz::targets::chats;

libfuzzer_sys::fuzz_target!(init: sow(chats::seeds), |input: &[u8]| drop(chats::run(input)));
