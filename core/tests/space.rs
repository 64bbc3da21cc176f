//! How operators share a store's space.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use spillmap::{
    Aggregator, Error, Exclusive, ExclusiveStore, Join, JoinKind, Pool, Sorter, Spill,
    SpillBuilder, SpillStore, StoreError, StoreLayout, combine::First,
};
use spillmap_test_support::{FailingStore, Rig};

const MIB: usize = 1 << 20;

fn row(number: u64) -> ([u8; 8], [u8; 56]) {
    (number.to_be_bytes(), [number as u8; 56])
}

/// A sorter with all of its rows in the store.
fn spilled_sorter(pool: &Pool, spill: &Spill, rows: u64) -> Result<Sorter, Error> {
    let mut sorter = Sorter::builder(pool, spill).max_record_bytes(128).build()?;
    sorter.push_batch((0..rows).map(row))?;
    pool.reclaim(usize::MAX);
    Ok(sorter)
}

fn assert_sorts(sorter: Sorter, rows: u64) {
    let mut sorted = sorter.finish().unwrap();
    for (key, value) in (0..rows).map(row) {
        assert_eq!(sorted.next_record(), Ok(Some((&key[..], &value[..]))));
    }
    assert_eq!(sorted.next_record(), Ok(None));
}

/// A store that knows the most that it has held.
struct Gauge(FailingStore, AtomicUsize);

impl SpillStore for Gauge {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.0.write_at(offset, bytes)?;
        self.1.fetch_max(self.0.held_bytes(), Ordering::Relaxed);
        Ok(())
    }

    fn discard(&self, offset: u64, len: u64) {
        self.0.discard(offset, len);
    }

    fn layout(&self) -> StoreLayout {
        self.0.layout()
    }
}

/// Fills a store with each operator in turn, among the gaps that small sorters have left.
fn assert_full_means_mostly_live(options: fn() -> SpillBuilder) {
    const CAPACITY: usize = 16 * MIB;
    const LIMIT: usize = 2 * MIB;
    type Fill = fn(&Pool, &Spill) -> Result<(), Error>;
    let fills: [Fill; 3] = [
        |pool, spill| Ok(Sorter::new(pool, spill)?.push_batch((0..).map(row))?),
        |pool, spill| Ok(Aggregator::new(pool, spill, First)?.push_batch((0..).map(row))?),
        |pool, spill| Ok(Join::new(pool, spill, JoinKind::Inner)?.push_batch((0..).map(row))?),
    ];
    for (number, fill) in fills.into_iter().enumerate() {
        let (pool, others) =
            (spillmap_std::pool(LIMIT).unwrap(), spillmap_std::pool(128 * MIB).unwrap());
        let store =
            Arc::new(Gauge(FailingStore::device(512, CAPACITY as u64), AtomicUsize::new(0)));
        let spill = options().build(&others, store.clone()).unwrap();
        let small = |_| spilled_sorter(&others, &spill, 1200).unwrap();
        let small: Vec<_> = (0..150).map(small).collect();
        let kept: Vec<_> = small.into_iter().step_by(3).collect();

        store.1.store(0, Ordering::Relaxed);
        assert!(matches!(fill(&pool, &spill), Err(Error::StoreFull { .. })));
        let live = store.1.load(Ordering::Relaxed);
        assert!(live + LIMIT >= CAPACITY / 100 * 85, "operator {number}: {live} bytes");
        kept.into_iter().for_each(|sorter| assert_sorts(sorter, 1200));
        assert_eq!((spill.bytes_in_use(), store.0.held_bytes()), (0, 0));
    }
}

#[test]
fn a_fragmented_store_is_full_only_when_it_is_mostly_live() {
    assert_full_means_mostly_live(Spill::builder);
}

#[test]
#[cfg(feature = "lz4")]
fn a_store_of_compressed_blocks_is_full_only_when_it_is_mostly_live() {
    assert_full_means_mostly_live(|| Spill::builder().compression(spillmap::Compression::Lz4));
}

#[test]
fn operators_that_come_and_go_in_a_small_store_keep_their_rows() {
    let store = FailingStore::device(512, 2 * MIB as u64);
    let rig = Rig::with(Pool::builder(64 * MIB, 1), Spill::builder(), store);
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: Vec<(Sorter, u64)> = Vec::new();
    for _ in 0..300 {
        let rows = random.u64(1..=6000) >> random.u32(..4);
        while live.iter().map(|(_, rows)| rows).sum::<u64>() + rows > 24_000 {
            let (sorter, rows) = live.swap_remove(random.usize(..live.len()));
            assert_sorts(sorter, rows);
        }
        live.push((spilled_sorter(&rig.pool, &rig.spill, rows).unwrap(), rows));
        let (in_use, held) = (rig.spill.bytes_in_use(), rig.store.held_bytes() as u64);
        assert!(in_use <= 2 * MIB as u64 && in_use.abs_diff(held) <= held / 8, "{in_use}, {held}");
    }
}

#[test]
fn an_operator_starts_though_the_pool_of_its_spill_is_full() {
    let (rig, other) = (Rig::new(MIB), Rig::new(4 * MIB));
    let _full = rig.pool.reserve(MIB - rig.pool.used()).unwrap();
    assert_sorts(spilled_sorter(&other.pool, &rig.spill, 20_000).unwrap(), 20_000);
    assert!(rig.spill.bytes_written() > 0);
}

/// A driver that sorts its reads by whether they were announced.
struct Announced {
    store: FailingStore,
    ranges: Vec<Range<u64>>,
    reads: Arc<[AtomicUsize; 2]>,
}

impl ExclusiveStore for Announced {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        let is_announced = self.ranges.iter().any(|range| range.contains(&offset));
        self.reads[usize::from(is_announced)].fetch_add(1, Ordering::Relaxed);
        self.store.read_at(offset, buffer)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.store.write_at(offset, bytes)
    }

    fn prefetch(&mut self, offset: u64, len: u64) {
        self.store.prefetch(offset, len);
        self.ranges.push(offset..offset + len);
    }

    fn layout(&self) -> StoreLayout {
        self.store.layout()
    }
}

#[test]
fn a_driver_behind_wrappers_is_told_of_most_reads_beforehand() {
    let (pool, reads) = (spillmap_std::pool(16 * MIB).unwrap(), Arc::default());
    let store = FailingStore::device(512, u64::MAX);
    let driver = Announced { store, ranges: Vec::new(), reads: Arc::clone(&reads) };
    let boxed: Box<dyn SpillStore> = Box::new(Exclusive::new(&pool, driver));
    let spill = Spill::new(&pool, boxed).unwrap();
    assert_sorts(spilled_sorter(&pool, &spill, 400_000).unwrap(), 400_000);
    let [unannounced, announced] = reads.each_ref().map(|count| count.load(Ordering::Relaxed));
    assert!(announced > 4 * unannounced, "{announced} and {unannounced}");
}
