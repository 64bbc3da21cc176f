//! Operators over a store that forges valid blocks. Their answers may then be wrong, but they must
//! end, without a panic, and give everything back.

use std::task::{Context, Poll, Waker};

use arbitrary::Arbitrary;
use spillmap::{
    Aggregator, Drain, Error, Exchange, ExchangeStrategy, Exclusive, Join, Map, Pool, Probe,
    Sorter, Spill,
    combine::{Combiner, Count, merge_with},
};
use spillmap_test_support::{Pair, Rig, colliding_hasher, join_model::KINDS};

use super::forgery::{Edit, ForgingStore};
use crate::{
    input::{Rest, Rows, skewed},
    machine::Codec,
};

/// About the most rows of a run.
const WORK: usize = 1000;
const MAX_RECORD_BYTES: usize = 300;
/// A cursor is dropped after this many results, since a join's can be the product of both sides.
const MAX_STEPS: usize = 2000;

#[derive(Arbitrary, Debug)]
pub struct Case {
    kind: Kind,
    codec: Codec,
    spare: u8,
    /// All memory is reclaimed after this many rows or results.
    period: u8,
    /// High values cut each stage short, as an engine that cancels would.
    patience: u8,
    rows: [Rows; 2],
    edits: Rest<(u8, Edit)>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Kind {
    Aggregator { concatenates: bool, sorts: bool, has_sibling: bool },
    Sorter,
    Join { kind: u8, hashes: Option<u8>, filters: bool, has_sibling: bool },
    Drain,
    Exchange { is_selective: bool },
}

struct Run<'a> {
    pool: &'a Pool,
    spill: Spill,
    rows: [Vec<Pair>; 2],
    period: usize,
    max_steps: usize,
}

impl Case {
    pub fn run(&self) {
        let limit = (24 << 10) + skewed(self.spare) * 64;
        let rig = Rig::new(limit);
        let edits = self.edits.iter().map(|(block, edit)| (skewed(*block) / 2, edit.clone()));
        let store = ForgingStore { store: rig.store.clone(), edits: edits.collect(), blocks: 0 };
        let spill = Spill::builder().compression(self.codec.compression());
        let mut work = WORK;
        let run = Run {
            pool: &rig.pool,
            spill: spill.build(&rig.pool, Exclusive::new(&rig.pool, store)).unwrap(),
            rows: self.rows.map(|rows| rows.generate(MAX_RECORD_BYTES - 9, None, &mut work)),
            period: usize::from(self.period) + 8,
            max_steps: self.patience.checked_sub(192).map_or(MAX_STEPS, |n| skewed(n * 4)),
        };
        let result = match self.kind {
            Kind::Aggregator { concatenates: false, sorts, has_sibling } => {
                run.aggregate(Count, sorts, has_sibling)
            }
            Kind::Aggregator { concatenates: true, sorts, has_sibling } => {
                run.aggregate(merge_with(|state, later| state.extend(later)), sorts, has_sibling)
            }
            Kind::Sorter => run.sort(),
            Kind::Join { kind, hashes, filters, has_sibling } => {
                run.join(kind, hashes, filters, has_sibling)
            }
            Kind::Drain => run.drain(),
            Kind::Exchange { is_selective } => run.exchange(is_selective),
        };
        assert!(!result.is_err_and(|error| error.to_string().is_empty()));
        assert!(rig.pool.peak() <= limit);
    }
}

