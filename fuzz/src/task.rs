//! One operator and its steps, turned into the operations of its model.

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use spillmap::{Drain, Error, Map};
use spillmap_test_support::{
    Pair, Rig, Rival, Rivals,
    aggregator_model::{self, Fold},
    join_model::{self, KINDS, WIDTHS},
    sorter_model::{self, Order, Widths},
};

use crate::{
    input::{Rows, skewed},
    turns,
};

/// A join's results are capped apart from its rows, since they can be the product of both sides.
const MAX_JOIN_RESULTS: usize = 4000;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Task {
    pub kind: Kind,
    record_size: u8,
    hashes: u8,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Kind {
    Sorter {
        order: Order,
        widths: Widths,
        step_bytes: Option<u16>,
        limit: Option<u16>,
        read_ahead: Option<u8>,
    },
    /// It has a fixed-width layout if it has a number for the width.
    Aggregator {
        fold: Fold,
        sorted: u8,
        width: Option<u8>,
        merge: Option<u8>,
    },
    /// The number picks the kind, and from 128 on a fixed-width layout too.
    Join {
        number: u8,
        filter: Option<u8>,
    },
    Drain,
}

/// What is done to an operator. It ignores a step that it has no call for.
#[derive(Arbitrary, Clone, Debug)]
pub enum Step {
    /// Pushes rows. The number picks the sibling and the call.
    Rows(Rows, u8),
    /// Pushes one row, likewise.
    Row(Vec<u8>, Vec<u8>, u8),
    /// Ends a join's build side, or makes a sibling, or finishes one.
    Advance(u8),
    /// A rival acts at once.
    Now(u8),
    /// A rival acts between the calls of a cursor, some results after the previous one.
    Later(u8, u8),
}

/// A [`Step`], with its rows made.
pub enum Action {
    Push { rows: Vec<Pair>, sibling: usize, call: u8 },
    EndBuild,
    Sibling(usize),
    Finish(usize),
    Now(Rival),
    Later(usize, Rival),
}

fn rival(byte: u8) -> Rival {
    match byte {
        0..64 => Rival::Reclaim(16 << (byte % 16)),
        64..80 => Rival::TakeFree,
        80..96 => Rival::TakeAll,
        96..128 => Rival::Limit((byte - 96) * 3),
        128..192 => Rival::Release,
        _ => Rival::Call(turns::pass),
    }
}

impl Task {
    pub fn max_record_bytes(self) -> usize {
        [40, 40, 16, 300, 300, 700, 2000, 0][usize::from(self.record_size % 8)]
    }

    fn hashes(self) -> Option<u8> {
        (self.hashes >= 192).then(|| 1 << (self.hashes % 6))
    }

    /// Makes the rows of `step` while `work` lasts.
    pub fn action(self, step: &Step, work: &mut usize) -> Action {
        let push =
            |rows, pick| Action::Push { rows, sibling: usize::from(pick / 4), call: pick % 4 };
        match *step {
            Step::Rows(rows, pick) => {
                let takes_any = [Fold::Count, Fold::First, Fold::Distinct, Fold::Journal];
                let takes_numbers = matches!(self.kind, Kind::Aggregator { fold, .. } if !takes_any.contains(&fold));
                let rows = rows.generate(self.max_record_bytes(), takes_numbers.then_some(8), work);
                // Colliding keys are slow to find.
                *work = work.saturating_sub(self.hashes().map_or(0, |_| rows.len()));
                push(rows, pick)
            }
            Step::Row(ref key, ref value, pick) => push(vec![(key.clone(), value.clone())], pick),
            Step::Advance(0..128) if matches!(self.kind, Kind::Join { .. }) => Action::EndBuild,
            Step::Advance(pick @ 0..208) => Action::Sibling(pick.into()),
            Step::Advance(pick) => Action::Finish(pick.into()),
            Step::Now(act) => Action::Now(rival(act)),
            Step::Later(results, act) => Action::Later(skewed(results) / 2, rival(act)),
        }
    }

    /// The least limit at which the operator starts, on a rig like `tiny`.
    pub fn minimum(self, tiny: &Rig) -> usize {
        match self.check(tiny, Vec::new()) {
            Err(Error::PoolTooSmall { minimum, .. }) => minimum,
            _ => 8 << 10,
        }
    }

    /// Runs the operator against its model, and returns the error that stopped it.
    pub fn check(self, rig: &Rig, actions: Vec<Action>) -> Result<(), Error> {
        let Rig { pool, spill, .. } = rig;
        let (max_record_bytes, hashes) = (self.max_record_bytes(), self.hashes());
        match self.kind {
            Kind::Aggregator { fold, sorted, width, merge } => {
                let options = aggregator_model::Options { fold, max_record_bytes, hashes, sorted };
                let mut ops = aggregator_ops(actions);
                ops.extend(merge.map(|period| aggregator_model::Op::Merge(period.into())));
                match width {
                    None => aggregator_model::check(pool, spill, options, &ops),
                    Some(width) => aggregator_model::check_fixed(pool, spill, options, width, &ops),
                }
            }
            Kind::Sorter { order, widths, step_bytes, limit, read_ahead } => {
                let options = sorter_model::Options { order, max_record_bytes, widths };
                let mut ops = sorter_ops(actions);
                ops.extend(step_bytes.map(|bytes| sorter_model::Op::Steps(bytes.into())));
                ops.extend(limit.map(|records| sorter_model::Op::Limit(records.into())));
                ops.extend(read_ahead.map(|period| sorter_model::Op::ReadAhead(period.into())));
                sorter_model::check(pool, spill, options, &ops)
            }
            Kind::Join { number, filter } => {
                let kind = KINDS[usize::from(number) % KINDS.len()];
                let filter = filter.map(|odds| odds % 16);
                let options = join_model::Options { kind, max_record_bytes, hashes, filter };
                if number < 128 {
                    return join_model::check(pool, spill, options, &join_ops(actions, |row| row));
                }
                let widths = WIDTHS[usize::from(number) / KINDS.len() % WIDTHS.len()];
                let ops =
                    join_ops(actions, |row| join_model::fit_row(row, widths, max_record_bytes));
                join_model::check_fixed(pool, spill, options, widths, &ops)
            }
            Kind::Drain => check_drain(rig, actions),
        }
    }
}

fn aggregator_ops(actions: Vec<Action>) -> Vec<aggregator_model::Op> {
    use aggregator_model::Op;
    let mut ops = Vec::new();
    for action in actions {
        let op = match action {
            Action::Push { rows, sibling, call } => {
                ops.extend(rows.into_iter().map(|(key, value)| Op::Row(key, value)));
                [Op::PushBatch, Op::PushBatch, Op::Push, Op::PushStates][usize::from(call)](sibling)
            }
            Action::EndBuild => continue,
            Action::Sibling(number) => Op::Sibling(number),
            Action::Finish(number) => Op::Finish(number),
            Action::Now(rival) => Op::Now(rival),
            Action::Later(groups, rival) => Op::Later(groups, rival),
        };
        ops.push(op);
    }
    ops
}

fn sorter_ops(actions: Vec<Action>) -> Vec<sorter_model::Op> {
    use sorter_model::Op;
    let mut ops = Vec::new();
    for action in actions {
        let op = match action {
            Action::Push { rows, sibling, call } => {
                ops.push(Op::Switch(sibling));
                ops.extend(rows.into_iter().map(|(key, value)| Op::Row(key, value)));
                [Op::PushBatch, Op::PushBatch, Op::Push, Op::PushMap][usize::from(call)].clone()
            }
            Action::EndBuild => continue,
            Action::Sibling(_) => Op::Sibling,
            Action::Finish(number) => Op::Finish(number),
            Action::Now(rival) => Op::Now(rival),
            Action::Later(records, rival) => Op::Later(records, rival),
        };
        ops.push(op);
    }
    ops
}

fn join_ops(actions: Vec<Action>, fit: impl Fn(Pair) -> Pair) -> Vec<join_model::Op> {
    use join_model::Op;
    let (mut ops, mut built) = (Vec::new(), BTreeMap::<Vec<u8>, usize>::new());
    let (mut is_building, mut results) = (true, 0);
    for action in actions {
        let op = match action {
            Action::Push { rows, sibling, .. } => {
                for (key, value) in rows.into_iter().map(&fit) {
                    match is_building {
                        true => *built.entry(key.clone()).or_default() += 1,
                        false if results > MAX_JOIN_RESULTS => break,
                        false => results += built.get(&key).unwrap_or(&0),
                    }
                    ops.push(Op::Row(key, value));
                }
                Op::Send(sibling)
            }
            Action::EndBuild => {
                is_building = false;
                Op::EndBuild
            }
            Action::Sibling(_) => Op::Sibling,
            Action::Finish(number) => Op::Finish(number),
            Action::Now(rival) => Op::Now(rival),
            Action::Later(results, rival) => Op::Later(results, rival),
        };
        ops.push(op);
    }
    ops
}

/// Fills a map as far as the pool allows, and drains it among rivals.
fn check_drain(Rig { pool, spill, .. }: &Rig, actions: Vec<Action>) -> Result<(), Error> {
    let (mut map, mut model, mut rivals) = (Map::new(pool)?, Vec::new(), Rivals::new(pool));
    for action in actions {
        match action {
            Action::Push { rows, .. } => {
                model.extend(rows.into_iter().take_while(|row| map.append(&row.0, &row.1).is_ok()));
            }
            Action::Now(rival) => rivals.act(rival),
            Action::Later(records, rival) => rivals.plan(records, rival),
            Action::EndBuild | Action::Sibling(_) | Action::Finish(_) => {}
        }
    }
    let mut drain = Drain::new(map, spill).map_err(|refused| refused.error)?;
    for expected in model.iter().map(|(key, value)| Some((&key[..], &value[..]))).chain([None]) {
        match drain.next_record() {
            Ok(record) => {
                // Rivals act before the record is checked: it must stay valid whatever they do.
                rivals.after_result();
                assert_eq!(record, expected);
            }
            Err(error) => {
                assert_eq!(drain.next_record(), Err(error), "the failure did not latch");
                let wants_memory =
                    matches!(error, Error::OverBudget { .. } | Error::AllocatorRefused { .. });
                assert!(!wants_memory, "a drain that had started failed: {error}");
                return Err(error);
            }
        }
    }
    Ok(())
}
