//! Compression and encryption, as operators get them through a `Spill`.

#![cfg(all(feature = "lz4", feature = "encrypt"))]

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use spillmap::{
    Aggregator, Compression, Drain, EncryptionKey, Error, Map, Page, Pool, SerializerManager,
    Sorter, Spill, SpillBuilder, SpillStore, StoreError,
    combine::Count,
    serializer::{BlockId, Compact},
};
use spillmap_std::Io;
use spillmap_test_support::{FailingStore, Plan, Rig};

fn options(compress: bool, encrypt: bool) -> SpillBuilder {
    let spill =
        Spill::builder().compression(if compress { Compression::Lz4 } else { Compression::None });
    if encrypt { spill.key(EncryptionKey::new([7; 32], spillmap_std::entropy)) } else { spill }
}

#[test]
fn a_drain_gives_every_record_back_under_each_codec_and_sector_size() {
    for seed in 0..68 {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = FailingStore::device(1 << (seed / 4), 64 << 20);
        let rig =
            Rig::with(Pool::builder(2 << 20, seed), options(seed & 1 == 1, seed & 2 == 2), store);
        let mut map = Map::new(&rig.pool).unwrap();
        let mut model = Vec::new();
        for number in 0..2000u32 {
            let len =
                if random.u8(..100) == 0 { random.usize(..20_000) } else { random.usize(..40) };
            let mut value = vec![b'x'; len];
            if number % 1000 < 500 {
                random.fill(&mut value);
            }
            map.append(&number.to_le_bytes(), &value).unwrap();
            model.push((number.to_le_bytes(), value));
        }

        let mut drain = Drain::new(map, &rig.spill).unwrap();
        rig.pool.reclaim(usize::MAX);
        assert!(rig.spill.bytes_written() > 0, "seed {seed}");
        for (key, value) in &model {
            assert_eq!(drain.next_record(), Ok(Some((&key[..], &value[..]))), "seed {seed}");
        }
        assert_eq!(drain.next_record(), Ok(None));
    }
}

/// An offset, and the bytes.
type Write = (u64, Vec<u8>);

/// A store that remembers every write.
#[derive(Clone, Default)]
struct Recorder {
    store: FailingStore,
    writes: Arc<Mutex<Vec<Write>>>,
}

impl SpillStore for Recorder {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.store.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.writes.lock().unwrap().push((offset, bytes.to_vec()));
        self.store.write_at(offset, bytes)
    }
}

fn line(number: u32) -> String {
    format!("GET /catalogue/secret/{number} HTTP/1.1")
}

/// Counts distinct lines, and checks the counts.
fn count_lines(pool: &Pool, spill: &Spill, lines: u32) -> Result<(), Error> {
    let mut counts = Aggregator::new(pool, spill, Count)?;
    counts.push_batch((0..2 * lines).map(|number| (line(number % lines), b"")))?;
    let (mut groups, mut seen) = (counts.finish()?, HashSet::new());
    while let Some((key, count)) = groups.next_record()? {
        assert_eq!(count, 2u64.to_le_bytes());
        assert!(seen.insert(key.to_vec()));
    }
    assert!(seen == (0..lines).map(|number| line(number).into_bytes()).collect());
    Ok(())
}

#[test]
fn repetitive_lines_spill_less_with_compression_and_no_text_with_a_key() {
    let [plain, compressed, encrypted, _] =
        [(false, false), (true, false), (false, true), (true, true)].map(|(compress, encrypt)| {
            let (rig, store) = (Rig::new(512 << 10), Recorder::default());
            let spill = options(compress, encrypt).build(&rig.pool, store.clone()).unwrap();
            count_lines(&rig.pool, &spill, 30_000).unwrap();
            let writes = store.writes.lock().unwrap();
            let mut windows = writes.iter().flat_map(|(_, bytes)| bytes.windows(6));
            assert_eq!(windows.any(|text| text == b"secret"), !encrypt);
            spill.bytes_written()
        });
    assert!(compressed * 10 < plain * 7, "{compressed} of {plain}");
    assert!(encrypted > plain);
}

#[test]
fn no_nonce_repeats_across_threads_handles_and_reused_space() {
    let (rig, store) = (Rig::new(1 << 20), Recorder::default());
    let builder =
        SerializerManager::builder(Compact).key(EncryptionKey::new([7; 32], spillmap_std::entropy));
    let manager = builder.build(&rig.pool).unwrap();
    let spill = manager.spill(&rig.pool, store.clone()).unwrap();
    let streams: Vec<Vec<u8>> = std::thread::scope(|scope| {
        let work = || {
            let (manager, own) = (manager.clone(), Rig::new(256 << 10));
            for _ in 0..3 {
                count_lines(&own.pool, &spill, 8000).unwrap();
            }
            manager.serialize(&own.pool, BlockId::shuffle(1), [1u8], Io(Vec::new())).unwrap().0
        };
        [(); 4].map(|()| scope.spawn(work)).map(|thread| thread.join().unwrap()).into()
    });

    let writes = store.writes.lock().unwrap();
    let offsets: HashSet<u64> = writes.iter().map(|(offset, _)| *offset).collect();
    assert!(offsets.len() < writes.len(), "no space was reused");
    // A block that crosses extents is written in two parts, and the first may lack the nonce.
    let blocks = writes.iter().map(|(_, bytes)| bytes).chain(&streams);
    let blocks = blocks.filter(|bytes| bytes.starts_with(b"SPMB"));
    let nonces: Vec<&[u8]> = blocks.filter_map(|bytes| bytes.get(40..64)).collect();
    assert!(nonces.len() > 1000);
    assert_eq!(nonces.iter().collect::<HashSet<_>>().len(), nonces.len());
}

