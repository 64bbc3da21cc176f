//! Each operator on ten times as much data as there is memory, with its answer checked.

use core::task::{Context, Poll, Waker};

use spillmap::combine::SumU64;
use spillmap::{
    Aggregator, Drain, Error, Exchange, ExchangeReader, Join, JoinKind, Map, Pool, Row, Sorter,
    Spill,
};

use crate::machine::MEMORY_BYTES;

/// A job returns the number of rows that it put in.
pub type Job = fn(&Pool, &Spill) -> Result<u64, Error>;

pub const JOBS: [(&str, Job); 5] = [
    ("map", map),
    ("aggregate", aggregate),
    ("sort", sort),
    ("join", join),
    ("exchange", exchange),
];

const ROWS: u64 = 360_000;
const KEY_BYTES: usize = 24;
const ROW_BYTES: usize = KEY_BYTES + size_of::<u64>();
const _: () = assert!(ROWS as usize * ROW_BYTES >= 10 * MEMORY_BYTES);

/// Keys sort as their numbers do.
fn key(number: u64) -> [u8; KEY_BYTES] {
    let mut key = *b"/var/spool/mail/________";
    key[KEY_BYTES - 8..].copy_from_slice(&number.to_be_bytes());
    key
}

fn number_of(key: &[u8]) -> u64 {
    u64::from_be_bytes(*key.last_chunk().expect("a key ends in its number"))
}

/// Every number below `ROWS` once, out of order.
fn shuffled() -> impl Iterator<Item = u64> {
    const PRIME: u64 = 104_729;
    (0..ROWS).map(|row| row * PRIME % ROWS)
}

/// Tells whether two sets of numbers are equal, in no memory.
#[derive(Debug, Default, PartialEq)]
struct Fingerprint(u64);

impl Fingerprint {
    fn of(numbers: impl Iterator<Item = u64>) -> Self {
        let mut all = Self::default();
        numbers.for_each(|number| all.add(number));
        all
    }

    fn add(&mut self, number: u64) {
        let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = self.0.wrapping_add(mix(mix(!number)));
    }
}

/// Fills the pool with a map, updates it while it is full (hashbrown#594), sends it to the disk as
/// a shrinker would, and reads it back.
fn map(pool: &Pool, spill: &Spill) -> Result<u64, Error> {
    // Set aside for the drain's buffers.
    let room = pool.page(pool.limit() / 8)?;
    let mut map = Map::new(pool)?;
    let mut rows = 0;
    let refusal = loop {
        match map.append(&key(rows), &[0; 8]) {
            Ok(()) => rows += 1,
            Err(error) => break error,
        }
    };
    assert!(matches!(refusal, Error::OverBudget { .. } | Error::AllocatorRefused { .. }));
    for row in 0..rows {
        map.get_or_insert(&key(row), &[0; 8])?.copy_from_slice(&(row * row).to_le_bytes());
    }
    drop(room);

    let mut drain = Drain::new(map, spill)?;
    pool.reclaim(pool.limit());
    for row in 0..rows {
        assert_eq!(drain.next_record()?, Some((&key(row)[..], &(row * row).to_le_bytes()[..])));
    }
    assert_eq!(drain.next_record()?, None);
    Ok(rows)
}

fn aggregate(pool: &Pool, spill: &Spill) -> Result<u64, Error> {
    const GROUPS: u64 = ROWS / 2;
    let mut sums = Aggregator::new(pool, spill, SumU64)?;
    sums.push_batch(shuffled().map(|number| (key(number % GROUPS), number.to_le_bytes())))?;

    let (mut groups, mut seen) = (sums.finish()?, Fingerprint::default());
    while let Some((key, sum)) = groups.next_record()? {
        let group = number_of(key);
        assert_eq!(sum, (group + group + GROUPS).to_le_bytes());
        seen.add(group);
    }
    assert_eq!(seen, Fingerprint::of(0..GROUPS));
    Ok(ROWS)
}

fn sort(pool: &Pool, spill: &Spill) -> Result<u64, Error> {
    let mut sorter = Sorter::new(pool, spill)?;
    sorter.push_batch(shuffled().map(|number| (key(number), (number * 3).to_le_bytes())))?;

    let mut sorted = sorter.finish()?;
    for number in 0..ROWS {
        let expected = (&key(number)[..], &(number * 3).to_le_bytes()[..]);
        assert_eq!(sorted.next_record()?, Some(expected));
    }
    assert_eq!(sorted.next_record()?, None);
    Ok(ROWS)
}

/// An outer join in which half of the probe rows find a match.
fn join(pool: &Pool, spill: &Spill) -> Result<u64, Error> {
    let mut join = Join::new(pool, spill, JoinKind::ProbeOuter)?;
    join.push_batch(shuffled().map(|number| (key(number), (number * 3).to_le_bytes())))?;

    let mut seen = Fingerprint::default();
    let mut check = |row: Row<'_>| {
        let number = number_of(row.key());
        assert_eq!(row.probe(), Some(&(number * 5).to_le_bytes()[..]));
        assert_eq!(row.build(), (number < ROWS).then_some(&(number * 3).to_le_bytes()[..]));
        seen.add(number);
    };
    let numbers = || shuffled().map(|number| number * 2);
    let mut joined = join.probe(numbers().map(|n| (key(n), (n * 5).to_le_bytes())))?;
    while let Some(row) = joined.next_row()? {
        check(row);
    }
    assert_eq!(seen, Fingerprint::of(numbers()));
    Ok(2 * ROWS)
}

/// One reader keeps up with the writer. Then a reader of each subpartition replays it from the disk.
fn exchange(pool: &Pool, spill: &Spill) -> Result<u64, Error> {
    const SUBPARTITIONS: u64 = 4;
    /// Checks the buffers that are ready, from row `next`. Returns whether the end has come.
    fn read(reader: &mut ExchangeReader, next: &mut u64) -> Result<bool, Error> {
        while let Poll::Ready(buffer) = reader.poll_next(&mut Context::from_waker(Waker::noop())) {
            let Some(buffer) = buffer? else { return Ok(true) };
            for bytes in buffer.chunks(ROW_BYTES) {
                assert_eq!(bytes.split_at(KEY_BYTES), (&key(*next)[..], &next.to_le_bytes()[..]));
                *next += SUBPARTITIONS;
            }
        }
        Ok(false)
    }

    let (mut writer, exchange) = Exchange::new(pool, spill, SUBPARTITIONS as usize)?;
    let (mut eager, mut next) = (exchange.reader(0)?, 0);
    for row in 0..ROWS {
        writer.write_with((row % SUBPARTITIONS) as usize, ROW_BYTES, |bytes| {
            bytes[..KEY_BYTES].copy_from_slice(&key(row));
            bytes[KEY_BYTES..].copy_from_slice(&row.to_le_bytes());
        })?;
        if row % 1000 == 0 {
            assert!(!read(&mut eager, &mut next)?);
        }
    }
    writer.finish()?;
    assert!(read(&mut eager, &mut next)? && next == ROWS);
    assert!(exchange.bytes_from_memory() > 0);

    for first in 0..SUBPARTITIONS {
        let mut next = first;
        assert!(read(&mut exchange.reader(first as usize)?, &mut next)? && next == ROWS + first);
    }
    Ok(ROWS)
}
