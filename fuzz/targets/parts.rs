#![no_main]

use spillmap::combine::SumI64;
use spillmap_std::{FileStore, Heap, spill_folder};
use spillmap_test_support::Case;

libfuzzer_sys::fuzz_target!(|case: Case| {
    case.allocator(Heap).store(FileStore::new(spill_folder()).unwrap()).aggregate(SumI64);
});