#[test]
fn a_store_that_alters_a_block_is_caught_under_each_codec() {
    for (compress, encrypt) in [(false, false), (true, false), (false, true), (true, true)] {
        let rig = Rig::with(
            Pool::builder(256 << 10, 1),
            options(compress, encrypt),
            FailingStore::default(),
        );
        rig.store.lies().set(Plan::From(0));
        let counted = count_lines(&rig.pool, &rig.spill, 8000);
        assert!(matches!(counted, Err(Error::BlockCorrupt { .. })), "{counted:?}");
    }
}

#[test]
fn a_key_is_never_printed() {
    let key = || EncryptionKey::new([171; 32], spillmap_std::entropy);
    assert_eq!(format!("{:?}", key()), "EncryptionKey { .. }");
    let builders = format!(
        "{:?} {:?}",
        Spill::builder().key(key()),
        SerializerManager::builder(Compact).key(key())
    );
    assert!(!builders.contains("171"));
}

/// Takes every byte that is free, and then every byte that consumers give up.
fn take_everything(pool: &Pool, hoard: &mut Vec<Page>) {
    for bytes in [1 << 14, 1 << 8, 1] {
        hoard.extend(std::iter::from_fn(|| pool.page(bytes).ok()));
    }
    assert_eq!(pool.used(), pool.limit());
}

fn rig_with_both_codecs() -> Rig {
    Rig::with(Pool::builder(1 << 20, 1), options(true, true), FailingStore::default())
}

/// SPARK-32901: spilling needed memory of its own, which a rival had taken.
#[test]
fn an_aggregator_spills_with_both_codecs_while_a_rival_takes_every_byte() {
    let rig = rig_with_both_codecs();
    let mut counts = Aggregator::new(&rig.pool, &rig.spill, Count).unwrap();
    let mut hoard = Vec::new();
    for number in 0..40_000 {
        counts.push(line(number % 20_000).as_bytes(), b"").unwrap();
        if number >= 5000 && number % 100 == 0 {
            take_everything(&rig.pool, &mut hoard);
        }
    }
    let (mut groups, mut seen) = (counts.finish().unwrap(), HashSet::new());
    while let Some((key, count)) = groups.next_record().unwrap() {
        assert_eq!(count, 2u64.to_le_bytes());
        assert!(seen.insert(key.to_vec()));
        take_everything(&rig.pool, &mut hoard);
    }
    assert_eq!(seen.len(), 20_000);
    assert!(rig.spill.bytes_written() > 0);
}

/// SPARK-32901, as above.
#[test]
fn a_sorter_spills_with_both_codecs_while_a_rival_takes_every_byte() {
    let rig = rig_with_both_codecs();
    let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
    let mut hoard = Vec::new();
    let mut model: Vec<String> = (0..20_000).map(line).collect();
    for (index, key) in model.iter().enumerate() {
        sorter.push(key.as_bytes(), b"").unwrap();
        if index >= 5000 && index % 100 == 0 {
            take_everything(&rig.pool, &mut hoard);
        }
    }
    let mut sorted = sorter.finish().unwrap();
    model.sort();
    for key in &model {
        take_everything(&rig.pool, &mut hoard);
        assert_eq!(sorted.next_record(), Ok(Some((key.as_bytes(), &b""[..]))));
    }
    assert_eq!(sorted.next_record(), Ok(None));
    assert!(rig.spill.bytes_written() > 0);
}

/// SPARK-32901, as above.
#[test]
fn a_drain_spills_with_both_codecs_while_a_rival_takes_every_byte() {
    let rig = rig_with_both_codecs();
    let mut map = Map::new(&rig.pool).unwrap();
    map.append_batch((0..10_000).map(|number| (line(number), b""))).unwrap();
    let mut drain = Drain::new(map, &rig.spill).unwrap();
    let mut hoard = Vec::new();
    for number in 0..10_000 {
        take_everything(&rig.pool, &mut hoard);
        assert_eq!(drain.next_record(), Ok(Some((line(number).as_bytes(), &b""[..]))));
    }
    assert_eq!(drain.next_record(), Ok(None));
    assert!(rig.spill.bytes_written() > 0);
}
