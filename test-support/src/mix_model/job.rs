//! The jobs of a mix. Each is a future that yields between its calls, and checks its own answer.

use std::{
    future, mem,
    ops::Range,
    task::{Poll, Waker},
};

use spillmap::{
    Aggregator, Answer, Drain, Error, Exchange, Join, JoinKind, Map, Pool, Row, Sorter, Spill,
    Step, combine::SumU64,
};

/// The rows or results of one turn.
const TURN_ROWS: u32 = 200;
const STEP_BYTES: usize = 8 << 10;
const VALUE_BYTES: usize = 32;
/// A row's key and value, and its framing in a block.
const ROW_BYTES: u64 = 8 + VALUE_BYTES as u64 + 8;

/// What a job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Group,
    SortedGroup,
    Sort,
    Join,
    Drain,
    Exchange,
}

/// One operator's work.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The operator.
    pub kind: Kind,
    /// The distinct keys of an aggregation or a join's build side, or else the rows.
    pub keys: u32,
    /// How often an aggregation or a probe side has each key.
    pub repeats: u32,
}

/// Keys in no order, from which [`number_of`] gets the number back.
fn key(number: u32) -> [u8; 8] {
    (u64::from(number.wrapping_mul(0x9e37_79b1)) << 32 | u64::from(number)).to_be_bytes()
}

fn number_of(key: &[u8]) -> u32 {
    u32::from_be_bytes(key[4..8].try_into().unwrap())
}

fn value(number: u32) -> [u8; VALUE_BYTES] {
    [key(!number); VALUE_BYTES / 8].as_flattened().try_into().unwrap()
}

fn row(number: u32) -> ([u8; 8], [u8; VALUE_BYTES]) {
    (key(number), value(number))
}

fn turns(rows: u32) -> impl Iterator<Item = Range<u32>> {
    (0..rows).step_by(TURN_ROWS as usize).map(move |start| start..rows.min(start + TURN_ROWS))
}

