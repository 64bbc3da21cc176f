//! The encoded order of each type is its own, and every key and value comes back.

use std::{
    cmp::{Ordering, Reverse},
    fmt::Debug,
};

use fastrand::Rng;
use spillmap::typed::{Key, Sorter};
use spillmap_test_support::Rig;

use crate::{KIB, awkward_text};

/// A key, the same as a value, and its row.
type Record<K> = (K, K, usize);

/// Sorts random keys. An empty string follows each, so that all types share one layout's code.
fn sorted<K>(mut make: impl FnMut(&mut Rng) -> K) -> (Vec<(K, usize)>, Vec<Record<K>>)
where
    K: for<'a> Key<Borrowed<'a> = K> + Clone,
{
    let (rig, mut random) = (Rig::new(64 * KIB), Rng::with_seed(1));
    let keys = Vec::from_iter((0..3000).map(|row| (make(&mut random), row)));
    let mut sorter = Sorter::<(K, String), (K, usize)>::new(&rig.pool, &rig.spill).unwrap();
    sorter
        .push_batch(keys.iter().map(|row| ((row.0.clone(), String::new()), row.clone())))
        .unwrap();
    let records = sorter.finish().unwrap().map(Result::unwrap);
    (keys, records.map(|((key, _), (value, row))| (key, value, row)).collect())
}

fn check<K>(make: impl FnMut(&mut Rng) -> K)
where
    K: for<'a> Key<Borrowed<'a> = K> + Clone + Debug + Ord,
{
    let (mut expected, found) = sorted(make);
    expected.sort();
    assert_eq!(found.len(), expected.len());
    for (found, (key, row)) in found.into_iter().zip(expected) {
        assert_eq!(found, (key.clone(), key, row));
    }
}

/// Bits that are often near zero, or near the ends of any integer's range.
fn bits(random: &mut Rng) -> u128 {
    let bits = random.u128(..) >> random.u32(..128);
    let near_a_power = (1u128 << random.u32(..128)).wrapping_sub(random.u128(..2));
    [bits, !bits, near_a_power][random.usize(..3)]
}

#[test]
fn integers() {
    macro_rules! check {
        ($($type:ty),*) => { $(check(|random| bits(random) as $type);)* };
    }
    check!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
    check(|random| Reverse(bits(random) as i32));
}

#[test]
fn other_scalars_and_strings() {
    check(Rng::bool);
    check(|random| random.char(..));
    check(|random| [0; 3].map(|_| random.u8(..3)));
    check(awkward_text);
    check(|random| Reverse(awkward_text(random)));
    check(|random| Vec::from_iter((0..random.usize(..4)).map(|_| random.u8(..6).wrapping_sub(3))));
}

#[test]
fn compounds() {
    check(|random| (awkward_text(random), Reverse(awkward_text(random)), random.i8(-2..2)));
    check(|random| random.bool().then(|| random.bool().then(|| random.i16(-2..2))));
    check(|random| {
        Reverse((random.bool().then(|| Reverse(awkward_text(random))), (), random.bool()))
    });
}

#[test]
fn floats_have_one_zero_and_one_nan_as_keys_and_keep_their_bits_as_values() {
    macro_rules! check {
        ($type:ident, $bits:ident) => {
            let special = [0.0, -0.0, $type::NAN, -$type::NAN, $type::INFINITY, -$type::INFINITY];
            let (mut expected, found) = sorted(|random| match random.bool() {
                true => special[random.usize(..special.len())],
                false => $type::from_bits(bits(random) as $bits),
            });
            let order =
                |a: &$type, b: &$type| a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
            expected.sort_by(|a, b| order(&a.0, &b.0));
            assert_eq!(found.len(), expected.len());
            for ((key, value, row), expected) in found.into_iter().zip(expected) {
                assert_eq!((value.to_bits(), row), (expected.0.to_bits(), expected.1));
                assert_eq!(order(&key, &expected.0), Ordering::Equal);
            }
        };
    }
    check!(f32, u32);
    check!(f64, u64);
}
