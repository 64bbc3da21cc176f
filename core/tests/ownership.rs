//! A store has one spill at a time, and a spill accepts only its own blocks.

use std::sync::{Arc, Barrier};

use spillmap::{Error, Pool, Sorter, Spill, SpillStore, StoreError, StoreId};
use spillmap_std::{FileStore, Heap};
use spillmap_test_support::FailingStore;

const ROWS: u32 = 50_000;

fn pool() -> Pool {
    Pool::builder(256 << 10, 1).build(Heap).unwrap()
}

/// Sorts rows that all have `value`, through the store.
fn sort(pool: &Pool, spill: &Spill, value: &[u8]) -> Result<(), Error> {
    let mut sorter = Sorter::new(pool, spill)?;
    sorter.push_batch((0..ROWS).map(|key| (key.to_be_bytes(), value)))?;
    let mut sorted = sorter.finish()?;
    for key in 0..ROWS {
        assert_eq!(sorted.next_record()?, Some((&key.to_be_bytes()[..], value)));
    }
    assert!(spill.bytes_written() > 0);
    Ok(())
}

fn assert_one_owner_at_a_time(first: impl SpillStore, second: impl SpillStore + Clone) {
    let (pool, other_pool) = (pool(), pool());
    let baseline = pool.used();
    let spill = Spill::new(&pool, first).unwrap();
    let sorter = Sorter::new(&pool, &spill).unwrap();
    drop(spill);
    for pool in [&pool, &other_pool] {
        assert_eq!(Spill::new(pool, second.clone()).unwrap_err(), Error::StoreInUse);
    }
    drop(sorter);
    assert_eq!(sort(&pool, &Spill::new(&pool, second).unwrap(), b"second"), Ok(()));
    assert_eq!(pool.used(), baseline);
}

#[test]
fn a_second_spill_is_refused_behind_any_kind_of_pointer() {
    let file = &*Box::leak(Box::new(FileStore::new(spillmap_std::spill_folder()).unwrap()));
    assert_one_owner_at_a_time(file, file);
    let own = &*Box::leak(Box::new(FailingStore::default()));
    assert_one_owner_at_a_time(own, own as &dyn SpillStore);
    assert_one_owner_at_a_time(Box::new(own) as Box<dyn SpillStore>, own);
    let shared = Arc::new(FailingStore::default());
    assert_one_owner_at_a_time(shared.clone(), shared);
}

#[test]
fn different_stores_are_lent_and_given_back_in_any_order() {
    let pool = pool();
    let stores = [(); 5].map(|()| Arc::new(FailingStore::default()));
    let mut spills = [const { None }; 5];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let index = random.usize(..5);
        let spill = Spill::new(&pool, stores[index].clone()).ok();
        assert_eq!(spill.is_some(), spills[index].is_none());
        spills[index] = spill;
    }
}

#[test]
fn of_threads_that_race_for_a_store_one_wins() {
    let (store, barrier) = (Arc::new(FailingStore::default()), Barrier::new(4));
    let race = || {
        barrier.wait();
        Spill::new(&pool(), store.clone())
    };
    let spills = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(race)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(spills.iter().flatten().count(), 1);
}

/// A handle of a disk that keeps discarded blocks.
#[derive(Clone)]
struct Disk {
    bytes: Arc<FailingStore>,
    loses_writes: bool,
}

impl SpillStore for Disk {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.bytes.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        if self.loses_writes { Ok(()) } else { self.bytes.write_at(offset, bytes) }
    }

    fn store_id(&self) -> Option<StoreId> {
        Some(StoreId::of(&*self.bytes))
    }
}

#[test]
fn handles_that_give_one_id_are_one_store() {
    let disk = Disk { bytes: Arc::default(), loses_writes: false };
    assert_one_owner_at_a_time(disk.clone(), disk);
}

#[test]
fn blocks_of_an_earlier_spill_are_corrupt_in_the_same_pool_and_under_the_same_seed() {
    let (first, bytes) = (pool(), Arc::new(FailingStore::default()));
    let spill = |pool, loses_writes| Spill::new(pool, Disk { bytes: bytes.clone(), loses_writes });
    assert_eq!(sort(&first, &spill(&first, false).unwrap(), b"old"), Ok(()));
    for pool in [&first, &pool()] {
        let stale = sort(pool, &spill(pool, true).unwrap(), b"new");
        assert!(matches!(stale, Err(Error::BlockCorrupt { .. })), "{stale:?}");
    }
}
