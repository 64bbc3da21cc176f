//! What every allocator must do. [`allocator_suite!`](crate::allocator_suite!) makes the tests.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use spillmap::{Allocator, Map, Pool, Spill};

use crate::{FailingStore, aggregator_model, join_model, map_model, sorter_model};

/// No check of the suite holds more than this at once.
pub const ROOM_BYTES: usize = 8 << 20;

/// Checks `allocator`, which needs room for 8 MiB, against every rule that a pool relies on.
///
/// - Blocks are as long and as aligned as asked, up to 4 MiB. It may refuse alignments over 4 KiB.
/// - They never overlap, and are zero when that is asked for.
/// - A size of 0 is legal, and an absurd one is refused.
/// - Threads can free each other's blocks.
/// - The map and each operator give the right answers in it.
///
/// # Panics
///
/// At the first broken rule.
pub fn check_allocator(allocator: impl Allocator + Send + Sync + 'static) {
    let shared: Arc<dyn Allocator + Send + Sync> = Arc::new(allocator);
    blocks_are_aligned(&&*shared);
    empty_blocks_are_aligned_and_can_grow(&&*shared);
    blocks_never_overlap_and_start_zeroed(&&*shared);
    absurd_requests_are_refused(&&*shared);
    threads_allocate_and_free_for_each_other(&&*shared);
    another_container_can_use_it(&&*shared);
    maps_agree_with_a_model(Pool::builder(ROOM_BYTES / 4, 1).build(shared.clone()).unwrap());
    operators_agree_in(Pool::builder(256 << 10, 1).build(shared).unwrap());
}

/// Makes a test of each check, over a fresh allocator from the expression. Attributes before the
/// expression go on every test.
#[doc(hidden)]
#[macro_export]
macro_rules! allocator_suite {
    ($(#[$attribute:meta])* with $allocator:expr) => {
        $crate::allocator_suite!(@each [$(#[$attribute])*] $allocator;
            blocks_are_aligned
            empty_blocks_are_aligned_and_can_grow
            blocks_never_overlap_and_start_zeroed
            freed_memory_is_reused
            absurd_requests_are_refused
            threads_allocate_and_free_for_each_other
            another_container_can_use_it
            large_alignments_are_served
        );

        #[test]
        $(#[$attribute])*
        fn a_pool_can_own_it() {
            $crate::allocator_suite::a_pool_can_own_it($allocator);
        }

        #[test]
        $(#[$attribute])*
        fn operators_agree_with_their_models() {
            $crate::allocator_suite::operators_agree_with_their_models($allocator);
        }
    };
    (@each $attributes:tt $allocator:expr; $($check:ident)*) => {
        $($crate::allocator_suite!(@one $attributes $allocator; $check);)*
    };
    (@one [$($attribute:tt)*] $allocator:expr; $check:ident) => {
        #[test]
        $($attribute)*
        fn $check() {
            $crate::allocator_suite::$check(&$allocator);
        }
    };
}

/// Initialized bytes from an allocator, freed on drop.
pub struct Block<'a, A: Allocator> {
    allocator: &'a A,
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its bytes, and only shares the allocator.
unsafe impl<A: Allocator + Sync> Send for Block<'_, A> {}

impl<'a, A: Allocator> Block<'a, A> {
    /// Allocates zeroed bytes, checks them, and fills them with `mark`. `None` is a refusal.
    pub fn new(allocator: &'a A, bytes: usize, align: usize, mark: u8) -> Option<Self> {
        let layout = Layout::from_size_align(bytes, align).unwrap();
        let given = allocator.allocate_zeroed(layout).ok()?;
        assert!(given.len() >= bytes, "{layout:?} got {} bytes", given.len());
        assert_eq!(given.addr().get() % align, 0, "{layout:?} is misaligned");
        let mut block = Self { allocator, start: given.cast(), layout };
        assert!(block.is_all(0), "{layout:?} is not zeroed");
        block.fill(mark);
        Some(block)
    }

    /// Whether every byte is `mark`.
    pub fn is_all(&self, mark: u8) -> bool {
        self.chunks(1024).all(|chunk| *chunk == [mark; 1024][..chunk.len()])
    }

    /// Where the block lies.
    pub fn addresses(&self) -> Range<usize> {
        self.start.addr().get()..self.start.addr().get() + self.len()
    }
}

impl<A: Allocator> Deref for Block<'_, A> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block owns this many initialized bytes.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.layout.size()) }
    }
}

impl<A: Allocator> DerefMut for Block<'_, A> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the block owns this many initialized bytes.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.layout.size()) }
    }
}

impl<A: Allocator> Drop for Block<'_, A> {
    fn drop(&mut self) {
        // SAFETY: the block came from this allocator with this layout.
        unsafe { self.allocator.deallocate(self.start, self.layout) };
    }
}

