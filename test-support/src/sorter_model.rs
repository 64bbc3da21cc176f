//! Runs a list of operations on a [`Sorter`] and its siblings, and checks their records against a
//! stable sort.

use std::{cmp::Ordering, collections::HashMap, mem, task::Waker};

use fastrand::Rng;
use spillmap::{BatchError, Error, Fixed, Map, Pool, Sorted, Sorter, Spill, Step};

use crate::{
    Pair, Rival, Rivals, awkward_rows,
    read_ahead::{Job, ReadAhead},
};

/// Every [`Order`].
pub const ORDERS: [Order; 3] = [Order::Bytes, Order::Reversed, Order::Length];

/// An order of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
pub enum Order {
    /// The sorter's default.
    Bytes,
    /// A user's order that tells all keys apart.
    Reversed,
    /// A user's order that calls many different keys equal.
    Length,
}

impl Order {
    fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Bytes => a.cmp(b),
            Self::Reversed => b.cmp(a),
            Self::Length => a.len().cmp(&b.len()),
        }
    }
}

/// Every [`Widths`].
pub const WIDTHS: [Widths; 5] =
    [Widths::Variable, Widths::Key1, Widths::Key5Value3, Widths::Key8Value8, Widths::Key32Value41];

/// A row layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
#[expect(missing_docs, reason = "the names give the bytes of a key and of a value")]
pub enum Widths {
    Variable,
    Key1,
    Key5Value3,
    Key8Value8,
    Key32Value41,
}

/// One step. Any list of them is valid: at its end the siblings are finished and merged. Rows go
/// to the current sibling. A number picks one of the other unfinished ones, if there are any.
#[derive(Clone, Debug)]
pub enum Op {
    /// Queues a key and a value.
    Row(Vec<u8>, Vec<u8>),
    /// Pushes the queued rows one by one.
    Push,
    /// Pushes the queued rows as a batch.
    PushBatch,
    /// Pushes a map of as many of the queued rows as the pool has room for. With fixed widths it
    /// pushes them as columns.
    PushMap,
    /// Makes a sibling of the current one, if the pool has room.
    Sibling,
    /// Makes another sibling the current one.
    Switch(usize),
    /// Finishes another sibling.
    Finish(usize),
    /// The merged cursor is read ahead before one in this many of its calls.
    ReadAhead(usize),
    /// A rival acts at once.
    Now(Rival),
    /// A rival acts between the cursor's calls, this many records after the previous such act.
    Later(usize, Rival),
    /// The cursor takes steps of this many bytes, each of which counts as a record for `Later`.
    Steps(usize),
    /// The sorter keeps only this many records, wherever this is in the list. The first one counts.
    Limit(u64),
}

/// The options of the sorter.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The order.
    pub order: Order,
    /// Longer rows must be refused.
    pub max_record_bytes: usize,
    /// With fixed widths, all rows that are not too long are cut or padded to fit.
    pub widths: Widths,
}

/// Runs `ops` on a new sorter.
///
/// # Errors
///
/// That of making the sorter, or its first failure of the store.
///
/// # Panics
///
/// If an answer or a refusal is wrong, if it fails for another reason once it has started, or if
/// it goes on after a failure.
pub fn check(pool: &Pool, spill: &Spill, options: Options, ops: &[Op]) -> Result<(), Error> {
    macro_rules! run {
        ($builder:expr) => {{
            let sorter = match options.order {
                Order::Bytes => $builder.build()?,
                order => $builder.order(move |a, b| order.compare(a, b)).build()?,
            };
            Driver::new(pool, options, sorter).run(ops)
        }};
    }
    let builder = Sorter::builder(pool, spill).max_record_bytes(options.max_record_bytes);
    let builder = limit_of(ops).into_iter().fold(builder, |builder, limit| builder.limit(limit));
    let result = match options.widths {
        Widths::Variable => run!(builder),
        Widths::Key1 => run!(builder.fixed_width::<1, 0>()),
        Widths::Key5Value3 => run!(builder.fixed_width::<5, 3>()),
        Widths::Key8Value8 => run!(builder.fixed_width::<8, 8>()),
        Widths::Key32Value41 => run!(builder.fixed_width::<32, 41>()),
    };
    result.inspect_err(crate::assert_is_from_store)
}

fn limit_of(ops: &[Op]) -> Option<u64> {
    ops.iter().find_map(|op| if let Op::Limit(records) = *op { Some(records) } else { None })
}

