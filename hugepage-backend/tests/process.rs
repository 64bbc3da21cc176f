//! Checks on the state of the whole process, which take turns.

#![cfg(target_os = "linux")]

use std::sync::Mutex;

use spillmap_hugepage::{HugePages, PageKind};
use spillmap_test_support::allocator_suite::{self, Churn, churn_like_a_full_pool};

const MIB: usize = 1 << 20;
/// What the test's own heap, stack and code may add.
const NOISE_BYTES: usize = 384 << 10;

static TURN: Mutex<()> = Mutex::new(());

/// Churns at a limit of 32 MiB.
fn churn(make: fn() -> std::io::Result<HugePages>, ceiling_bytes: usize) -> Churn {
    let _turn = TURN.lock();
    let allocator = make().unwrap().max_resident_bytes(ceiling_bytes);
    allocator.trim();
    let churn = churn_like_a_full_pool(&allocator, 32 * MIB);
    println!("{churn:?}");
    assert!(churn.peak_resident_bytes > 31 * MIB);
    churn
}

#[test]
#[ignore = "needs transparent huge pages: run .ci/backends"]
fn transparent_pages_keep_their_bound_and_refuse_nothing() {
    for (ceiling, bound) in [(usize::MAX, 34 * MIB + MIB / 2), (33 * MIB, 33 * MIB)] {
        let churn = churn(HugePages::transparent, ceiling);
        assert!(churn.peak_resident_bytes <= bound + NOISE_BYTES);
        assert_eq!(churn.refusals, 0);
    }
}

#[test]
#[ignore = "needs explicit huge pages: run .ci/backends"]
fn explicit_pages_keep_under_a_ceiling() {
    assert!(churn(HugePages::explicit, 33 * MIB).peak_resident_bytes <= 32 * MIB + NOISE_BYTES);
}

#[test]
#[allow(unsafe_code)]
fn pages_that_the_kernel_withholds_are_not_reported() {
    let _turn = TURN.lock();
    let disable = |flag: libc::c_ulong| {
        let unused: libc::c_ulong = 0;
        // SAFETY: this option takes no pointer.
        let status = unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, flag, unused, unused, unused) };
        assert_eq!(status, 0);
    };
    disable(1);
    let (transparent, first) = (HugePages::transparent(), HugePages::first_available());
    disable(0);
    assert!(transparent.unwrap_err().to_string().contains("transparent_hugepage/enabled"));
    assert_ne!(first.page_kind(), PageKind::Transparent);
    allocator_suite::blocks_never_overlap_and_start_zeroed(&first);
}