/// Every alignment up to 4 MiB, with odd sizes, beside a block that spoils easy placement.
pub fn blocks_are_aligned(allocator: &impl Allocator) {
    let neighbour = Block::new(allocator, 1, 1, 7).unwrap();
    for align in (0..=22).map(|shift| 1 << shift) {
        for bytes in [1, 63, 4097, align] {
            let block = Block::new(allocator, bytes.min(1 << 20), align, 1);
            assert!(block.is_some() || align > 4096, "{bytes} bytes were refused");
        }
    }
    assert!(neighbour.is_all(7));
}

/// The provided allocators refuse no alignment up to 4 MiB.
pub fn large_alignments_are_served(allocator: &impl Allocator) {
    for (bytes, shift) in [0, 1, 1 << 20].into_iter().flat_map(|n| (13..=22).map(move |s| (n, s))) {
        Block::new(allocator, bytes, 1 << shift, 1).unwrap();
    }
}

/// Zero sizes are legal in every call.
pub fn empty_blocks_are_aligned_and_can_grow(allocator: &impl Allocator) {
    for align in [1, 64, 4096] {
        let mut block = Block::new(allocator, 0, align, 0).unwrap();
        let (empty, full) = (block.layout, Layout::from_size_align(100, align).unwrap());
        // SAFETY: the block has the old layout, and is replaced by the result.
        let grown = unsafe { allocator.grow_zeroed(block.start, empty, full) };
        (block.start, block.layout) = (grown.unwrap().cast(), full);
        assert!(block.is_all(0));
        // SAFETY: as above.
        let shrunk = unsafe { allocator.shrink(block.start, full, empty) };
        (block.start, block.layout) = (shrunk.unwrap().cast(), empty);
        assert_eq!(block.addresses().start % align, 0);
    }
}

/// Random sizes, freed in random order.
pub fn blocks_never_overlap_and_start_zeroed(allocator: &impl Allocator) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: Vec<(Block<_>, u8)> = Vec::new();
    for _ in 0..5000 {
        let (largest, mark) = (1 << random.u32(..=18), random.u8(1..));
        let block = Block::new(allocator, random.usize(1..=largest), 1 << random.u32(..=12), mark);
        let block = block.unwrap();
        let new = block.addresses();
        for old in live.iter().map(|(old, _)| old.addresses()) {
            assert!(new.end <= old.start || old.end <= new.start, "{new:x?} overlaps {old:x?}");
        }
        live.push((block, mark));
        while live.len() > random.usize(..4000).min(100) {
            let (block, mark) = live.swap_remove(random.usize(..live.len()));
            assert!(block.is_all(mark), "a live block was changed");
        }
    }
}

/// Replacing pages one at a time keeps to the same few addresses.
pub fn freed_memory_is_reused(allocator: &impl Allocator) {
    let page = || Block::new(allocator, 16 << 10, 64, 1).unwrap();
    let mut live: Vec<_> = (0..16).map(|_| page()).collect();
    let mut visited = BTreeSet::new();
    for round in 0..2000 {
        live.swap_remove(round * 7 % 16);
        live.push(page());
        visited.insert(live[15].addresses().start / (16 << 10));
    }
    assert!(visited.len() <= 200, "16 live pages wandered over {}", visited.len());
}

