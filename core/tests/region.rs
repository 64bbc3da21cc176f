//! The allocator suite over a fixed region, and the edges that only a region has.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};

use spillmap::{Error, HostLock, Map, Pool, Region};
use spillmap_test_support::allocator_suite;
use spillmap_test_support::allocator_suite::{Block, ROOM_BYTES, fills_up_and_recovers};

fn memory(bytes: usize) -> &'static mut [MaybeUninit<u8>] {
    // Still reachable at exit, so that a leak checker has nothing to report.
    static KEPT: std::sync::Mutex<Vec<usize>> = std::sync::Mutex::new(Vec::new());
    let memory = vec![MaybeUninit::new(0xaa); bytes].leak();
    KEPT.lock().unwrap().push(memory.as_ptr().addr());
    memory
}

allocator_suite!(with Region::new(memory(ROOM_BYTES)));

#[test]
fn a_full_region_refuses_and_becomes_whole_again() {
    let region = Region::new(memory(1 << 20));
    let free_bytes = region.free_bytes();
    fills_up_and_recovers(&region, 1 << 20);
    assert!(Block::new(&region, free_bytes, 1, 1).is_some());
}

#[test]
fn a_map_that_fills_the_region_is_refused_new_keys_and_still_updates() {
    let pool = Pool::builder(1 << 30, 1).page_size(4096).build(Region::new(memory(256 << 10)));
    let mut map = Map::new(&pool.unwrap()).unwrap();
    let refusal = (0_u32..).find_map(|key| map.append(&key.to_le_bytes(), &[1]).err());
    assert!(matches!(refusal, Some(Error::AllocatorRefused { .. })), "{refusal:?}");
    assert!(map.key_count() > 2000);
    for key in 0..map.key_count() as u32 {
        map.get_or_insert(&key.to_le_bytes(), &[0]).unwrap()[0] += 1;
    }
    assert!(map.iter().all(|(_, value)| value == [2]));
}

#[test]
fn any_length_and_alignment_of_memory_will_do() {
    for (skipped, bytes) in (0..16).flat_map(|skipped| (0..70).map(move |bytes| (skipped, bytes))) {
        let memory = &mut memory(skipped + bytes)[skipped..];
        let start = memory.as_ptr().addr();
        let region = Region::new(memory);
        assert!(region.free_bytes() + 30 >= bytes);
        let blocks: Vec<_> = std::iter::from_fn(|| Block::new(&region, 1, 1, 1)).collect();
        assert!(blocks.iter().all(|b| (start..start + bytes).contains(&b.addresses().start)));
        assert_eq!(region.free_bytes(), 0);
    }
}

#[test]
fn each_call_takes_the_hosts_lock_once() {
    static SECTIONS: AtomicUsize = AtomicUsize::new(0);
    struct Counting;
    impl HostLock for Counting {
        fn with_lock(&self, section: &mut dyn FnMut()) {
            SECTIONS.fetch_add(1, Ordering::Relaxed);
            section();
        }
    }

    let region = Region::with_lock(memory(4096), Counting);
    drop(Block::new(&region, 100, 8, 1).unwrap());
    assert_eq!(SECTIONS.load(Ordering::Relaxed), 2);
}

#[test]
fn a_request_is_refused_only_if_no_gap_holds_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let memory = memory(100_000);
    let (start, region) = (memory.as_ptr().addr().next_multiple_of(16), Region::new(memory));
    let end = start + region.free_bytes();
    let mut live: Vec<Block<_>> = Vec::new();
    for _ in 0..20_000 {
        let (largest, align) = (1 << random.u32(4..13), 1 << random.u32(..8));
        let bytes = random.usize(1..=largest);
        if let Some(block) = Block::new(&region, bytes, align, 1) {
            live.push(block);
            continue;
        }
        live.sort_by_key(|block| block.addresses().start);
        let ends = live.iter().map(|block| block.addresses().end.next_multiple_of(16));
        let starts = live.iter().map(|block| block.addresses().start).chain([end]);
        let gaps: Vec<_> =
            [start].into_iter().chain(ends).zip(starts).map(|(a, b)| b - a).collect();
        assert_eq!(gaps.iter().sum::<usize>(), region.free_bytes());
        assert!(gaps.iter().all(|&gap| gap < bytes + align.max(16) - 16), "{bytes} by {align}");
        for _ in 0..random.usize(1..20).min(live.len()) {
            assert!(live.swap_remove(random.usize(..live.len())).is_all(1));
        }
    }
}

#[test]
fn small_blocks_that_outlive_pages_do_not_cut_the_region_up() {
    let region = Region::new(memory(1 << 20));
    let pair = |_| (Block::new(&region, 16 << 10, 64, 1), Block::new(&region, 200, 8, 1));
    let (pages, _handles): (Vec<_>, Vec<_>) = (0..60).map(pair).unzip();
    assert!(pages.iter().all(Option::is_some));
    drop(pages);
    assert!(Block::new(&region, 1_000_000, 64, 1).is_some());
}
