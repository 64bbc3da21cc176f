//! The draining iterator against a plain list.

use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use spillmap::{
    Drain, Error, Exclusive, ExclusiveStore, Map, Pool, Spill, SpillStore, StoreError, StoreLayout,
};
use spillmap_test_support::{FailingStore, Faults, Plan, Rig, STORE_ERROR_CODE};

/// With its key and lengths, a record of 64 bytes.
fn value(key: u32) -> [u8; 52] {
    [key as u8; 52]
}

/// A map of the numbers below `keys`, sixteen to a page.
fn numbers(pool: &Pool, keys: u32) -> Map {
    let mut map = Map::builder(pool).page_size(1024).build().unwrap();
    map.append_batch((0..keys).map(|key| (key.to_be_bytes(), value(key)))).unwrap();
    map
}

/// Checks a drain of `numbers` to its end or its first error, with `between` before each record.
fn read(drain: &mut Drain, keys: u32, mut between: impl FnMut(u32)) -> Result<(), Error> {
    for key in 0..keys {
        between(key);
        assert_eq!(drain.next_record()?, Some((&key.to_be_bytes()[..], &value(key)[..])));
    }
    assert_eq!(drain.next_record()?, None);
    Ok(())
}

#[test]
fn every_record_comes_once_and_in_order_whatever_is_reclaimed() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = FailingStore::device(1 << random.u32(..10), 8 << 20);
        let rig = Rig::with(Pool::builder(1 << 20, seed).page_size(1024), Spill::builder(), store);
        let mut map = Map::new(&rig.pool).unwrap();
        let mut model = Vec::new();
        for _ in 0..2000 {
            let len = if random.u8(..100) == 0 { random.usize(..9000) } else { random.usize(..40) };
            let record = (random.u16(..700).to_string().into_bytes(), vec![random.u8(..); len]);
            map.append(&record.0, &record.1).unwrap();
            model.push(record);
        }

        let mut drain = Drain::new(map, &rig.spill).unwrap();
        assert!(rig.pool.reclaim(5000) >= 5000, "seed {seed}");
        for (key, value) in &model {
            if random.u8(..50) == 0 {
                rig.pool.reclaim(random.usize(..20_000));
            }
            assert_eq!(drain.next_record(), Ok(Some((&key[..], &value[..]))), "seed {seed}");
        }
        assert_eq!(drain.next_record(), Ok(None));
        assert_eq!(rig.store.held_bytes(), 0);
    }
}

/// SPARK-26265: a draining iterator and a thread that asked it to spill deadlocked.
#[test]
fn a_drain_finishes_while_another_thread_keeps_asking_for_the_whole_pool() {
    let rig = Rig::new(128 << 10);
    for _ in 0..20 {
        let mut drain = Drain::new(numbers(&rig.pool, 800), &rig.spill).unwrap();
        let (written, done) = (rig.spill.bytes_written(), AtomicBool::new(false));
        let reader = || {
            read(&mut drain, 800, |key| {
                while key == 1 && rig.spill.bytes_written() == written {
                    thread::yield_now();
                }
            })
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    let free = rig.pool.limit() - rig.pool.used();
                    drop(rig.pool.page(free + rig.pool.reclaimable()));
                }
            });
            let result = scope.spawn(reader).join();
            done.store(true, Ordering::Relaxed);
            result.unwrap().unwrap();
        });
    }
}

/// datafusion#24704: emitting a table's contents needed room for all of them twice.
#[test]
fn one_map_drains_into_another_in_little_more_than_the_room_of_one() {
    let rig = Rig::new(16 << 20);
    let source = numbers(&rig.pool, 20_000);
    rig.pool.set_limit(source.metrics().used_bytes * 6 / 5);
    let mut drain = Drain::new(source, &rig.spill).unwrap();
    let mut target = Map::builder(&rig.pool).page_size(1024).build().unwrap();
    let held = || rig.pool.usage().next().unwrap().used;

    let (start, mut records) = (held(), 0);
    while let Some((key, value)) = drain.next_record().unwrap() {
        target.append(key, value).unwrap();
        records += 1;
        assert!(held() + records * 64 <= start + 1024, "a page that was read is still held");
    }
    assert!(rig.spill.bytes_written() < 20_000);
    assert_eq!(target.key_count(), 20_000);
    assert!((0..20_000).all(|key: u32| target.get(&key.to_be_bytes()) == Some(&value(key)[..])));
}