/// `rows` awkward rows for `options`, pushed in every way, often with siblings and rivals.
pub fn random_ops(seed: u64, rows: usize, options: Options) -> Vec<Op> {
    let random = &mut Rng::with_seed(seed);
    let rival_odds = [rows / 30, rows / 3, usize::MAX][random.usize(..3)].max(1);
    let ways = &[Op::Push, Op::PushBatch, Op::PushMap][..random.usize(2..=3)];
    let mut ops = Vec::new();
    for (key, value) in awkward_rows(random, rows, options.max_record_bytes) {
        ops.push(Op::Row(key, value));
        if random.usize(..100) == 0 {
            ops.extend(random.choice(ways).cloned());
        }
        if random.usize(..rival_odds) == 0 {
            ops.push(Op::Now(Rival::random(random)));
        }
    }
    ops.extend(random.choice(ways).cloned());
    if random.bool() {
        ops.push(Op::Steps(1 << random.u32(..16)));
        let soon = |_| Op::Later(random.usize(..20), Rival::random(random));
        ops.extend((0..seed % 4 * 10).map(soon));
    }
    for _ in 0..random.usize(..4) {
        ops.push(Op::Later(random.usize(..=rows / 2), Rival::random(random)));
    }
    if seed % 5 == 4 {
        ops.push(Op::Limit(random.u64(..=rows as u64) >> random.u32(..8)));
    }
    if random.bool() {
        add_siblings(random, &mut ops);
    }
    ops
}

/// Spreads the rows of `ops` over up to five siblings, some of which are made at the start.
fn add_siblings(random: &mut Rng, ops: &mut Vec<Op>) {
    let mut added = vec![Op::Sibling; random.usize(..3)];
    added.extend((0..ops.len() / 200).map(|_| Op::Switch(random.usize(..12))));
    added.push(Op::Finish(random.usize(..12)));
    added.extend(random.bool().then(|| Op::ReadAhead(1 << random.u32(..10))));
    added.into_iter().for_each(|op| ops.insert(random.usize(..=ops.len()), op));
    ops.splice(..0, vec![Op::Sibling; random.usize(1..3)]);
}

/// A sorter of any layout.
trait Subject: Sized {
    const WIDTHS: Option<(usize, usize)>;
    type Cursor;

