//! The sorter's `limit` beside a `BinaryHeap`, and two siblings beside one sorter.

use std::{collections::BinaryHeap, thread};

use spillmap::{Fixed, Sorted, Sorter, SorterBuilder};
use spillmap_benches::{mix, race};
use spillmap_std::pool_and_spill;

use crate::{BATCH_ROWS, LIMIT_BYTES, Result, Word};

const TOP: usize = 10;
const TOP_ROWS: u64 = 5_000_000;
const SORTED_ROWS: u64 = 20_000_000;

/// Distinct random keys, and each row's number as its value.
fn columns(rows: u64) -> (Vec<Word>, Vec<Word>) {
    (0..rows).map(|row| (mix(row).to_be_bytes(), row.to_le_bytes())).unzip()
}

pub fn top() -> Result<()> {
    let ((keys, values), (pool, spill)) = (columns(TOP_ROWS), pool_and_spill(LIMIT_BYTES)?);
    let rows = || keys.iter().zip(&values);
    let mut expected = Vec::from_iter(rows().map(|(key, value)| (*key, *value)));
    expected.sort_unstable();
    expected.truncate(TOP);

    // The heap has the easier job: it knows that the keys are integers.
    let heap = || -> Result<()> {
        let mut heap = BinaryHeap::from(vec![(u64::MAX, Word::default()); TOP]);
        let mut cutoff = u64::MAX;
        for (key, value) in rows() {
            let key = u64::from_be_bytes(*key);
            if key < cutoff {
                heap.pop();
                heap.push((key, *value));
                cutoff = heap.peek().map_or(cutoff, |last| last.0);
            }
        }
        let first = heap.into_sorted_vec().into_iter();
        assert!(first.map(|(key, value)| (key.to_be_bytes(), value)).eq(expected.iter().copied()));
        Ok(())
    };
    macro_rules! first_of {
        ($builder:expr, $push:ident($($rows:expr),*)) => {
            || {
                let mut sorter = $builder.limit(TOP as u64).build()?;
                sorter.$push($($rows),*)?;
                let mut sorted = sorter.finish()?;
                for (key, value) in &expected {
                    assert_eq!(sorted.next_record()?, Some((&key[..], &value[..])));
                }
                assert_eq!((sorted.next_record()?, spill.bytes_written()), (None, 0));
                Ok(())
            }
        };
    }
    let builder = || Sorter::builder(&pool, &spill);
    let any_length = first_of!(builder(), push_batch(rows()));
    let fixed = first_of!(builder().fixed_width::<8, 8>(), push_columns(&keys, &values));

    println!("### The first {TOP} of {TOP_ROWS} rows, with nothing spilled\n");
    println!("| Layout | `BinaryHeap` ms | Sorter ms | Times as fast |\n| --- | --- | --- | --- |");
    race("`Variable`", 31, 0.5, [&heap, &any_length])?;
    race("`Fixed<8, 8>`", 31, 0.5, [&heap, &fixed])?;
    Ok(())
}

/// Checks that all rows come, each with its own value, in ascending order.
#[derive(Default)]
struct Check {
    last_key: u64,
    rows: u64,
}

impl Check {
    #[inline]
    fn row(&mut self, key: Word, value: Word) {
        let key = u64::from_be_bytes(key);
        assert!(key > self.last_key && key == mix(u64::from_le_bytes(value)));
        (self.last_key, self.rows) = (key, self.rows + 1);
    }
}

pub fn threads() -> Result<()> {
    let (keys, values) = columns(SORTED_ROWS);
    // A macro, since a program cannot be generic over the layouts.
    macro_rules! sort {
        ($threads:expr, $builder:expr, $push:expr, $read:expr) => {{
            let (pool, spill) = pool_and_spill(LIMIT_BYTES)?;
            let mut sorters = vec![$builder(Sorter::builder(&pool, &spill)).build()?];
            for _ in 1..$threads {
                let sibling = sorters[0].sibling()?;
                sorters.push(sibling);
            }
            let batches = || keys.chunks(BATCH_ROWS).zip(values.chunks(BATCH_ROWS));
            thread::scope(|scope| {
                let spawn = |(number, mut sorter)| {
                    scope.spawn(move || -> Result<_> {
                        for (keys, values) in batches().skip(number).step_by($threads) {
                            $push(&mut sorter, keys, values)?;
                        }
                        Ok(Sorter::finish(sorter)?)
                    })
                };
                let threads = Vec::from_iter(sorters.into_iter().enumerate().map(spawn));
                let cursors = threads.into_iter().map(|thread| thread.join().unwrap());
                let mut sorted = Sorted::merge(cursors.collect::<Result<Vec<_>>>()?)?;
                for job in (1..$threads).map(|_| sorted.read_ahead()) {
                    scope.spawn(|| spillmap_std::block_on(job));
                }
                let mut check = Check::default();
                $read(&mut sorted, &mut check)?;
                assert_eq!(check.rows, SORTED_ROWS);
                Ok(())
            })
        }};
    }
    let any_length =
        |threads| -> Result<()> { sort!(threads, std::convert::identity, push_rows, read_rows) };
    let fixed = |threads| -> Result<()> {
        sort!(threads, SorterBuilder::fixed_width::<8, 8>, Sorter::push_columns, read_columns)
    };

    println!("### Sorting {SORTED_ROWS} rows in {} MiB\n", LIMIT_BYTES >> 20);
    println!("| Layout | One thread ms | Two ms | Times as fast |\n| --- | --- | --- | --- |");
    race("`Variable`", 5, 1.6, [&|| any_length(1), &|| any_length(2)])?;
    race("`Fixed<8, 8>`", 5, 1.6, [&|| fixed(1), &|| fixed(2)])?;
    Ok(())
}

fn push_rows(sorter: &mut Sorter, keys: &[Word], values: &[Word]) -> Result<()> {
    Ok(sorter.push_batch(keys.iter().zip(values))?)
}

fn read_rows(sorted: &mut Sorted, check: &mut Check) -> Result<()> {
    while let Some((key, value)) = sorted.next_record()? {
        check.row(key.try_into()?, value.try_into()?);
    }
    Ok(())
}

fn read_columns(sorted: &mut Sorted<Fixed<8, 8>>, check: &mut Check) -> Result<()> {
    while let Some((keys, values)) = sorted.next_columns()? {
        keys.iter().zip(values).for_each(|(key, value)| check.row(*key, *value));
    }
    Ok(())
}
