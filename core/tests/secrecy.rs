//! Rows that are meant to be encrypted do not reach a disk in plain text.

#![cfg(feature = "encrypt")]

use spillmap::{
    Aggregator, Drain, Error, Exchange, Join, JoinKind, Map, Pool, SerializerManager, Sorter,
    Spill, combine::Count, serializer::Compact,
};
use spillmap_test_support::FailingStore;

fn pool() -> Pool {
    spillmap_std::pool(4 << 20).unwrap()
}

fn key() -> spillmap::EncryptionKey {
    spillmap_std::random_key().unwrap()
}

fn keyed_manager(pool: &Pool) -> Result<SerializerManager<Compact>, Error> {
    SerializerManager::builder(Compact).key(key()).build(pool)
}

fn unkeyed_spill(pool: &Pool) -> Result<Spill, Error> {
    Spill::new(pool, FailingStore::default())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>) {
    let error = result.err();
    assert!(matches!(error, Some(Error::BadOption { option: "key", .. })), "{error:?}");
}

fn start_each_operator(pool: &Pool, spill: &Spill) -> [Result<(), Error>; 5] {
    [
        Aggregator::new(pool, spill, Count).map(drop),
        Sorter::new(pool, spill).map(drop),
        Join::new(pool, spill, JoinKind::Inner).map(drop),
        Drain::new(Map::new(pool).unwrap(), spill).map(drop).map_err(Error::from),
        Exchange::builder(pool, spill, 1).build().map(drop),
    ]
}

#[test]
fn a_keyed_manager_and_an_unkeyed_spill_refuse_each_other_while_either_lives() {
    let pool = pool();
    let manager = keyed_manager(&pool).unwrap().clone();
    assert_refused(unkeyed_spill(&pool));
    let unkeyed_manager = SerializerManager::builder(Compact).build(&pool).unwrap();
    assert_refused(unkeyed_manager.spill(&pool, FailingStore::default()));
    drop(manager);

    let spill = unkeyed_spill(&pool).unwrap();
    assert_refused(keyed_manager(&pool));
    drop(spill);
    assert!(keyed_manager(&pool).is_ok());
}

#[test]
fn an_unkeyed_spill_of_another_pool_is_refused_in_either_order() {
    let (pool, spill) = (pool(), unkeyed_spill(&pool()).unwrap());
    let sorter = Sorter::new(&pool, &spill).unwrap();
    assert_refused(keyed_manager(&pool));
    drop(sorter);

    let _manager = keyed_manager(&pool).unwrap();
    start_each_operator(&pool, &spill).into_iter().for_each(assert_refused);
}

#[test]
fn a_spill_that_has_a_key_or_asks_to_be_plain_serves_beside_a_keyed_manager() {
    let pool = pool();
    let plain = || Spill::builder().plain().build(&pool, FailingStore::default());
    let earlier = plain();
    let manager = keyed_manager(&pool).unwrap();
    let own_key = Spill::builder().key(key()).build(&pool, FailingStore::default());
    for spill in [earlier, plain(), own_key, manager.spill(&pool, FailingStore::default())] {
        assert_eq!(start_each_operator(&pool, &spill.unwrap()), [Ok(()); 5]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_pool_in_a_mapped_file_holds_neither_a_key_nor_rows_that_are_to_be_encrypted() {
    use spillmap::serializer::BlockId;

    let file = spillmap_mmap::MappedFile::new(spillmap_std::spill_folder()).unwrap();
    let by_value = spillmap_std::pool_builder(4 << 20).unwrap().build(file.clone());
    let lent: &(dyn spillmap::Allocator + Send + Sync) = Box::leak(Box::new(file));
    let manager = keyed_manager(&pool()).unwrap();
    let keyed_spill = manager.spill(&pool(), FailingStore::default()).unwrap();
    for mapped in [by_value.unwrap(), Pool::builder(4 << 20, 1).build(lent).unwrap()] {
        assert_refused(keyed_manager(&mapped));
        assert_refused(Spill::builder().key(key()).build(&mapped, FailingStore::default()));
        assert_refused(manager.spill(&mapped, FailingStore::default()));
        assert_refused(manager.serialize_to_buffer(&mapped, BlockId::shuffle(1), [1u8]));
        start_each_operator(&mapped, &keyed_spill).into_iter().for_each(assert_refused);
        assert_eq!(start_each_operator(&mapped, &unkeyed_spill(&mapped).unwrap()), [Ok(()); 5]);
    }
}
