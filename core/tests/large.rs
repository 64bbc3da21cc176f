//! Maps at full size. They need many GiB and a minute or two:
//! `cargo test --release -p spillmap --test large -- --ignored --nocapture`.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::{
    fs,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use spillmap::{Drain, Error, Map, Pool, Spill, SpillMap, SpillStore, StoreError};
use spillmap_std::FileStore;

const GIB: usize = 1 << 30;

/// Runs `test` with a pool of `gib`, or says that the machine has too little memory. One runs at a
/// time.
fn with_pool(gib: usize, test: impl FnOnce(&Pool)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let kib = meminfo.split_whitespace().skip_while(|&word| word != "MemAvailable:").nth(1);
    let mut available = kib.unwrap().parse::<usize>().unwrap() << 10;
    // A container may have less than its machine.
    if let Ok(Ok(max)) =
        fs::read_to_string("/sys/fs/cgroup/memory.max").map(|max| max.trim().parse())
    {
        available = available.min(max);
    }
    if available < (gib + 1) * GIB {
        return eprintln!(
            "SKIPPED: it needs {} GiB, and {} are available",
            gib + 1,
            available / GIB
        );
    }
    let pool = spillmap_std::pool(gib * GIB).unwrap();
    test(&pool);
    eprintln!("peak: {} MiB", pool.peak() >> 20);
}

/// datafusion#24704: offsets of 32 bits overflowed in a large table.
#[test]
#[ignore = "needs 7 GiB of memory"]
fn a_map_of_over_4_gib_answers_and_drains_into_another() {
    const KEYS: u64 = 4_500_000;
    let value = |key: u64| [key as u8; 1000];
    let check = |map: &Map| {
        assert!(map.metrics().used_bytes > 4 * GIB + map.metrics().capacity * 8);
        let keys = (0..KEYS + 1000).map(u64::to_le_bytes);
        map.get_batch(keys, |key, found| {
            assert_eq!(found, (key < KEYS as usize).then_some(&value(key as u64)[..]));
        });
        assert!(map.get_all(&[0; 8]).eq([&value(0)[..], b"beyond", b"4 GiB"]));
    };
    with_pool(6, |pool| {
        let mut map = Map::new(pool).unwrap();
        map.append_batch((0..KEYS).map(|key| (key.to_le_bytes(), value(key)))).unwrap();
        map.append_batch([([0; 8], &b"beyond"[..]), ([0; 8], b"4 GiB")]).unwrap();
        check(&map);

        pool.set_limit(map.metrics().used_bytes / 5 * 6);
        let spill = spillmap_std::spill(pool, spillmap_std::spill_folder()).unwrap();
        let mut drain = Drain::new(map, &spill).unwrap();
        let mut copy = Map::new(pool).unwrap();
        while let Some((key, value)) = drain.next_record().unwrap() {
            copy.append(key, value).unwrap();
        }
        check(&copy);
        assert_eq!(spill.bytes_written(), 0);
    });
}

#[test]
#[ignore = "needs 18 GiB of memory"]
fn a_map_holds_2_to_the_29_keys_and_is_then_full() {
    const KEYS: u32 = 1 << 29;
    with_pool(17, |pool| {
        let mut map = Map::new(pool).unwrap();
        let records = (0..KEYS + 1).map(|key| (key.to_le_bytes(), (!key).to_le_bytes()));
        let stop = map.append_batch(records).unwrap_err();
        assert_eq!((stop.applied, stop.error), (KEYS as usize, Error::MapFull));
        assert_eq!((map.key_count(), map.metrics().capacity), (1 << 29, 1 << 30));

        for key in (0..KEYS + 100_000).step_by(997) {
            let expected = (!key).to_le_bytes();
            assert_eq!(map.get(&key.to_le_bytes()), (key < KEYS).then_some(&expected[..]));
        }
        map.get_or_insert(&[0; 4], b"").unwrap().fill(7);
        map.append(&[0; 4], b"more").unwrap();
        assert!(map.get_all(&[0; 4]).eq([&[7; 4], b"more"]));
    });
}

static READS: AtomicU64 = AtomicU64::new(0);
static BYTES_MOVED: AtomicU64 = AtomicU64::new(0);

/// Counts in the two statics above.
struct CountingStore(FileStore);

impl SpillStore for CountingStore {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        READS.fetch_add(1, Relaxed);
        BYTES_MOVED.fetch_add(buffer.len() as u64, Relaxed);
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        BYTES_MOVED.fetch_add(bytes.len() as u64, Relaxed);
        self.0.write_at(offset, bytes)
    }

    fn discard(&self, offset: u64, len: u64) {
        self.0.discard(offset, len);
    }
}

#[test]
#[ignore = "needs 3 GiB of disk"]
fn a_hit_among_100m_keys_in_16_mib_takes_at_most_three_reads() {
    const LIMIT: usize = 16 << 20;
    const STAGE_KEYS: u64 = 10_000_000;
    const HITS: u64 = 200_000;
    let pool = spillmap_std::pool(LIMIT).unwrap();
    let store = CountingStore(FileStore::new(spillmap_std::spill_folder()).unwrap());
    let spill = Spill::new(&pool, store).unwrap();
    let mut set = SpillMap::builder(&pool, &spill).fixed_width::<8, 0>().build().unwrap();
    let mut most_moved = 0;
    // The number of runs rises and falls as the map grows, so the reads are counted at ten sizes.
    for keys in (1..=10).map(|stage| stage * STAGE_KEYS) {
        for key in keys - STAGE_KEYS..keys {
            let before = BYTES_MOVED.load(Relaxed);
            set.insert(&key.to_le_bytes(), b"").unwrap();
            most_moved = most_moved.max(BYTES_MOVED.load(Relaxed) - before);
        }
        let before = READS.load(Relaxed);
        for key in (0..HITS).map(|hit| hit * 2_654_435_761 % keys) {
            assert_eq!(set.contains_key(&key.to_le_bytes()), Ok(true));
        }
        let reads = (READS.load(Relaxed) - before) as f64 / HITS as f64;
        eprintln!("{keys} keys: {reads:.2} reads a hit, {} MiB stored", spill.bytes_in_use() >> 20);
        assert!(reads <= 3.0);
        assert_eq!(set.contains_key(&keys.to_le_bytes()), Ok(false));
    }
    let (peak, written) = (pool.peak(), spill.bytes_written() >> 20);
    eprintln!("peak: {peak} bytes, {written} MiB written, at most {most_moved} bytes in a call");
    assert!(peak <= LIMIT && most_moved <= 2 * LIMIT as u64);
}
