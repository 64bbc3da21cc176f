//! Runs a list of operations on an [`Aggregator`] and its siblings, and checks their groups
//! against a `BTreeMap`.

use std::{collections::BTreeMap, mem};

use fastrand::Rng;
use spillmap::{Aggregator, Error, KeyHasher, Pool, Spill, Step};

pub use crate::folds::{FOLDS, Fold};
use crate::{
    Pair, Rival, Rivals,
    any_aggregator::{AnyAggregator, AnyGroups},
    awkward_rows, colliding_hasher,
    folds::AnyCombiner,
    read_ahead::ReadAhead,
};

/// One step. Any list of them is valid: what is unfinished at its end is finished then. A number
/// picks one of the unfinished siblings, modulo how many there are.
#[derive(Clone, Debug)]
pub enum Op {
    /// Queues a key and a value.
    Row(Vec<u8>, Vec<u8>),
    /// Pushes the queued rows one by one.
    Push(usize),
    /// Pushes the queued rows as a batch.
    PushBatch(usize),
    /// Pushes the state of each queued row.
    PushStates(usize),
    /// Makes a sibling, if the pool has room.
    Sibling(usize),
    /// Finishes a sibling, unless it is the last unfinished one.
    Finish(usize),
    /// All siblings sort their groups, and their cursors are merged, wherever this is in the list.
    /// Unless the number is 0, that cursor is read ahead before one in so many of its calls.
    Merge(usize),
    /// A rival acts at once.
    Now(Rival),
    /// A rival acts between the cursors' calls, this many groups after the previous such act.
    Later(usize, Rival),
}

/// The options of the aggregator.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The combiner.
    pub fold: Fold,
    /// Longer rows must be refused.
    pub max_record_bytes: usize,
    /// If set, the hasher gives at most this many different hashes.
    pub hashes: Option<u8>,
    /// Bit n says whether the nth sibling to finish sorts its groups.
    pub sorted: u8,
}

/// Runs `ops` on a new aggregator.
///
/// # Errors
///
/// That of making the aggregator, or its first failure of the store.
///
/// # Panics
///
/// If an answer or a refusal is wrong, if it fails for another reason once it has started, or if
/// it goes on after a failure.
pub fn check(pool: &Pool, spill: &Spill, options: Options, ops: &[Op]) -> Result<(), Error> {
    let Options { fold, max_record_bytes, hashes, .. } = options;
    let combiner = AnyCombiner { fold, max_record_bytes };
    let builder = Aggregator::builder(pool, spill, combiner).max_record_bytes(max_record_bytes);
    let first: Box<dyn AnyAggregator> = match hashes {
        None => Box::new(builder.build()?),
        Some(hashes) => Box::new(builder.hasher(colliding_hasher(hashes)).build()?),
    };
    drive(pool, first, combiner, options.sorted, ops)
}

/// As [`check`], in a fixed-width layout. `width` picks the keys' width among those that the fold's
/// states have been built for, and each key is brought to it. A fold whose states have no fixed
/// width is replaced with a sum.
///
/// # Errors
///
/// As [`check`].
pub fn check_fixed(
    pool: &Pool,
    spill: &Spill,
    options: Options,
    width: u8,
    ops: &[Op],
) -> Result<(), Error> {
    let fold = if matches!(options.fold, Fold::First | Fold::Journal) {
        Fold::SumU64
    } else {
        options.fold
    };
    let combiner = AnyCombiner { fold, max_record_bytes: usize::MAX };
    let hasher = move |key: &[u8]| match options.hashes {
        Some(hashes) => colliding_hasher(hashes).hash(key),
        None => key
            .iter()
            .fold(0u64, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)),
    };
    let builder = Aggregator::builder(pool, spill, combiner).hasher(hasher);
    let (first, key_width): (Box<dyn AnyAggregator>, _) = match (fold, width % 3) {
        (Fold::Distinct, _) => (Box::new(builder.fixed_width::<3, 0>().build()?), 3),
        (Fold::SumI64, _) => (Box::new(builder.fixed_width::<13, 16>().build()?), 13),
        (_, 0) => (Box::new(builder.fixed_width::<32, 8>().build()?), 32),
        _ => (Box::new(builder.fixed_width::<8, 8>().build()?), 8),
    };
    let at_width = |op: &Op| match op {
        Op::Row(key, value) => Op::Row(key_of_width(key, key_width), value.clone()),
        other => other.clone(),
    };
    drive(pool, first, combiner, options.sorted, &ops.iter().map(at_width).collect::<Vec<_>>())
}

/// Folds `key` into `width` bytes. The empty key gives all zeros, and a few others all ones.
fn key_of_width(key: &[u8], width: usize) -> Vec<u8> {
    let mut folded = vec![0u8; width];
    for (position, byte) in key.iter().enumerate() {
        folded[position % width] = folded[position % width].wrapping_mul(11) ^ byte;
    }
    if key.starts_with(&[0xff; 6]) { vec![0xff; width] } else { folded }
}

