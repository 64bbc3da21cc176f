//! Maps at full size. They need many GiB and a minute or two:
//! `cargo test --release -p spillmap --test large -- --ignored --nocapture`.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::{fs, sync::Mutex};

use spillmap::{Drain, Error, Map, Pool};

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
