#![no_main]

libfuzzer_sys::fuzz_target!(|case: spillmap_fuzz::spill_map::Case| case.run());