fn drive(
    pool: &Pool,
    first: Box<dyn AnyAggregator>,
    combiner: AnyCombiner,
    sorted: u8,
    ops: &[Op],
) -> Result<(), Error> {
    let sorted = if merge_in(ops).is_some() { u8::MAX } else { sorted };
    let driver =
        Driver { combiner, sorted, rivals: Rivals::new(pool), queued: vec![], models: vec![] };
    driver.run(first, ops).inspect_err(crate::assert_is_from_store)
}

fn merge_in(ops: &[Op]) -> Option<usize> {
    ops.iter().find_map(|op| if let Op::Merge(period) = *op { Some(period) } else { None })
}

/// `rows` awkward rows for `options`, pushed in every way, often with siblings and rivals.
pub fn random_ops(seed: u64, rows: usize, options: Options) -> Vec<Op> {
    let random = &mut Rng::with_seed(seed);
    let rival_odds = [rows / 30, rows / 3, usize::MAX][random.usize(..3)].max(1);
    let sibling_odds = [rows / 4, usize::MAX][random.usize(..2)].max(1);
    let takes_numbers =
        !matches!(options.fold, Fold::Count | Fold::First | Fold::Distinct | Fold::Journal);
    let mut ops = Vec::new();
    for (key, mut value) in awkward_rows(random, rows, options.max_record_bytes) {
        if takes_numbers && random.u8(..50) > 0 {
            value = random.u64(..).to_le_bytes().to_vec();
        }
        ops.push(Op::Row(key, value));
        let sibling = random.usize(..12);
        match random.usize(..300) {
            0 => ops.push(Op::Push(sibling)),
            1 => ops.push(Op::PushStates(sibling)),
            2..5 => ops.push(Op::PushBatch(sibling)),
            _ => {}
        }
        if random.usize(..rival_odds) == 0 {
            ops.push(Op::Now(Rival::random(random)));
            ops.push(Op::Later(random.usize(..=rival_odds / 2), Rival::random(random)));
        }
        if random.usize(..sibling_odds) == 0 {
            ops.push(if random.u8(..4) > 0 { Op::Sibling(sibling) } else { Op::Finish(sibling) });
        }
    }
    if random.u8(..3) == 0 {
        ops.push(Op::Merge(1 << random.u32(..10) >> 2));
    }
    ops
}

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

struct Driver<'a> {
    combiner: AnyCombiner,
    sorted: u8,
    rivals: Rivals<'a>,
    queued: Vec<Pair>,
    /// Each sibling's groups, in the order in which the siblings were made.
    models: Vec<Model>,
}

/// An unfinished aggregator, and the number of its model.
type Sibling = (Box<dyn AnyAggregator>, usize);

struct Cursor {
    groups: Box<dyn AnyGroups>,
    is_sorted: bool,
    last_key: Option<Vec<u8>>,
}