#[test]
fn a_drain_spills_only_what_is_asked_for_and_a_plain_map_nothing() {
    let rig = Rig::new(1 << 20);
    let map = numbers(&rig.pool, 4000);
    assert_eq!(rig.pool.reclaim(usize::MAX), 0);
    let mut drain = Drain::new(map, &rig.spill).unwrap();
    assert_eq!(rig.pool.reclaim(10_000), 10 * 1024);
    assert!(rig.spill.bytes_written() < 11 * 1024);
    read(&mut drain, 4000, |_| {}).unwrap();
}

/// SPARK-9611: spilling when empty, twice running or after the last read went wrong.
#[test]
fn a_drain_can_be_asked_to_spill_at_every_step() {
    let rig = Rig::new(1 << 20);
    for keys in [0, 1, 8, 9, 100] {
        let mut drain = Drain::new(numbers(&rig.pool, keys), &rig.spill).unwrap();
        rig.pool.reclaim(usize::MAX);
        read(&mut drain, keys, |_| assert_eq!(rig.pool.reclaim(usize::MAX), 0)).unwrap();
        assert_eq!((rig.pool.reclaim(usize::MAX), drain.next_record()), (0, Ok(None)));
    }
}

#[test]
fn a_map_that_has_filled_its_pool_drains_and_spills() {
    for limit in (40 << 10..48 << 10).step_by(200) {
        let rig = Rig::new(limit);
        let mut map = numbers(&rig.pool, 0);
        let records = (0..u32::MAX).map(|key| (key.to_be_bytes(), value(key)));
        let keys = map.append_batch(records).unwrap_err().applied as u32;
        let mut drain = Drain::new(map, &rig.spill).unwrap();
        read(&mut drain, keys, |_| _ = rig.pool.reclaim(100)).unwrap();
        assert!(rig.spill.bytes_written() > 0);
    }
}

#[test]
fn a_drain_that_is_short_of_memory_does_not_wait_for_itself() {
    for spare in (0..4000).step_by(100) {
        let pool = Pool::builder(64 << 10, 1);
        let rig = Rig::without_waits(pool, Spill::builder(), FailingStore::default());
        let mut map = Map::builder(&rig.pool).page_size(1024).build().unwrap();
        // Under one key the index stays small, so freeing it leaves no room for spill buffers.
        map.append_batch((0..100).map(|number| (b"key", value(number)))).unwrap();
        rig.pool.set_limit(rig.pool.used() + spare);
        let mut drain = Drain::new(map, &rig.spill).unwrap();
        for number in 0..100 {
            assert_eq!(drain.next_record(), Ok(Some((&b"key"[..], &value(number)[..]))));
        }
    }
}

#[test]
fn any_allocation_read_or_write_can_fail_without_a_short_answer() {
    let kinds: [fn(&Rig) -> &Faults; _] = [
        |rig| rig.allocator.faults(),
        |rig| rig.store.reads(),
        |rig| rig.store.writes(),
        |rig| rig.store.lies(),
    ];
    for ((kind, faults), plan) in kinds
        .iter()
        .enumerate()
        .flat_map(|kind| [(kind, Plan::Once as fn(_) -> _), (kind, Plan::From)])
    {
        for call in 0.. {
            let rig = Rig::new(256 << 10);
            let map = numbers(&rig.pool, 800);
            faults(&rig).set(plan(call));
            let mut drain = match Drain::new(map, &rig.spill) {
                Ok(drain) => drain,
                Err(refused) => {
                    assert!(matches!(refused.error, Error::AllocatorRefused { .. }));
                    assert_eq!(refused.value.get(&799_u32.to_be_bytes()), Some(&value(799)[..]));
                    continue;
                }
            };
            let result = read(&mut drain, 800, |key| {
                _ = rig.pool.reclaim(usize::from(key % 50 == 0) * 6000)
            });
            match (kind, result) {
                (_, Ok(())) => {}
                (1 | 2, Err(Error::StoreFailed { code: STORE_ERROR_CODE, .. }))
                | (3, Err(Error::BlockCorrupt { .. } | Error::UnsupportedVersion { .. })) => {
                    assert_eq!(drain.next_record().err(), result.err());
                }
                _ => panic!("{result:?} at call {call} of kind {kind}"),
            }
            if faults(&rig).failed() == 0 {
                assert!(result.is_ok() && call > 4);
                break;
            }
        }
    }
}