/// More than any machine has is an error, after which the allocator still works.
pub fn absurd_requests_are_refused(allocator: &impl Allocator) {
    let most = isize::MAX as usize;
    for (bytes, align) in [(most, 1), (most - 63, 64), (most / 2 + 1, most / 2 + 1)] {
        // A 32-bit process may well be given a quarter of its address space.
        if usize::BITS == 64 || bytes > most / 2 + 1 {
            let result = allocator.allocate(Layout::from_size_align(bytes, align).unwrap());
            assert!(std::hint::black_box(result).is_err(), "{bytes} bytes were granted");
        }
    }
    assert!(Block::new(allocator, 4096, 64, 1).is_some());
}

/// Eight threads trade blocks through one list, so most are freed by another thread.
pub fn threads_allocate_and_free_for_each_other(allocator: &(impl Allocator + Sync)) {
    let shared = &std::sync::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for thread in 1..=8 {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(thread.into());
                for _ in 0..1000 {
                    let block = Block::new(allocator, random.usize(1..20_000), 64, thread).unwrap();
                    let mut list = shared.lock().unwrap();
                    list.push((block, thread));
                    if list.len() > 64 {
                        let (block, mark) = list.swap_remove(random.usize(..64));
                        drop(list);
                        assert!(block.is_all(mark), "a live block was changed");
                    }
                }
            });
        }
    });
}

/// A vector keeps its contents as it grows and shrinks.
pub fn another_container_can_use_it(allocator: &impl Allocator) {
    let mut numbers = allocator_api2::vec::Vec::new_in(allocator);
    (0..200_000_u64).for_each(|number| numbers.push(number));
    assert!(numbers.iter().copied().eq(0..200_000));
    numbers.truncate(1000);
    numbers.shrink_to_fit();
    assert!(numbers.iter().copied().eq(0..1000));
}

/// Maps that fill a pool, one after another, agree with a model.
pub fn a_pool_can_own_it(allocator: impl Allocator + Send + Sync + 'static) {
    maps_agree_with_a_model(Pool::builder(ROOM_BYTES / 4, 1).build(allocator).unwrap());
}

fn maps_agree_with_a_model(pool: Pool) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3 {
        let mut map = Map::new(&pool).unwrap();
        let mut model = BTreeMap::<_, Vec<_>>::new();
        loop {
            let key = random.u32(..50_000).to_le_bytes();
            let value = vec![random.u8(..); random.usize(..100)];
            if map.append(&key, &value).is_err() {
                break;
            }
            model.entry(key).or_default().push(value);
        }
        assert!(pool.used() > pool.limit() / 2);
        assert_eq!(map.key_count(), model.len());
        assert!(model.iter().all(|(key, values)| map.get_all(key).eq(values)));
    }
}

/// The map and the operators spill and agree with their models, in turn in one pool.
pub fn operators_agree_with_their_models(allocator: impl Allocator + Send + Sync + 'static) {
    operators_agree_in(Pool::builder(256 << 10, 1).build(allocator).unwrap());
}