    fn push(&mut self, row: &Pair) -> Result<(), Error>;
    fn push_batch(&mut self, rows: &[Pair]) -> Result<(), BatchError>;
    /// Does an [`Op::PushMap`].
    fn push_in_bulk(driver: &mut Driver<'_, Self>) -> Result<(), Error>;
    fn sibling(&mut self) -> Result<Self, Error>;
    fn finish(self) -> Result<Self::Cursor, Error>;
    fn merge(cursors: Vec<Self::Cursor>) -> Result<Self::Cursor, Error>;
    fn read_ahead(cursor: &Self::Cursor) -> Job;
    fn step(cursor: &mut Self::Cursor, bytes: usize) -> Result<Step, Error>;
    /// Calls `visit` with the next records, of which there are none at the end.
    fn read(cursor: &mut Self::Cursor, turn: usize, visit: Visit<'_>) -> Result<(), Error>;
}

type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

macro_rules! calls_of_any_layout {
    () => {
        fn push(&mut self, (key, value): &Pair) -> Result<(), Error> {
            Self::push(self, key, value)
        }

        fn push_batch(&mut self, rows: &[Pair]) -> Result<(), BatchError> {
            Self::push_batch(self, rows.iter().map(|(key, value)| (key, value)))
        }

        fn sibling(&mut self) -> Result<Self, Error> {
            Self::sibling(self)
        }

        fn finish(self) -> Result<Self::Cursor, Error> {
            Self::finish(self)
        }

        fn merge(cursors: Vec<Self::Cursor>) -> Result<Self::Cursor, Error> {
            Sorted::merge(cursors)
        }

        fn read_ahead(cursor: &Self::Cursor) -> Job {
            Box::pin(cursor.read_ahead())
        }

        fn step(cursor: &mut Self::Cursor, bytes: usize) -> Result<Step, Error> {
            cursor.step(bytes, Waker::noop())
        }
    };
}

impl Subject for Sorter {
    const WIDTHS: Option<(usize, usize)> = None;
    type Cursor = Sorted;

    calls_of_any_layout!();

    fn push_in_bulk(driver: &mut Driver<'_, Self>) -> Result<(), Error> {
        driver.push_map()
    }

    fn read(cursor: &mut Sorted, _: usize, visit: Visit<'_>) -> Result<(), Error> {
        cursor.next_record()?.into_iter().for_each(|(key, value)| visit(key, value));
        Ok(())
    }
}

impl<const KEY: usize, const VALUE: usize> Subject for Sorter<Fixed<KEY, VALUE>> {
    const WIDTHS: Option<(usize, usize)> = Some((KEY, VALUE));
    type Cursor = Sorted<Fixed<KEY, VALUE>>;

    calls_of_any_layout!();

    fn push_in_bulk(driver: &mut Driver<'_, Self>) -> Result<(), Error> {
        let mut rows = mem::take(&mut driver.queued);
        rows.retain(|row| driver.fits(row));
        let keys: Vec<_> = rows.iter().map(|(key, _)| key[..].try_into().unwrap()).collect();
        let values: Vec<_> = rows.iter().map(|(_, value)| value[..].try_into().unwrap()).collect();
        let pushed = driver.sorter.push_columns(&keys, &values);
        driver.settle(rows, pushed.map_err(|stop| stop.error))
    }

    fn read(cursor: &mut Self::Cursor, turn: usize, visit: Visit<'_>) -> Result<(), Error> {
        if turn.is_multiple_of(3) {
            cursor.next_record()?.into_iter().for_each(|(key, value)| visit(key, value));
        } else if let Some((keys, values)) = cursor.next_columns()? {
            assert_eq!(keys.len(), values.len());
            keys.iter().zip(values).for_each(|(key, value)| visit(key, value));
        }
        Ok(())
    }
}

struct Driver<'a, S: Subject> {
    pool: &'a Pool,
    options: Options,
    /// The current sibling, and the number of its model.
    sorter: S,
    number: usize,
    others: Vec<(S, usize)>,
    finished: Vec<S::Cursor>,
    rivals: Rivals<'a>,
    queued: Vec<Pair>,
    /// The rows that each sibling has taken, in the order in which the siblings were made.
    models: Vec<Vec<Pair>>,
    step_bytes: Option<usize>,
    read_ahead_period: Option<usize>,
}

impl<'a, S: Subject> Driver<'a, S> {
    fn new(pool: &'a Pool, options: Options, sorter: S) -> Self {
        Self {
            pool,
            options,
            sorter,
            number: 0,
            others: vec![],
            finished: vec![],
            rivals: Rivals::new(pool),
            queued: vec![],
            models: vec![vec![]],
            step_bytes: None,
            read_ahead_period: None,
        }
    }

    fn run(mut self, ops: &[Op]) -> Result<(), Error> {
        for op in ops.iter().chain([&Op::PushBatch]) {
            let others = self.others.len();
            match *op {
                Op::Row(ref key, ref value) => self.queue(key.clone(), value.clone()),
                Op::Push => self.push_each()?,
                Op::PushBatch => self.push_batch()?,
                Op::PushMap => S::push_in_bulk(&mut self)?,
                Op::Sibling => self.add_sibling()?,
                Op::Switch(_) | Op::Finish(_) if others == 0 => {}
                Op::Switch(other) => {
                    let (sorter, number) = &mut self.others[other % others];
                    mem::swap(&mut self.sorter, sorter);
                    mem::swap(&mut self.number, number);
                }
                Op::Finish(other) => {
                    self.finished.push(self.others.remove(other % others).0.finish()?);
                }
                Op::ReadAhead(period) => self.read_ahead_period = Some(period),
                Op::Now(rival) => self.rivals.act(rival),
                Op::Later(records, rival) => self.rivals.plan(records, rival),
                Op::Steps(bytes) => self.step_bytes = Some(bytes),
                Op::Limit(_) => {}
            }
        }
        self.read(limit_of(ops))
    }