#[test]
fn a_store_that_fills_up_is_an_error_at_every_later_call() {
    let rig =
        Rig::with(Pool::builder(1 << 20, 1), Spill::builder(), FailingStore::device(512, 16 << 10));
    let mut drain = Drain::new(numbers(&rig.pool, 800), &rig.spill).unwrap();
    rig.pool.reclaim(usize::MAX);
    assert_eq!(rig.pool.reclaimable(), 0);
    for _ in 0..2 {
        assert!(matches!(drain.next_record(), Err(Error::StoreFull { capacity: 16_384, .. })));
    }
}

#[test]
fn a_forgotten_drain_can_still_be_spilled() {
    // Leaked on purpose, and kept reachable for leak checkers.
    static POOL: std::sync::OnceLock<Pool> = std::sync::OnceLock::new();
    let pool = POOL.get_or_init(|| spillmap_std::pool(128 << 10).unwrap());
    let spill = Spill::new(pool, FailingStore::default()).unwrap();
    mem::forget(Drain::new(numbers(pool, 800), &spill).unwrap());
    assert_eq!(pool.page(100 << 10).unwrap().len(), 100 << 10);
}

/// A driver that takes `&mut self`, over a store that checks each call against the layout.
struct Driver(FailingStore, StoreLayout);

impl ExclusiveStore for Driver {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        // Two writes that overlapped would see each other's count.
        let calls = self.0.writes().calls();
        thread::yield_now();
        assert_eq!(self.0.writes().calls(), calls);
        self.0.write_at(offset, bytes)
    }

    fn discard(&mut self, offset: u64, len: u64) {
        self.0.discard(offset, len);
    }

    fn layout(&self) -> StoreLayout {
        self.1
    }
}

#[test]
fn threads_take_turns_on_an_exclusive_block_device() {
    for sector in [512, 4096, 64 << 10] {
        let rig = Rig::new(1 << 20);
        // The last sector is partial, and must be left alone.
        let store = FailingStore::device(sector, (4 << 20) + 100);
        let driver = Exclusive::new(&rig.pool, Driver(store.clone(), store.layout()));
        let spill = Spill::new(&rig.pool, driver).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let rig = Rig::new(1 << 20);
                    let mut drain = Drain::new(numbers(&rig.pool, 2000), &spill).unwrap();
                    read(&mut drain, 2000, |key| {
                        _ = rig.pool.reclaim(usize::from(key % 99 == 0) * 20_000)
                    })
                    .unwrap();
                });
            }
        });
        assert!(spill.bytes_written() > 200_000);
        assert_eq!(store.held_bytes(), 0);
    }
}

#[test]
fn a_layout_that_no_device_has_is_refused() {
    let rig = Rig::new(1 << 20);
    for bytes in [0, 520, 128 << 10] {
        let any = StoreLayout::new();
        for (layout, name) in [
            (any.sector_size(bytes), "sector_size"),
            (any.buffer_alignment(bytes), "buffer_alignment"),
        ] {
            let driver = Exclusive::new(&rig.pool, Driver(FailingStore::default(), layout));
            let error = Spill::new(&rig.pool, driver).unwrap_err();
            assert!(matches!(error, Error::BadOption { option, .. } if option == name));
        }
    }
}