impl Run<'_> {
    /// Calls `step` until it says that nothing is left, and reclaims now and then.
    fn repeat(&self, mut step: impl FnMut() -> Result<bool, Error>) -> Result<(), Error> {
        for steps in 1..=self.max_steps {
            if !step()? {
                break;
            }
            if steps.is_multiple_of(self.period) {
                self.pool.reclaim(usize::MAX);
            }
        }
        Ok(())
    }

    fn push(
        &self,
        side: usize,
        mut push: impl FnMut(&[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut rows = self.rows[side].iter();
        self.repeat(|| rows.next().map_or(Ok(false), |row| push(&row.0, &row.1).map(|()| true)))
    }

    fn aggregate(
        &self,
        combiner: impl Combiner + Clone,
        sorts: bool,
        has_sibling: bool,
    ) -> Result<(), Error> {
        let builder = Aggregator::builder(self.pool, &self.spill, combiner);
        let mut family = vec![builder.max_record_bytes(MAX_RECORD_BYTES).build()?];
        if has_sibling {
            let sibling = family[0].sibling()?;
            family.push(sibling);
        }
        self.push(0, |key, value| family[0].push(key, value))?;
        self.push(1, |key, value| family[usize::from(has_sibling)].push(key, value))?;
        if self.max_steps % 2 == 1 {
            family.truncate(1);
        }
        let finish = if sorts { Aggregator::finish_sorted } else { Aggregator::finish };
        for mut groups in family.into_iter().map(finish).collect::<Result<Vec<_>, _>>()? {
            self.repeat(|| Ok(groups.next_record()?.is_some()))?;
        }
        Ok(())
    }

    fn sort(&self) -> Result<(), Error> {
        let builder = Sorter::builder(self.pool, &self.spill);
        let mut sorter = builder.max_record_bytes(MAX_RECORD_BYTES).build()?;
        (0..2).try_for_each(|side| self.push(side, |key, value| sorter.push(key, value)))?;
        let mut sorted = sorter.finish()?;
        self.repeat(|| Ok(sorted.next_record()?.is_some()))
    }

    fn join(
        &self,
        kind: u8,
        hashes: Option<u8>,
        filters: bool,
        has_sibling: bool,
    ) -> Result<(), Error> {
        let builder = Join::builder(self.pool, &self.spill, KINDS[usize::from(kind) % KINDS.len()])
            .max_record_bytes(MAX_RECORD_BYTES)
            .hasher(colliding_hasher(hashes.unwrap_or(u8::MAX)));
        let mut join = match filters {
            true => builder.filter(|pair| pair.probe <= pair.build).build()?,
            false => builder.build()?,
        };
        let sibling = has_sibling.then(|| join.sibling()).transpose()?;
        self.push(0, |key, value| join.push(key, value))?;
        let idle = sibling.map(Join::finish).transpose()?;
        let mut probe = join.finish()?;
        let mut matches = probe.matches(self.rows[1].iter().map(|(key, value)| (key, value)));
        self.repeat(|| Ok(matches.next_answer()?.is_some()))?;
        drop(matches);
        let cursors = idle.into_iter().chain([probe]).map(Probe::finish);
        for mut remaining in cursors.collect::<Result<Vec<_>, _>>()? {
            self.repeat(|| Ok(remaining.next_row()?.is_some()))?;
        }
        Ok(())
    }

    fn drain(&self) -> Result<(), Error> {
        let mut map = Map::new(self.pool)?;
        let _ = map.append_batch(self.rows.iter().flatten().map(|(key, value)| (key, value)));
        let mut drain = Drain::new(map, &self.spill).map_err(|refused| refused.error)?;
        self.repeat(|| Ok(drain.next_record()?.is_some()))
    }

    fn exchange(&self, is_selective: bool) -> Result<(), Error> {
        let (mut writer, exchange) = Exchange::builder(self.pool, &self.spill, 2)
            .strategy(if is_selective {
                ExchangeStrategy::Selective
            } else {
                ExchangeStrategy::Full
            })
            .buffer_bytes(2 * MAX_RECORD_BYTES)
            .buffers(8)
            .build()?;
        for side in 0..2 {
            self.push(side, |key, value| writer.write(key.len() % 2, value))?;
        }
        writer.finish()?;
        for subpartition in 0..2 {
            let mut reader = exchange.reader(subpartition)?;
            self.repeat(|| match reader.poll_next(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(buffer) => Ok(buffer?.is_some()),
                Poll::Pending => panic!("a reader waits for a writer that has finished"),
            })?;
        }
        Ok(())
    }
}
