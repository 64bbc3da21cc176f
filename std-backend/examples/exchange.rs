//! A producer routes rows by hash to four readers, each of which counts its keys on a thread of its
//! own. One starts only when the producer is done. All share 16 MiB, and the data is ten times that.
//!
//! `cargo run --release -p spillmap-std --example exchange`

use std::{
    error::Error,
    hash::{BuildHasher, RandomState},
    thread,
};

use spillmap::{
    Aggregator, Exchange, ExchangeReader, ExchangeStrategy, ExchangeWriter, combine::Count,
};

const LIMIT_BYTES: usize = 16 << 20;
const SUBPARTITIONS: usize = 4;
const ROW_BYTES: usize = 16;
const ROWS: u64 = (10 * LIMIT_BYTES / ROW_BYTES) as u64;
const KEYS: u64 = 1 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let (pool, spill) = spillmap_std::pool_and_spill(LIMIT_BYTES)?;
    let (writer, exchange) = Exchange::builder(&pool, &spill, SUBPARTITIONS)
        .strategy(ExchangeStrategy::Selective)
        .build()?;
    let counter = || Aggregator::builder(&pool, &spill, Count).max_record_bytes(64).build();
    let start = |subpartition| -> Result<_, spillmap::Error> {
        let (reader, counts) = (exchange.reader(subpartition)?, counter()?);
        Ok(thread::spawn(move || count(reader, counts)))
    };

    let mut readers = (1..SUBPARTITIONS).map(start).collect::<Result<Vec<_>, _>>()?;
    produce(writer)?;
    readers.insert(0, start(0)?);

    let (mut keys, mut rows) = (0, 0);
    for (subpartition, reader) in readers.into_iter().enumerate() {
        let (its_keys, its_rows) = reader.join().expect("a reader panicked")?;
        println!("subpartition {subpartition}: {its_keys} keys in {its_rows} rows");
        (keys, rows) = (keys + its_keys, rows + its_rows);
    }
    assert_eq!((keys, rows), (KEYS, ROWS));
    println!(
        "{rows} rows, {} bytes read from memory, {} from the store, peak {} of {LIMIT_BYTES}",
        exchange.bytes_from_memory(),
        exchange.bytes_from_store(),
        pool.peak(),
    );
    Ok(())
}

fn produce(mut writer: ExchangeWriter) -> Result<(), spillmap::Error> {
    let router = RandomState::new();
    for row in 0..ROWS {
        let key = u128::from(row % KEYS);
        writer.write(router.hash_one(key) as usize % SUBPARTITIONS, &key.to_le_bytes())?;
    }
    writer.finish()
}

/// Returns the keys and the rows of one subpartition.
fn count(
    mut reader: ExchangeReader,
    mut counts: Aggregator<Count>,
) -> Result<(u64, u64), spillmap::Error> {
    // A write is never split, so each buffer holds whole rows.
    while let Some(buffer) = spillmap_std::read(&mut reader)? {
        counts.push_batch(buffer.chunks(ROW_BYTES).map(|key| (key, b"")))?;
    }
    let mut groups = counts.finish()?;
    let (mut keys, mut rows) = (0, 0);
    while let Some((_, state)) = groups.next_record()? {
        let count = u64::from_le_bytes(state.try_into().expect("a count is 8 bytes"));
        assert_eq!(count, ROWS / KEYS);
        (keys, rows) = (keys + 1, rows + count);
    }
    Ok((keys, rows))
}
