//! The typed map, against a `BTreeMap`.

use std::{collections::BTreeMap, fmt::Debug};

use fastrand::Rng;
use spillmap::{
    Error,
    typed::{Key, SpillMap},
};
use spillmap_test_support::Rig;

use crate::{KIB, awkward_text};

fn check<K>(key: fn(&mut Rng) -> K)
where
    K: for<'a> Key<Borrowed<'a> = K> + Clone + Debug + Ord,
{
    let (rig, mut random) = (Rig::new(256 * KIB), Rng::with_seed(5));
    let mut map = SpillMap::<K, Option<u64>>::new(&rig.pool, &rig.spill).unwrap();
    let mut model = BTreeMap::new();
    for _round in 0..10 {
        let mut entry = || (key(&mut random), random.u64(..9).checked_sub(1));
        let (entries, mut answers) = (Vec::from_iter((0..3000).map(|_| entry())), Vec::new());
        map.insert_if_absent_batch(&entries, |at, is_new| answers.push((at, is_new))).unwrap();
        let insert =
            |(key, value): (K, _)| !model.contains_key(&key) && model.insert(key, value).is_none();
        assert!(answers.into_iter().eq(entries.into_iter().map(insert).enumerate()));

        for (call, (key, value)) in (0..500).map(|call| (call, entry())) {
            assert_eq!(map.get(key.clone()), Ok(model.get(&key).copied()));
            assert_eq!(map.contains_key(key.clone()), Ok(model.contains_key(&key)));
            match call % 3 {
                0 => map.remove(key.clone()).map(|()| _ = model.remove(&key)),
                1 => map.insert(key.clone(), value).map(|()| _ = model.insert(key, value)),
                _ => map
                    .insert_if_absent(key.clone(), value)
                    .map(|_| _ = model.entry(key).or_insert(value)),
            }
            .unwrap();
        }

        let (keys, mut values) = (Vec::from_iter((0..1000).map(|_| entry().0)), Vec::new());
        map.get_batch(&keys, |at, value| values.push((at, value))).unwrap();
        assert!(values.into_iter().eq(keys.iter().map(|key| model.get(key).copied()).enumerate()));
    }
    let mut entries = Vec::from_iter(map.finish().unwrap().map(Result::unwrap));
    entries.sort();
    assert!(entries.into_iter().eq(model) && rig.spill.bytes_written() > 0);
}

#[test]
fn maps_agree_with_a_model() {
    check(|random| random.i16(..));
    check(|random| (random.u8(..), awkward_text(random)));
}

#[test]
fn a_batch_stops_at_an_entry_that_is_too_long() {
    let rig = Rig::new(256 * KIB);
    let mut set = SpillMap::<&str, ()>::new(&rig.pool, &rig.spill).unwrap();
    let entries = [("pear", ()), ("fig", ()), (&*"x".repeat(5000), ()), ("plum", ())];
    let refusal = set.insert_if_absent_batch(&entries, |_, is_new| assert!(is_new)).unwrap_err();
    assert!(refusal.applied == 2 && matches!(refusal.error, Error::RecordTooLarge { .. }));
    assert_eq!([set.contains_key("fig"), set.contains_key("plum")], [Ok(true), Ok(false)]);
}