fn operators_agree_in(pool: Pool) {
    const ROWS: usize = 6000;
    let spill = Spill::new(&pool, FailingStore::device(512, 1 << 30)).unwrap();
    let (baseline, max_record_bytes) = (pool.used(), 3000);
    let assert_agrees = |name: &str, check: &dyn Fn(u64, usize) -> Result<(), spillmap::Error>| {
        let written = spill.bytes_written();
        for seed in 0..4 {
            assert_eq!(check(seed, seed as usize), Ok(()), "{name}, seed {seed}");
            assert_eq!(pool.used(), baseline);
        }
        assert!(spill.bytes_written() > written, "the {name} never spilled");
    };
    assert_agrees("map", &|seed, _| {
        use map_model::{Op, Options, run};
        let random = &mut fastrand::Rng::with_seed(seed);
        run(&pool, &spill, Options::random(random), (0..1000).map(|_| Op::random(random)));
        Ok(())
    });
    assert_agrees("aggregator", &|seed, number| {
        use aggregator_model::{FOLDS, Options, check, random_ops};
        let (fold, sorted) = (FOLDS[number * 3], seed as u8);
        let options = Options { fold, max_record_bytes, hashes: None, sorted };
        check(&pool, &spill, options, &random_ops(seed, ROWS, options))
    });
    assert_agrees("sorter", &|seed, number| {
        use sorter_model::{ORDERS, Options, Widths, check, random_ops};
        let (order, widths) = (ORDERS[number % ORDERS.len()], Widths::Variable);
        let options = Options { order, max_record_bytes, widths };
        check(&pool, &spill, options, &random_ops(seed, ROWS, options))
    });
    assert_agrees("join", &|seed, number| {
        use join_model::{KINDS, Options, check, random_ops};
        let options = Options { kind: KINDS[number], max_record_bytes, hashes: None, filter: None };
        check(&pool, &spill, options, &random_ops(seed, ROWS, max_record_bytes))
    });
}

/// Fills an allocator that has about `capacity_bytes`. Nearly all of it is usable, a refusal harms
/// nothing, one freed page makes room for one, and all of them make room for one large block.
pub fn fills_up_and_recovers(allocator: &impl Allocator, capacity_bytes: usize) {
    const PAGE_BYTES: usize = 16 << 10;
    let page = || Block::new(allocator, PAGE_BYTES, 64, 9);
    let most = capacity_bytes / PAGE_BYTES;
    let mut pages: Vec<_> = std::iter::from_fn(page).take(most + 1).collect();
    let count = pages.len();
    assert!((most - most / 16..=most).contains(&count), "{count} pages fit, of {most}");

    pages.swap_remove(count / 2);
    pages.push(page().expect("a freed page is usable"));
    assert!(page().is_none());
    assert!(pages.iter().all(|page| page.is_all(9)));

    fastrand::Rng::with_seed(1).shuffle(&mut pages);
    drop(pages);
    assert!(Block::new(allocator, count * PAGE_BYTES, 64, 1).is_some(), "pages did not coalesce");
}

/// The process's resident bytes, with explicit huge pages, which its resident set leaves out.
pub fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let amounts = status
        .lines()
        .filter_map(|line| line.strip_prefix("VmRSS:").or(line.strip_prefix("HugetlbPages:")));
    amounts.map(|text| text.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10).sum()
}

/// What [`churn_like_a_full_pool`] saw.
#[derive(Debug)]
pub struct Churn {
    /// The most that the process's resident bytes came to, above where they began.
    pub peak_resident_bytes: usize,
    /// How many requests within the limit were refused.
    pub refusals: usize,
}

/// Keeps up to `limit_bytes` in pages, indexes and small blocks, and frees at random to make room,
/// as it does after a refusal. The process must be doing nothing else.
pub fn churn_like_a_full_pool(allocator: &impl Allocator, limit_bytes: usize) -> Churn {
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: Vec<Block<_>> = Vec::new();
    let (before, mut used) = (resident_bytes(), 0);
    let mut churn = Churn { peak_resident_bytes: 0, refusals: 0 };
    for _ in 0..3000 {
        let bytes = match random.u32(..100) {
            0 => (1 << 20) << random.u32(..4),
            1..10 => random.usize(1..200),
            10..20 => random.usize(1000..70_000),
            _ => (128 << 10) << random.u32(..2),
        };
        loop {
            if used + bytes <= limit_bytes {
                if let Some(block) = Block::new(allocator, bytes, 64, 1) {
                    used += bytes;
                    break live.push(block);
                }
                churn.refusals += 1;
                assert!(!live.is_empty(), "{bytes} bytes were refused with nothing in use");
            }
            let block = live.swap_remove(random.usize(..live.len()));
            assert!(block.is_all(1), "a live block was changed");
            used -= block.len();
        }
        let resident = resident_bytes().saturating_sub(before);
        churn.peak_resident_bytes = churn.peak_resident_bytes.max(resident);
    }
    churn
}
