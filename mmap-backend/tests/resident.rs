//! The resident bound, as the kernel counts it. One test, so that it has the process to itself.

#![cfg(target_os = "linux")]

use std::alloc::Layout;

use spillmap::Allocator;
use spillmap_mmap::MappedFile;
use spillmap_test_support::allocator_suite::{churn_like_a_full_pool, resident_bytes};

#[test]
fn fresh_pages_are_not_resident_and_a_churning_pool_stays_near_its_limit() {
    let allocator = MappedFile::new(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let before = resident_bytes();
    allocator.allocate_zeroed(Layout::new::<[u8; 16 << 20]>()).unwrap();
    assert!(resident_bytes() < before + (1 << 20));

    let allocator = MappedFile::new(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let churn = churn_like_a_full_pool(&allocator, 32 << 20);
    println!("{churn:?}");
    assert_eq!(churn.refusals, 0);
    assert!((31 << 20..33 << 20).contains(&churn.peak_resident_bytes));
}
