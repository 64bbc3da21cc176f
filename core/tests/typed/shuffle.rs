//! The typed shuffle.

use std::{collections::BTreeMap, pin::pin, task::Poll, thread};

use fastrand::Rng;
use spillmap::{
    Error,
    serializer::{Compact, SerializerManager},
};
use spillmap_std::block_on;
use spillmap_test_support::{Rig, Wakes};

use crate::KIB;

fn manager(rig: &Rig) -> SerializerManager<Compact> {
    SerializerManager::builder(Compact).max_value_bytes(100 * KIB).build(&rig.pool).unwrap()
}

/// A producer's keys and texts, some of which are longer than a buffer.
fn rows(producer: usize) -> impl Iterator<Item = (u32, String)> {
    let mut random = Rng::with_seed(producer as u64);
    (0..5000).map(move |row| {
        let most = [20, 20, 3000, 30_000][random.u8(..).leading_zeros() as usize / 2 % 4];
        (random.u32(..100), format!("{producer}{row:04}{}", "x".repeat(random.usize(..most))))
    })
}

#[test]
fn each_value_comes_once_in_its_producers_order_to_its_keys_consumer() {
    for readers_wait in [false, true] {
        let rig = Rig::new(512 * KIB);
        let mut shuffle =
            manager(&rig).shuffle::<(u32, &str)>(&rig.pool, &rig.spill, 3, 5).unwrap();
        let mut found = BTreeMap::<_, Vec<_>>::new();
        thread::scope(|scope| {
            for producer in 0..3 {
                let mut writer = shuffle.writer(producer).unwrap();
                let thread = scope.spawn(move || {
                    rows(producer)
                        .for_each(|(key, text)| writer.write_by_key(key, &(key, &text)).unwrap());
                    writer.finish().unwrap();
                });
                if readers_wait {
                    thread.join().unwrap();
                }
            }
            let consumers = [0, 1, 2, 3, 4].map(|consumer| {
                let mut reader = shuffle.reader(consumer).unwrap();
                scope.spawn(move || {
                    let mut rows = BTreeMap::<_, Vec<_>>::new();
                    while let Some((key, text)) = block_on(reader.next_value()).unwrap() {
                        rows.entry((key, text.as_bytes()[0] - b'0'))
                            .or_default()
                            .push(text.to_owned());
                    }
                    rows
                })
            });
            let mut owners = BTreeMap::new();
            for (consumer, rows) in
                consumers.map(|thread| thread.join().unwrap()).into_iter().enumerate()
            {
                assert!(rows.len() > 15);
                assert!(
                    rows.keys().all(|(key, _)| *owners.entry(*key).or_insert(consumer) == consumer)
                );
                found.extend(rows);
            }
        });
        let mut expected = BTreeMap::<_, Vec<_>>::new();
        for producer in 0..3 {
            rows(producer).for_each(|(key, text)| {
                expected.entry((key, producer as u8)).or_default().push(text)
            });
        }
        assert!(found == expected && (!readers_wait || rig.spill.bytes_written() > 0));
    }
}

#[test]
fn a_reader_is_woken_by_any_producer_and_fails_if_one_is_lost() {
    let (rig, wakes) = (Rig::new(512 * KIB), Wakes::default());
    let mut shuffle = manager(&rig).shuffle::<()>(&rig.pool, &rig.spill, 3, 1).unwrap();
    let mut reader = shuffle.reader(0).unwrap();
    assert!(shuffle.reader(0).is_err() && shuffle.reader(1).is_err());
    let mut poll = || wakes.poll(|context| pin!(reader.next_value()).poll(context));
    for producer in [2, 0] {
        assert_eq!(poll(), Poll::Pending);
        let (mut writer, before) = (shuffle.writer(producer).unwrap(), wakes.count());
        assert!(shuffle.writer(producer).is_err() && writer.write(1, &()).is_err());
        writer.write(0, &()).and_then(|()| writer.flush()).unwrap();
        assert!(wakes.count() > before);
        assert_eq!(poll(), Poll::Ready(Ok(Some(()))));
        writer.finish().unwrap();
    }
    drop(shuffle);
    assert_eq!([poll(), poll()], [Poll::Ready(Err(Error::Abandoned)); 2]);
}

#[test]
fn a_long_value_that_is_refused_loses_nothing() {
    let rig = Rig::new(1024 * KIB);
    let mut shuffle = manager(&rig).shuffle::<Vec<u32>>(&rig.pool, &rig.spill, 1, 1).unwrap();
    let (mut writer, mut reader) = (shuffle.writer(0).unwrap(), shuffle.reader(0).unwrap());
    let take_all = || {
        rig.pool.reclaim(usize::MAX);
        rig.pool.reserve(rig.pool.limit() - rig.pool.used()).unwrap()
    };
    assert!(matches!(writer.write(0, &vec![1; 30_000]), Err(Error::RecordTooLarge { .. })));
    let (long, rival) = (Vec::from_iter(0..20_000), take_all());
    assert!(matches!(writer.write(0, &long), Err(Error::OverBudget { .. })));
    drop(rival);
    writer.write(0, &long).and_then(|()| writer.finish()).unwrap();
    let rival = take_all();
    assert!(matches!(block_on(reader.next_value()), Err(Error::OverBudget { .. })));
    drop(rival);
    assert_eq!(block_on(reader.next_value()), Ok(Some(long)));
    assert_eq!(block_on(reader.next_value()), Ok(None));
}

#[test]
fn late_readers_need_no_more_memory() {
    let rig = Rig::new(1024 * KIB);
    let manager = manager(&rig);
    let mut shuffle = manager.shuffle::<(u32, &str, f64)>(&rig.pool, &rig.spill, 4, 4).unwrap();
    for producer in 0..4 {
        let mut writer = shuffle.writer(producer).unwrap();
        (0..40_000).for_each(|row| writer.write(row as usize % 4, &(row, "fig", 0.5)).unwrap());
        writer.finish().unwrap();
    }
    rig.pool.reclaim(usize::MAX);
    let _rival = rig.pool.reserve(rig.pool.limit() - rig.pool.used()).unwrap();
    let readers = [0, 1, 2, 3].map(|consumer| shuffle.reader(consumer).unwrap());
    for (consumer, mut reader) in (0..).zip(readers) {
        let mut count = 0;
        while let Some((row, fruit, price)) = block_on(reader.next_value()).unwrap() {
            assert_eq!((row % 4, fruit, price), (consumer, "fig", 0.5));
            count += 1;
        }
        assert_eq!(count, 40_000);
    }
}

#[cfg(feature = "encrypt")]
#[test]
fn a_keyed_shuffle_takes_no_plain_spill() {
    let rig = Rig::new(512 * KIB);
    let builder = SerializerManager::builder(Compact).key(spillmap_std::random_key().unwrap());
    let shuffle = builder.build(&rig.pool).unwrap().shuffle::<u8>(&rig.pool, &rig.spill, 1, 1);
    assert!(matches!(shuffle, Err(Error::BadOption { .. })));
}
