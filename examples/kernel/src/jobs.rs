//! Each operator on ten times as much data as there is memory, with its answer checked.

use core::task::{Context, Poll, Waker};

use spillmap::{Drain, Error, Exchange, ExchangeReader, Map, Pool, Spill};
use spillmap_example_jobs::{Job, block_on};

use crate::machine::MEMORY_BYTES;

/// A job returns the number of keys that it put in.
pub type Run = fn(&Pool, &Spill) -> Result<u64, Error>;

pub const JOBS: [(&str, Run); 5] = [
    ("map", map),
    ("count", |pool, spill| common(Job::Count, pool, spill)),
    ("sort", |pool, spill| common(Job::Sort, pool, spill)),
    ("join", |pool, spill| common(Job::Join, pool, spill)),
    ("exchange", exchange),
];

const ROWS: u64 = 360_000;
const KEY_BYTES: usize = 24;
const ROW_BYTES: usize = KEY_BYTES + size_of::<u64>();
const _: () = assert!(ROWS as usize * ROW_BYTES >= 10 * MEMORY_BYTES);

fn key(number: u64) -> [u8; KEY_BYTES] {
    spillmap_example_jobs::key(number)
}

fn common(job: Job, pool: &Pool, spill: &Spill) -> Result<u64, Error> {
    block_on(job.run::<KEY_BYTES>(pool, spill, ROWS), || {}).map(|()| ROWS)
}

/// Fills the pool with a map, updates it while it is full, sends it to the disk as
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
