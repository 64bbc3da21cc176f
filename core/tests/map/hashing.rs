//! The default hash, the order of outputs, and hashers that misbehave.

use std::{
    cell::Cell,
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind},
};

use spillmap::{Aggregator, Drain, Map, Pool, Spill, combine::Distinct};
use spillmap_test_support::{FailingStore, Rig};

const KEYS: u64 = 60_000;

fn rig(limit: usize, seed: u64) -> Rig {
    Rig::with(Pool::builder(limit, seed), Spill::builder(), FailingStore::default())
}

/// Fills a map with `keys`, and gives it with its average probes in thousandths.
fn insert(pool: &Pool, keys: &[Vec<u8>]) -> (Map, u64) {
    let mut map = Map::builder(pool).metrics(true).build().unwrap();
    map.append_batch(keys.iter().map(|key| (key, b""))).unwrap();
    assert_eq!(map.key_count(), KEYS as usize);
    let probes = map.metrics().average_probes_per_mille();
    (map, probes)
}

/// rust#36481: copying one table to another in its own order took quadratic time.
#[test]
fn no_output_order_slows_a_map_with_the_same_seed() {
    let rig = rig(16 << 20, 5);
    let mut keys: Vec<_> = (0..KEYS).map(|key| key.to_string().into_bytes()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    let (map, shuffled) = insert(&rig.pool, &keys);

    let mut orders = vec![map.keys().map(Vec::from).collect::<Vec<_>>()];
    let mut drain = Drain::new(map, &rig.spill).unwrap();
    orders.push(std::iter::from_fn(|| Some(drain.next_record().unwrap()?.0.to_vec())).collect());
    for (limit, sorted) in
        [(16 << 20, false), (2 << 20, false), (128 << 10, false), (2 << 20, true)]
    {
        let rig = self::rig(limit, 5);
        let mut distinct = Aggregator::new(&rig.pool, &rig.spill, Distinct).unwrap();
        distinct.push_batch(keys.iter().map(|key| (key, b""))).unwrap();
        let mut groups = if sorted { distinct.finish_sorted() } else { distinct.finish() }.unwrap();
        orders
            .push(std::iter::from_fn(|| Some(groups.next_record().unwrap()?.0.to_vec())).collect());
    }
    for (number, order) in orders.iter().enumerate() {
        assert!(insert(&rig.pool, order).1 <= 2 * shuffled, "order {number}");
    }
}

#[test]
fn counters_at_any_place_in_a_key_spread_evenly() {
    for (seed, (len, at)) in [
        (2, 0),
        (3, 1),
        (4, 0),
        (7, 3),
        (8, 6),
        (12, 5),
        (16, 0),
        (17, 8),
        (24, 22),
        (32, 15),
        (60, 30),
    ]
    .into_iter()
    .enumerate()
    {
        let rig = rig(16 << 20, seed as u64);
        let key = |number| {
            let mut key = vec![0; len];
            key[at..at + 2].copy_from_slice(&(number as u16).to_be_bytes());
            key
        };
        let (_map, probes) = insert(&rig.pool, &Vec::from_iter((0..KEYS).map(key)));
        assert!(probes < 1100, "{probes} at byte {at} of {len}");
    }
}

#[test]
fn the_default_hash_depends_on_the_seed_the_length_and_every_bit() {
    let mut hashes = HashSet::new();
    for seed in [0, 1, u64::MAX] {
        let rig = rig(1 << 20, seed);
        let map = Map::new(&rig.pool).unwrap();
        for len in 0..100 {
            assert!(hashes.insert(map.hash(&vec![0; len])), "{len} zeros");
            for bit in 0..len * 8 {
                let mut key = vec![0; len];
                key[bit / 8] = 1 << (bit % 8);
                assert!(hashes.insert(map.hash(&key)), "bit {bit} of {len} bytes");
            }
        }
    }
}

#[test]
fn keys_that_collide_are_told_apart_by_every_byte() {
    let rig = Rig::new(1 << 20);
    for len in 1..70 {
        let mut map = Map::builder(&rig.pool).hasher(|_: &[u8]| 0).build().unwrap();
        map.append(&vec![0; len], b"").unwrap();
        for at in 0..len {
            let mut key = vec![0; len];
            key[at] = 1;
            assert_eq!(map.get(&key), None, "byte {at} of {len}");
        }
    }
}

#[test]
fn a_hasher_that_lies_loses_no_record() {
    let rig = Rig::new(1 << 20);
    let calls = Cell::new(0_u64);
    let lying = |_: &[u8]| calls.replace(calls.get() + 1) % 101;
    let mut map = Map::builder(&rig.pool).hasher(lying).build().unwrap();
    let records = (0..3000_u32).map(|row| ([row as u8], row.to_le_bytes()));
    map.append_batch(records.clone()).unwrap();
    assert!(
        map.iter()
            .map(|(key, value)| (key[0], value.to_vec()))
            .eq(records.map(|(key, value)| (key[0], value.to_vec())))
    );
}

#[test]
fn a_panic_in_a_batch_leaves_a_usable_map() {
    let rig = Rig::new(1 << 20);
    for panics_in_hasher in [false, true] {
        let hasher = |key: &[u8]| {
            assert!(!(panics_in_hasher && key == [200]), "in the hasher");
            u64::from(key[0])
        };
        let mut map = Map::builder(&rig.pool).hasher(hasher).build().unwrap();
        let keys = (0..=255).map(|key| vec![key]);
        let batch = || map.update_batch(keys, &[1], |position, _| assert!(position < 220));
        assert!(catch_unwind(AssertUnwindSafe(batch)).is_err());

        let kept = map.key_count() as u8;
        assert!(map.keys().map(|key| key[0]).eq(0..kept));
        assert!((0..kept).all(|key| map.get(&[key]) == Some(&[1][..])));
        assert_eq!(map.get_or_insert(&[255], &[2]).unwrap(), [2]);
    }
}

#[test]
fn a_key_that_another_map_has_hashed_is_found_once() {
    fn check(first: &Map<impl spillmap::KeyHasher>, mut second: Map<impl spillmap::KeyHasher>) {
        for key in (0..500u32).map(u32::to_le_bytes) {
            second.append(&key, b"green").unwrap();
            assert_eq!(second.get_hashed(first.hashed(&key)), Some(&b"green"[..]));
            second.entry_hashed(first.hashed(&key)).or_insert(b"again").unwrap();
        }
        assert_eq!(second.key_count(), 500);
    }
    let [here, there] = [1, 2].map(|seed| rig(1 << 20, seed));
    let default = |rig: &Rig| Map::new(&rig.pool).unwrap();
    let by_byte = |at: usize| {
        Map::builder(&here.pool).hasher(move |key: &[u8]| u64::from(key[at])).build().unwrap()
    };
    check(&default(&here), default(&here));
    check(&default(&here), default(&there));
    check(&default(&here), by_byte(0));
    check(&by_byte(0), default(&here));
    check(&by_byte(1), by_byte(0));
}