impl Driver<'_> {
    fn run(mut self, first: Box<dyn AnyAggregator>, ops: &[Op]) -> Result<(), Error> {
        self.models.push(Model::new());
        let (mut siblings, mut cursors) = (vec![(first, 0)], Vec::new());
        for op in ops.iter().chain([&Op::PushBatch(0)]) {
            let count = siblings.len();
            match *op {
                Op::Row(ref key, ref value) => {
                    let (mut key, mut value) = (key.clone(), value.clone());
                    self.combiner.tame(&mut key, &mut value);
                    self.queued.push((key, value));
                }
                Op::Push(number) => self.push_each(&mut siblings[number % count], false)?,
                Op::PushStates(number) => self.push_each(&mut siblings[number % count], true)?,
                Op::PushBatch(number) => self.push_batch(&mut siblings[number % count])?,
                Op::Sibling(number) => match siblings[number % count].0.sibling() {
                    Ok(sibling) => {
                        siblings.push((sibling, self.models.len()));
                        self.models.push(Model::new());
                    }
                    Err(Error::OverBudget { .. } | Error::AllocatorRefused { .. }) => {}
                    Err(error) => return Err(error),
                },
                Op::Finish(number) if count > 1 => {
                    let mut cursor = self.finish(siblings.remove(number % count))?;
                    match cursor.groups.next_record().expect_err("a group came early") {
                        Error::WouldBlock => cursors.push(cursor),
                        error => return Err(error),
                    }
                }
                Op::Finish(_) | Op::Merge(_) => {}
                Op::Now(rival) => self.rivals.act(rival),
                Op::Later(groups, rival) => self.rivals.plan(groups, rival),
            }
        }
        for sibling in siblings {
            cursors.push(self.finish(sibling)?);
        }
        let mut read_ahead = ReadAhead::default();
        if let Some(period) = merge_in(ops) {
            let last = cursors.pop().unwrap();
            let others = cursors.drain(..).map(|cursor| cursor.groups).collect();
            let groups = last.groups.merge(others)?;
            if period > 0 {
                read_ahead = ReadAhead::new(groups.read_ahead(), period);
            }
            cursors.push(Cursor { groups, ..last });
        }
        self.read(cursors, read_ahead)
    }

    fn push_each(&mut self, sibling: &mut Sibling, as_states: bool) -> Result<(), Error> {
        for (key, value) in mem::take(&mut self.queued) {
            // A value that the combiner refuses is also a malformed state, unless it has 16 bytes:
            // those would be a valid `i128`.
            let state = self.combiner.expected_state(&value);
            if as_states && (state.is_some() || value.len() != 16) {
                let given = state.as_ref().unwrap_or(&value);
                let pushed = sibling.0.push(&key, given, true);
                self.settle(sibling, &key, given.len(), state, pushed)?;
            } else {
                let pushed = sibling.0.push(&key, &value, false);
                self.settle(sibling, &key, value.len(), state, pushed)?;
            }
        }
        Ok(())
    }

    fn push_batch(&mut self, sibling: &mut Sibling) -> Result<(), Error> {
        let rows = mem::take(&mut self.queued);
        let mut rest = rows.iter();
        while rest.len() > 0 {
            let pushed = sibling.0.push_some(rest.as_slice());
            let (applied, stop) = (pushed.unwrap_or_else(|stop| stop.applied), pushed.err());
            let results = (0..applied).map(|_| Ok(())).chain(stop.map(|stop| Err(stop.error)));
            for (pushed, (key, value)) in results.zip(&mut rest) {
                let state = self.combiner.expected_state(value);
                self.settle(sibling, key, value.len(), state, pushed)?;
            }
        }
        Ok(())
    }

    /// Checks the result of pushing a row, and applies it to the model if it was taken.
    fn settle(
        &mut self,
        (aggregator, model): &mut Sibling,
        key: &[u8],
        value_len: usize,
        state: Option<Vec<u8>>,
        pushed: Result<(), Error>,
    ) -> Result<(), Error> {
        let bytes = key.len() + value_len.max(state.as_ref().map_or(0, Vec::len));
        let fits = bytes <= self.combiner.max_record_bytes;
        match pushed {
            Ok(()) => {
                let state = state.filter(|_| fits).expect("a bad row was taken");
                add(&self.combiner, &mut self.models[*model], key, state);
            }
            Err(Error::RecordTooLarge { .. }) => assert!(!fits, "{bytes} bytes were refused"),
            Err(Error::CombinerFailed { .. }) => assert_eq!(state, None, "a value was refused"),
            Err(error) => {
                assert_eq!(
                    aggregator.push(b"", b"", false),
                    Err(error),
                    "the failure did not latch"
                );
                return Err(error);
            }
        }
        Ok(())
    }

    fn finish(&mut self, (aggregator, _): Sibling) -> Result<Cursor, Error> {
        let is_sorted = self.sorted & 1 == 1;
        self.sorted = self.sorted.rotate_right(1);
        let groups = aggregator.finish(is_sorted)?;
        Ok(Cursor { groups, is_sorted, last_key: None })
    }

    /// Reads the cursors in turn.
    fn read(mut self, mut cursors: Vec<Cursor>, mut read_ahead: ReadAhead) -> Result<(), Error> {
        let mut models = mem::take(&mut self.models).into_iter();
        let mut expected = models.next().unwrap();
        models.flatten().for_each(|(key, state)| add(&self.combiner, &mut expected, &key, state));

        let mut turn = 0;
        while !cursors.is_empty() {
            turn = (turn + 1) % cursors.len();
            let Cursor { groups, is_sorted, last_key } = &mut cursors[turn];
            read_ahead.before_call();
            // Now and then a rival acts between two short steps. An error recurs below.
            if expected.len().is_multiple_of(3) && groups.step(100) == Ok(Step::Working) {
                self.rivals.after_result();
            }
            match groups.next_record() {
                Ok(Some((key, state))) => {
                    // Rivals act before the group is checked: it must stay valid whatever they do.
                    self.rivals.after_result();
                    let (key, wanted) = expected.remove_entry(key).expect("a phantom group");
                    assert_eq!(state, wanted, "the state of {key:?}");
                    assert!(!*is_sorted || last_key.as_ref() < Some(&key), "out of order");
                    *last_key = Some(key);
                }
                Ok(None) => {
                    assert_eq!(groups.next_record(), Ok(None), "a group after the end");
                    cursors.remove(turn);
                }
                Err(error) => {
                    assert_eq!(groups.next_record(), Err(error), "the failure did not latch");
                    read_ahead.assert_ends();
                    return Err(error);
                }
            }
        }
        assert_eq!(expected.len(), 0, "groups are missing");
        read_ahead.assert_ends();
        Ok(())
    }
}

fn add(combiner: &AnyCombiner, model: &mut Model, key: &[u8], later: Vec<u8>) {
    match model.get_mut(key) {
        Some(state) => *state = combiner.expected_merge(state, &later),
        None => drop(model.insert(key.to_vec(), later)),
    }
}
