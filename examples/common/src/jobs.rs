//! A count, a sort and a join, which work in short turns and check their answers.

use core::ops::Range;
use core::task::Waker;

use spillmap::combine::Count;
use spillmap::{Aggregator, Error, Join, JoinKind, Pool, Sorter, Spill, Step};

use crate::rows::{Fingerprint, key, number_of, shuffled};
use crate::turns::yield_now;

/// A job takes its input in this many turns.
const BATCHES: u64 = 64;

/// An operator at work on generated rows.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// An [`Aggregator`] counts keys that come twice each.
    Count,
    /// A [`Sorter`] puts shuffled rows in order.
    Sort,
    /// In an outer [`Join`], half of the probe rows find a match.
    Join,
}

impl Job {
    /// Every job.
    pub const ALL: [Self; 3] = [Self::Count, Self::Sort, Self::Join];

    /// Runs on `keys` distinct keys of `KEY` bytes, each with 8 bytes of value. It yields after each
    /// 64th of its input, and after as much work on its output.
    ///
    /// # Errors
    ///
    /// Those of the operator.
    pub async fn run<const KEY: usize>(
        self,
        pool: &Pool,
        spill: &Spill,
        keys: u64,
    ) -> Result<(), Error> {
        let work = Work::<KEY> { pool, spill, keys };
        match self {
            Self::Count => work.count().await,
            Self::Sort => work.sort().await,
            Self::Join => work.join().await,
        }
    }
}

struct Work<'a, const KEY: usize> {
    pool: &'a Pool,
    spill: &'a Spill,
    keys: u64,
}

impl<const KEY: usize> Work<'_, KEY> {
    async fn count(&self) -> Result<(), Error> {
        let mut counts = Aggregator::new(self.pool, self.spill, Count)?;
        for batch in batches(2 * self.keys) {
            counts.push_batch(shuffled(batch, self.keys).map(|number| (key::<KEY>(number), [])))?;
            yield_now().await;
        }

        let mut groups = counts.finish()?;
        let (mut seen, mut expected) = <(Fingerprint, Fingerprint)>::default();
        for row in 0..self.keys {
            self.step_to(row, |bytes, waker| groups.step(bytes, waker)).await?;
            let (key, count) = groups.next_record()?.expect("a group is missing");
            assert_eq!(count, 2_u64.to_le_bytes());
            seen.add(number_of::<KEY>(key));
            expected.add(row);
        }
        self.step_to(0, |bytes, waker| groups.step(bytes, waker)).await?;
        assert_eq!((groups.next_record()?, seen), (None, expected));
        Ok(())
    }

    async fn sort(&self) -> Result<(), Error> {
        let mut sorter = Sorter::new(self.pool, self.spill)?;
        for batch in batches(self.keys) {
            sorter.push_batch(shuffled(batch, self.keys).map(Self::row))?;
            yield_now().await;
        }

        let mut sorted = sorter.finish()?;
        for row in 0..self.keys {
            self.step_to(row, |bytes, waker| sorted.step(bytes, waker)).await?;
            let (key, value) = Self::row(row);
            assert_eq!(sorted.next_record()?, Some((&key[..], &value[..])));
        }
        assert_eq!(sorted.next_record()?, None);
        Ok(())
    }

    async fn join(&self) -> Result<(), Error> {
        let mut join = Join::new(self.pool, self.spill, JoinKind::ProbeOuter)?;
        for batch in batches(self.keys) {
            join.push_batch(shuffled(batch, self.keys).map(Self::row))?;
            yield_now().await;
        }

        let even_numbers = shuffled(0..self.keys, self.keys).map(|number| number * 2);
        let mut joined = join.probe(even_numbers.map(|n| (key::<KEY>(n), (!n).to_le_bytes())))?;
        let (mut seen, mut expected) = <(Fingerprint, Fingerprint)>::default();
        for row in 0..self.keys {
            self.step_to(row, |bytes, waker| joined.step(bytes, waker)).await?;
            let found = joined.next_row()?.expect("a row is missing");
            let number = number_of::<KEY>(found.key());
            assert_eq!(found.probe(), Some(&(!number).to_le_bytes()[..]));
            assert_eq!(found.build(), (number < self.keys).then_some(&Self::row(number).1[..]));
            seen.add(number);
            expected.add(row * 2);
        }
        self.step_to(0, |bytes, waker| joined.step(bytes, waker)).await?;
        assert!(joined.next_row()?.is_none() && seen == expected);
        Ok(())
    }

    fn row(number: u64) -> ([u8; KEY], [u8; 8]) {
        (key(number), (number * 3).to_le_bytes())
    }

    /// Steps a cursor until result number `row` is ready, and yields between the steps. A cursor
    /// may always be ready, so this also yields after each batch of results.
    async fn step_to(
        &self,
        row: u64,
        mut step: impl FnMut(usize, &Waker) -> Result<Step, Error>,
    ) -> Result<(), Error> {
        let batch_rows = self.keys.div_ceil(BATCHES);
        if row.is_multiple_of(batch_rows) {
            yield_now().await;
        }
        // Only an operator that has siblings waits, so no waker is needed.
        while step(batch_rows as usize * KEY, Waker::noop())? != Step::Ready {
            yield_now().await;
        }
        Ok(())
    }
}

fn batches(rows: u64) -> impl Iterator<Item = Range<u64>> {
    (0..BATCHES).map(move |batch| batch * rows / BATCHES..(batch + 1) * rows / BATCHES)
}
