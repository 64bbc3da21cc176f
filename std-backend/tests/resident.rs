//! The resident bound, as the kernel counts it. One test, so that it has the process to itself.

#![cfg(target_os = "linux")]

use spillmap_std::Heap;
use spillmap_test_support::allocator_suite::churn_like_a_full_pool;

#[test]
fn a_churning_pool_keeps_about_its_limit_resident() {
    let churn = churn_like_a_full_pool(&Heap, 32 << 20);
    println!("{churn:?}");
    assert_eq!(churn.refusals, 0);
    assert!((31 << 20..33 << 20).contains(&churn.peak_resident_bytes));
}
