//! The fixed-width layout gives the general one's answers, at every width of key.

use spillmap::{Aggregator, Join, JoinKind, Sorter, combine::SumU64};
use spillmap_test_support::{Pair, Rig};

/// Enough rows to spill, among them keys of all zeros and all ones, and keys that differ in one byte.
fn rows<const KEY: usize>(count: u64) -> impl Iterator<Item = ([u8; KEY], [u8; 8])> {
    let mut random = fastrand::Rng::with_seed(KEY as u64);
    (0..count).map(move |row| {
        let mut key = [if random.bool() { 0 } else { 0xff }; KEY];
        if row % 500 > 1 {
            (0..2).for_each(|_| key[random.usize(..KEY)] = random.u8(..));
        }
        (key, row.to_le_bytes())
    })
}

/// Feeds an operator's builder the rows, and collects what `$read` gives, for both layouts.
macro_rules! both {
    ($builder:expr, $count:expr, |$operator:ident| $cursor:expr, |$open:ident| $read:expr) => {
        [
            both!(@ $builder, $count, |$operator| $cursor, |$open| $read),
            both!(@ $builder.fixed_width::<KEY, 8>(), $count, |$operator| $cursor, |$open| $read),
        ]
    };
    (@ $builder:expr, $count:expr, |$operator:ident| $cursor:expr, |$open:ident| $read:expr) => {{
        let mut $operator = $builder.build().unwrap();
        $operator.push_batch(rows::<KEY>($count)).unwrap();
        let mut $open = $cursor.unwrap();
        std::iter::from_fn(|| $read).collect::<Vec<Pair>>()
    }};
}

fn check<const KEY: usize>() {
    let rig = Rig::new(128 << 10);
    let Rig { pool, spill, .. } = &rig;
    let owned = |(key, value): (&[u8], &[u8])| (key.to_vec(), value.to_vec());

    let [general, fixed] =
        both!(Sorter::builder(pool, spill), 20_000, |sorter| sorter.finish(), |sorted| sorted
            .next_record()
            .unwrap()
            .map(owned));
    assert!(general.len() == 20_000 && general == fixed, "sorting keys of {KEY}");

    let sums =
        both!(Aggregator::builder(pool, spill, SumU64), 20_000, |sums| sums.finish(), |groups| {
            groups.next_record().unwrap().map(owned)
        });
    let pairs = both!(
        Join::builder(pool, spill, JoinKind::Inner),
        8000,
        |join| join.probe(rows::<KEY>(1000)),
        |joined| {
            let row = joined.next_row().unwrap();
            row.map(|row| {
                (row.key().to_vec(), [row.probe().unwrap(), row.build().unwrap()].concat())
            })
        }
    );
    for [mut general, mut fixed] in [sums, pairs] {
        general.sort_unstable();
        fixed.sort_unstable();
        assert!(!general.is_empty() && general == fixed, "keys of {KEY}");
    }
    assert!(spill.bytes_written() > 0);
}

#[test]
fn both_layouts_give_the_same_answers_at_every_width() {
    macro_rules! check_each {
        ($($width:literal)*) => { $(check::<$width>();)* };
    }
    check_each!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}