    fn add_sibling(&mut self) -> Result<(), Error> {
        match self.sorter.sibling() {
            Ok(sibling) => {
                self.others.push((sibling, self.models.len()));
                self.models.push(vec![]);
                Ok(())
            }
            Err(Error::OverBudget { .. } | Error::AllocatorRefused { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn queue(&mut self, mut key: Vec<u8>, mut value: Vec<u8>) {
        if let Some((key_width, value_width)) = S::WIDTHS
            && key.len() + value.len() <= self.options.max_record_bytes
        {
            // The empty key becomes all zeros, and one that starts with a byte of ones all ones.
            if key.first() == Some(&0xff) {
                key = vec![0xff; key_width];
            }
            key.resize(key_width, 0);
            value.resize(value_width, 0);
        }
        self.queued.push((key, value));
    }

    fn fits(&self, (key, value): &Pair) -> bool {
        match S::WIDTHS {
            Some(widths) => (key.len(), value.len()) == widths,
            None => key.len() + value.len() <= self.options.max_record_bytes,
        }
    }

    fn push_each(&mut self) -> Result<(), Error> {
        mem::take(&mut self.queued).into_iter().try_for_each(|row| {
            let pushed = self.sorter.push(&row);
            self.settle([row], pushed)
        })
    }

    fn push_batch(&mut self) -> Result<(), Error> {
        let mut rest = mem::take(&mut self.queued).into_iter();
        while let Err(stop) = self.sorter.push_batch(rest.as_slice()) {
            self.settle(rest.by_ref().take(stop.applied), Ok(()))?;
            self.settle(rest.next(), Err(stop.error))?;
        }
        self.settle(rest, Ok(()))
    }

    /// Checks the result of pushing `rows` at once, and adds them to the model if they were taken.
    fn settle(
        &mut self,
        rows: impl IntoIterator<Item = Pair>,
        pushed: Result<(), Error>,
    ) -> Result<(), Error> {
        let rows: Vec<_> = rows.into_iter().collect();
        match pushed {
            Ok(()) => {
                assert!(rows.iter().all(|row| self.fits(row)), "it does not fit");
                self.models[self.number].extend(rows);
            }
            Err(error @ (Error::RecordTooLarge { .. } | Error::WrongWidth { .. })) => {
                assert!(!rows.iter().all(|row| self.fits(row)), "it fits");
                assert_eq!(matches!(error, Error::WrongWidth { .. }), S::WIDTHS.is_some());
            }
            Err(error) => {
                let again = self.sorter.push(&Pair::default());
                assert_eq!(again, Err(error), "the failure did not latch");
                return Err(error);
            }
        }
        Ok(())
    }

    fn read(self, limit: Option<u64>) -> Result<(), Error> {
        let Self { sorter, others, mut finished, options, mut rivals, step_bytes, .. } = self;
        let mut model = self.models.concat();
        model.sort_by(|a, b| options.order.compare(&a.0, &b.0));
        model.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
        for sorter in others.into_iter().map(|(sorter, _)| sorter).chain([sorter]) {
            finished.push(sorter.finish()?);
        }
        let (mut cursor, mut position, mut ends) = (S::merge(finished)?, 0, 0);
        let start = |period| ReadAhead::new(S::read_ahead(&cursor), period);
        let mut read_ahead = self.read_ahead_period.map(start).unwrap_or_default();
        let mut take_turn = |cursor: &mut S::Cursor, turn| {
            while let Some(bytes) = step_bytes
                && S::step(cursor, bytes)? == Step::Working
            {
                rivals.after_result();
            }
            let before = position;
            S::read(cursor, turn, &mut |key, value| {
                // Rivals act before the record is checked: it must stay valid whatever they do.
                rivals.after_result();
                let expected = model.get(position).map(|(key, value)| (&key[..], &value[..]));
                assert_eq!(Some((key, value)), expected, "record {position}");
                position += 1;
            })?;
            if position == before {
                assert_eq!(position, model.len(), "the answer is short");
                rivals.after_result();
                ends += 1;
            }
            Ok(ends < 2)
        };
        for turn in 0.. {
            read_ahead.before_call();
            let goes_on = take_turn(&mut cursor, turn).inspect_err(|&error: &Error| {
                let again = S::read(&mut cursor, turn, &mut |_, _| {});
                assert_eq!(again, Err(error), "the failure did not latch");
                read_ahead.assert_ends();
            });
            if !goes_on? {
                break;
            }
        }
        read_ahead.assert_ends();
        Ok(())
    }
}

impl Driver<'_, Sorter> {
    fn push_map(&mut self) -> Result<(), Error> {
        let Ok(mut map) = Map::new(self.pool) else { return Ok(()) };
        let fitting = self.queued.iter().take_while(|(key, value)| map.append(key, value).is_ok());
        let mut rows: Vec<_> = fitting.cloned().collect();
        self.queued.drain(..rows.len());
        let pushed = self.sorter.push_map(map).map_err(|refused| {
            let given = rows.iter().map(|(key, value)| (&key[..], &value[..]));
            assert!(refused.value.iter().eq(given), "the map came back changed");
            refused.error
        });

        // A key's values stay together, at the place of its first.
        let mut places = HashMap::new();
        for (place, (key, _)) in rows.iter().enumerate() {
            places.entry(key.clone()).or_insert(place);
        }
        rows.sort_by_cached_key(|(key, _)| places[key]);
        self.settle(rows, pushed)
    }
}
