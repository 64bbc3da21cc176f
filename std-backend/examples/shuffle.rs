//! Eight producers shuffle typed rows to 32 consumers, each on a thread of its own, in 16 MiB. The
//! consumers start late, so most rows are spilled: compressed and encrypted.
//!
//! `cargo run --release -p spillmap-std --features encrypt --example shuffle`

use std::{collections::HashMap, error::Error, thread};

use spillmap::{
    Compression, ShuffleReader, ShuffleWriter,
    serializer::{Compact, SerializerManager},
};

const PRODUCERS: usize = 8;
const CONSUMERS: usize = 32;
const USERS: u64 = 5000;
const VISITS: u64 = 20;

/// A user, and the seconds of one visit.
type Row = (&'static str, u64);

fn main() -> Result<(), Box<dyn Error>> {
    let pool = spillmap_std::pool(16 << 20)?;
    let manager = SerializerManager::builder(Compact).compression(Compression::Lz4);
    let manager = manager.key(spillmap_std::random_key()?).build(&pool)?;
    let spill =
        manager.spill(&pool, spillmap_std::FileStore::new(spillmap_std::spill_folder())?)?;
    let mut shuffle = manager.shuffle::<Row>(&pool, &spill, PRODUCERS, CONSUMERS)?;

    let writers = (0..PRODUCERS)
        .map(|number| shuffle.writer(number).map(|writer| thread::spawn(|| produce(writer))));
    for producer in writers.collect::<Result<Vec<_>, _>>()? {
        producer.join().expect("a producer panicked")?;
    }
    let readers = (0..CONSUMERS)
        .map(|number| shuffle.reader(number).map(|reader| thread::spawn(|| consume(reader))));
    let mut users = 0;
    for consumer in readers.collect::<Result<Vec<_>, _>>()? {
        let totals = consumer.join().expect("a consumer panicked")?;
        // One consumer has had all of a user's rows.
        assert!(totals.values().all(|&total| total == PRODUCERS as u64 * (0..VISITS).sum::<u64>()));
        users += totals.len() as u64;
    }
    println!(
        "{users} users, {} KiB at the peak, {} KiB spilled",
        pool.peak() >> 10,
        spill.bytes_written() >> 10
    );
    assert!(users == USERS && spill.bytes_written() > 0);
    Ok(())
}

fn produce(mut writer: ShuffleWriter<Row, Compact>) -> Result<(), spillmap::Error> {
    for user in (0..USERS).map(|number| format!("user{number}@example.org")) {
        (0..VISITS).try_for_each(|seconds| writer.write_by_key(&user, &(&user, seconds)))?;
    }
    writer.finish()
}

fn consume(
    mut reader: ShuffleReader<Row, Compact>,
) -> Result<HashMap<String, u64>, spillmap::Error> {
    let mut totals = HashMap::new();
    while let Some((user, seconds)) = spillmap_std::block_on(reader.next_value())? {
        *totals.entry(user.to_owned()).or_default() += seconds;
    }
    Ok(totals)
}
