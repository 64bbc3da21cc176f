//! On every hosted backend, a pool's limit bounds what the process really holds. The tests look at
//! the whole process, so they take turns.

#![cfg(target_os = "linux")]

use std::{fs, sync::Mutex};

use spillmap::{Aggregator, Error, Map, Page, Pool, Sorter, combine::Count};
use spillmap_std::BackendSetting;
use spillmap_test_support::allocator_suite::resident_bytes;

const MIB: usize = 1 << 20;
/// What the test's own heap, stack and code may add, and the allocator's list of gaps.
const NOISE_BYTES: usize = 2 * MIB;

/// Runs `test` on a pool of each backend. Its second argument asserts a bound on resident memory,
/// by the pool's count and by the kernel's.
fn on_each_backend(limit: usize, test: impl Fn(&Pool, &dyn Fn(usize))) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    for setting in ["heap", "mmap", "hugepage"] {
        let before = resident_bytes();
        let pool = setting.parse::<BackendSetting>().unwrap().pool(limit).unwrap();
        // A machine may have too few of these, and `.ci/backends` tests them.
        if pool.backend_name() != "explicit huge pages" {
            test(&pool, &|bound| {
                let (stated, real) =
                    (pool.resident_bytes(), resident_bytes().saturating_sub(before));
                assert!(
                    stated <= bound && real <= bound + NOISE_BYTES,
                    "{setting}: {stated}, {real}"
                );
            });
        }
    }
}

/// Written pages of `bytes` each, for as long as the pool gives them.
fn fill(pool: &Pool, bytes: usize) -> Vec<Page> {
    let written = |mut page: Page| (page.fill(1), page).1;
    std::iter::from_fn(|| pool.page(bytes).ok().map(written)).collect()
}

fn keep_every<T>(items: &mut Vec<T>, nth: usize) {
    let mut position = 0;
    items.retain(|_| (position += 1, position % nth == 0).1);
}

#[test]
fn mappings_grow_with_extents_and_not_with_blocks() {
    let mappings = || fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    on_each_backend(128 * MIB, |pool, _| {
        for bytes in [128 << 10, 2 * MIB] {
            let before = mappings();
            let mut pages: Vec<_> = std::iter::from_fn(|| pool.page(bytes).ok()).collect();
            assert!(pages.len() * bytes > 120 * MIB);
            keep_every(&mut pages, 2);
            pool.reclaim(1);
            assert!(mappings() <= before + 24, "{} more", mappings() - before);
        }
    });
}

#[test]
fn resident_memory_of_small_maps_that_come_and_go_leaves_room_for_a_sort() {
    on_each_backend(16 * MIB, |pool, assert_resident| {
        let spill = spillmap_std::spill(pool, spillmap_std::spill_folder()).unwrap();
        let mut maps = Vec::new();
        while pool.used() < 15 * MIB {
            maps.push(Map::new(pool).unwrap());
            let rows = (0..300_u64).map(|key| (key.to_le_bytes(), [0; 16]));
            maps.last_mut().unwrap().append_batch(rows).unwrap();
        }
        keep_every(&mut maps, 10);
        let mut sorter = Sorter::new(pool, &spill).unwrap();
        for start in (0..500_000_u64).step_by(10_000) {
            let rows = (start..start + 10_000).map(|key| (key.to_le_bytes(), [0; 24]));
            sorter.push_batch(rows).unwrap();
            assert_resident(19 * MIB);
        }
        assert!(spill.bytes_written() > 0);
    });
}

#[test]
fn blocks_of_any_size_keep_resident_memory_to_the_limit_and_an_eighth_and_a_mebibyte() {
    for (bytes, nth) in [(1, 40), (200, 10), (600, 4), (3000, 2), (20_000, 3), (MIB + 1, 2)] {
        on_each_backend(8 * MIB, |pool, assert_resident| {
            let mut small = fill(pool, bytes);
            keep_every(&mut small, nth);
            small.shrink_to_fit();
            let _large = fill(pool, 256 << 10);
            assert_resident(10 * MIB);
            if let Err(Error::AllocatorRefused { .. }) = pool.page(256 << 10) {
                assert!(pool.last_refusal().unwrap().to_string().contains("resident"));
            }
        });
    }
}

#[test]
fn a_lowered_limit_and_a_reclaim_give_resident_memory_back() {
    on_each_backend(64 * MIB, |pool, assert_resident| {
        let spill = spillmap_std::spill(pool, spillmap_std::spill_folder()).unwrap();
        let mut counts =
            Aggregator::builder(pool, &spill, Count).max_record_bytes(64).build().unwrap();
        counts.push_batch((0..500_000_u64).map(|key| (key.to_le_bytes(), b""))).unwrap();
        assert!(pool.resident_bytes() > 12 * MIB);
        pool.set_limit(4 * MIB);
        assert_resident(5 * MIB);
        drop(counts);

        // Here nothing is over the limit, and no consumer has anything to give.
        pool.set_limit(16 * MIB);
        drop(fill(pool, 64 << 10));
        pool.set_limit(2 * MIB);
        assert_resident(2 * MIB + MIB / 4);
        pool.reclaim(1);
        assert_resident(MIB / 2);
    });
}

#[test]
fn free_resident_pages_make_way_for_a_reservation() {
    on_each_backend(16 * MIB, |pool, assert_resident| {
        drop(fill(pool, 64 << 10));
        let mut elsewhere = pool.reserve(8 * MIB).unwrap();
        assert_resident(8 * MIB + MIB / 4);
        elsewhere.resize(14 * MIB).unwrap();
        assert_resident(2 * MIB + MIB / 4);
        drop(elsewhere);
        assert!(fill(pool, 64 << 10).len() >= 255);
    });
}

#[test]
fn a_small_job_reuses_the_resident_pages_of_the_one_before() {
    let faults = || {
        let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(7).unwrap().parse::<usize>().unwrap()
    };
    on_each_backend(1 << 30, |pool, _| {
        let spill = spillmap_std::spill(pool, spillmap_std::spill_folder()).unwrap();
        let job = || {
            let mut counts = Aggregator::new(pool, &spill, Count).unwrap();
            counts.push_batch((0..10_u8).map(|key| ([key], b""))).unwrap();
            assert!(counts.finish().unwrap().next_record().unwrap().is_some());
        };
        (0..3).for_each(|_| job());
        let before = faults();
        (0..50).for_each(|_| job());
        assert!(faults() - before < 50, "{} faults", faults() - before);
    });
}
