#![no_main]

libfuzzer_sys::fuzz_target!(|case: spillmap_fuzz::mix::Case| case.run());
