//! Counts a file's lines in 16 MiB twice over: with the spill file in the page cache, and with a
//! store that syncs what it writes and drops it from the cache. Prints the median times and
//! their ratio.
//!
//! Usage: `cold-disk FILE SPILL_DIR [ROUNDS]`

use std::{
    env,
    error::Error,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use rustix::fs::{Advice, fadvise};
use spillmap::{Aggregator, Spill, SpillStore, StoreError, combine::Count};
use spillmap_benches::{median, verdict};
use spillmap_std::FileStore;

const LIMIT_BYTES: usize = 16 << 20;
const DEFAULT_ROUNDS: usize = 3;
/// The least speed on a cold disk, against the page cache.
const TARGET: f64 = 0.65;

/// Never has more in the page cache than the pool has in memory.
struct ColdStore {
    file: File,
    cached_bytes: AtomicUsize,
}

impl ColdStore {
    fn note(&self, bytes: usize) -> io::Result<()> {
        if self.cached_bytes.fetch_add(bytes, Ordering::Relaxed) >= LIMIT_BYTES {
            self.cached_bytes.store(0, Ordering::Relaxed);
            self.file.sync_data()?;
            fadvise(&self.file, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }
}

fn store_error(error: io::Error) -> StoreError {
    StoreError::new(error.raw_os_error().unwrap_or_default())
}

impl SpillStore for ColdStore {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        // A read is short only at the end of the file, and blocks have checksums.
        self.file.read_at(buffer, offset).and_then(|len| self.note(len)).map_err(store_error)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        let written = self.file.write_all_at(bytes, offset);
        written.and_then(|()| self.note(bytes.len())).map_err(store_error)
    }

    fn prefetch(&self, offset: u64, len: u64) {
        if let len @ Some(_) = std::num::NonZero::new(len) {
            let _ = fadvise(&self.file, offset, len, Advice::WillNeed);
        }
    }
}

/// Returns the seconds taken, and the rows and the groups.
fn count(text: &[u8], store: impl SpillStore) -> Result<(f64, [u64; 2]), Box<dyn Error>> {
    let start = Instant::now();
    let pool = spillmap_std::pool(LIMIT_BYTES)?;
    let mut counts = Aggregator::new(&pool, &Spill::new(&pool, store)?, Count)?;
    let mut next = 0;
    counts.push_batch(
        memchr::memchr_iter(b'\n', text)
            .map(|end| (&text[std::mem::replace(&mut next, end + 1)..end], [])),
    )?;
    let (mut cursor, mut rows, mut groups) = (counts.finish()?, 0, 0);
    while let Some((_, count)) = cursor.next_record()? {
        (rows, groups) = (rows + u64::from_le_bytes(count.try_into()?), groups + 1);
    }
    drop(cursor);
    Ok((start.elapsed().as_secs_f64(), [rows, groups]))
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let (input, folder, rounds) = match &arguments[..] {
        [input, folder] => (input, folder, DEFAULT_ROUNDS),
        [input, folder, rounds] => (input, folder, rounds.parse()?),
        _ => return Err("usage: cold-disk FILE SPILL_DIR [ROUNDS]".into()),
    };
    let text = fs::read(input)?;
    let lines = memchr::memchr_iter(b'\n', &text).count() as u64;
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds.max(1) {
        let (warm, expected) = count(&text, FileStore::new(folder)?)?;
        let file = tempfile::tempfile_in(folder)?;
        // Partitions are interleaved, so reading ahead would fetch the others' blocks.
        fadvise(&file, 0, None, Advice::Random)?;
        let (cold, answer) = count(&text, ColdStore { file, cached_bytes: AtomicUsize::new(0) })?;
        if answer != expected || answer[0] != lines {
            return Err(format!("{lines} lines gave {answer:?} and {expected:?}").into());
        }
        times[0].push(warm);
        times[1].push(cold);
    }
    let [warm, cold] = times.map(median);
    println!("### disk\n\n| Page cache s | Cold disk s | Speed |\n| --- | --- | --- |");
    println!("| {warm:.2} | {cold:.2} | {} |\n", verdict(warm / cold, Some(TARGET)));
    Ok(())
}