async fn pass() {
    let mut has_passed = false;
    future::poll_fn(|_| {
        if mem::replace(&mut has_passed, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Checks that each of a job's results comes once.
struct Results {
    is_seen: Vec<bool>,
    count: u32,
}

impl Results {
    fn new(count: u32) -> Self {
        Self { is_seen: vec![false; count as usize], count: 0 }
    }

    async fn add(&mut self, number: u32) {
        assert!(!mem::replace(&mut self.is_seen[number as usize], true), "{number} came twice");
        self.count += 1;
        if self.count.is_multiple_of(TURN_ROWS) {
            pass().await;
        }
    }

    fn end(self) {
        assert_eq!(self.count as usize, self.is_seen.len(), "results are missing");
    }
}

/// Steps a cursor until it is ready, a step a turn.
macro_rules! ready {
    ($cursor:ident) => {
        while $cursor.step(STEP_BYTES, Waker::noop())? != Step::Ready {
            pass().await;
        }
    };
}

impl Job {
    /// The bytes of its input, as rows in blocks.
    pub(super) fn input_bytes(&self) -> u64 {
        let rows = match self.kind {
            Kind::Group | Kind::SortedGroup => self.repeats,
            Kind::Join => 1 + self.repeats,
            _ => 1,
        };
        u64::from(rows) * u64::from(self.keys) * ROW_BYTES
    }

    /// About the turns that it takes to push each key once.
    pub(super) fn turns(&self) -> u32 {
        self.keys.div_ceil(TURN_ROWS)
    }

    pub(super) async fn run(
        self,
        pool: &Pool,
        spill: &Spill,
        most_map_rows: u32,
    ) -> Result<(), Error> {
        match self.kind {
            Kind::Group | Kind::SortedGroup => self.group(pool, spill).await,
            Kind::Sort => self.sort(pool, spill).await,
            Kind::Join => self.join(pool, spill).await,
            Kind::Drain => {
                Self { keys: self.keys.min(most_map_rows), ..self }.drain(pool, spill).await
            }
            Kind::Exchange => self.exchange(pool, spill).await,
        }
    }

    async fn group(self, pool: &Pool, spill: &Spill) -> Result<(), Error> {
        let mut sums = Aggregator::new(pool, spill, SumU64)?;
        for rows in turns(self.keys * self.repeats) {
            let numbers = rows.map(|row| row % self.keys);
            sums.push_batch(numbers.map(|number| (key(number), u64::from(number).to_le_bytes())))?;
            pass().await;
        }
        let is_sorted = self.kind == Kind::SortedGroup;
        let mut groups = if is_sorted { sums.finish_sorted() } else { sums.finish() }?;
        let (mut results, mut last) = (Results::new(self.keys), [0; 8]);
        loop {
            ready!(groups);
            let Some((found, sum)) = groups.next_record()? else { break };
            let number = number_of(found);
            assert_eq!(sum, (u64::from(number) * u64::from(self.repeats)).to_le_bytes());
            assert!(found == key(number) && (!is_sorted || found >= &last[..]));
            last = key(number);
            results.add(number).await;
        }
        results.end();
        Ok(())
    }

    async fn sort(self, pool: &Pool, spill: &Spill) -> Result<(), Error> {
        let mut sorter = Sorter::new(pool, spill)?;
        for rows in turns(self.keys) {
            sorter.push_batch(rows.map(row))?;
            pass().await;
        }
        let (mut sorted, mut results, mut last) =
            (sorter.finish()?, Results::new(self.keys), [0; 8]);
        loop {
            ready!(sorted);
            let Some((found, found_value)) = sorted.next_record()? else { break };
            let number = number_of(found);
            assert!(found == key(number) && found >= &last[..] && found_value == value(number));
            last = key(number);
            results.add(number).await;
        }
        results.end();
        Ok(())
    }

    async fn join(self, pool: &Pool, spill: &Spill) -> Result<(), Error> {
        let mut join = Join::new(pool, spill, JoinKind::ProbeOuter)?;
        for rows in turns(self.keys) {
            join.push_batch(rows.map(row))?;
            pass().await;
        }
        // A fifth of the probe rows have no match.
        let (rows, keys) = (self.keys * self.repeats, self.keys + self.keys / 4);
        let (mut probe, mut results) = (join.finish()?, Results::new(rows));
        let check = |found: Row<'_>| {
            let row = !number_of(found.probe().unwrap());
            let build = (row % keys < self.keys).then(|| value(row % keys));
            assert_eq!(found.key(), key(row % keys));
            assert_eq!(found.build(), build.as_ref().map(|value| &value[..]));
            row
        };
        for rows in turns(rows) {
            let mut matches = probe.matches(rows.map(|row| (key(row % keys), value(row))));
            while let Some(answer) = matches.next_answer()? {
                if let Answer::Row(found) = answer {
                    results.add(check(found)).await;
                }
            }
            pass().await;
        }
        let mut remaining = probe.finish()?;
        loop {
            ready!(remaining);
            let Some(found) = remaining.next_row()? else { break };
            results.add(check(found)).await;
        }
        results.end();
        Ok(())
    }

    async fn drain(self, pool: &Pool, spill: &Spill) -> Result<(), Error> {
        let mut map = Map::new(pool)?;
        (0..self.keys).try_for_each(|number| map.append(&key(number), &value(number)))?;
        let (mut drain, mut results) = (Drain::new(map, spill)?, Results::new(self.keys));
        pass().await;
        while let Some((found, found_value)) = drain.next_record()? {
            assert_eq!((found, found_value), (&key(results.count)[..], &value(results.count)[..]));
            results.add(results.count).await;
        }
        results.end();
        Ok(())
    }

    async fn exchange(self, pool: &Pool, spill: &Spill) -> Result<(), Error> {
        let (mut writer, exchange) =
            Exchange::builder(pool, spill, 2).buffer_bytes(4096).build()?;
        for mut rows in turns(self.keys) {
            rows.try_for_each(|number| writer.write(number as usize % 2, &value(number)))?;
            pass().await;
        }
        writer.finish()?;
        let mut results = Results::new(self.keys);
        for subpartition in 0..2 {
            let (mut reader, mut number) = (exchange.reader(subpartition)?, subpartition as u32);
            while let Some(buffer) = reader.next_buffer().await? {
                for found in buffer.chunks(VALUE_BYTES) {
                    assert_eq!(found, value(number));
                    results.add(number).await;
                    number += 2;
                }
            }
        }
        results.end();
        Ok(())
    }
}
