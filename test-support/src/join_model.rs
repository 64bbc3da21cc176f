//! Runs a list of operations on a [`Join`], and checks its answers against a nested loop.

mod answers;
mod cursor;
mod threads;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    marker::PhantomData,
    mem,
};

use fastrand::Rng;
use spillmap::{
    Error, Fixed, Join, JoinBuilder, JoinHasher, JoinKind, Pool, Probe, Spill, Step, Variable,
};

pub use self::threads::check_on_threads;
use self::{
    answers::{Answers, Build, Found, gives_build_row, passes},
    cursor::{Cursor, Next},
};
pub use crate::Rival;
use crate::{Pair, Rivals, colliding_hasher};

/// Every kind of join.
pub const KINDS: [JoinKind; 10] = [
    JoinKind::Inner,
    JoinKind::ProbeOuter,
    JoinKind::ProbeSemi,
    JoinKind::ProbeAnti,
    JoinKind::ProbeMark,
    JoinKind::BuildOuter,
    JoinKind::FullOuter,
    JoinKind::BuildSemi,
    JoinKind::BuildAnti,
    JoinKind::BuildMark,
];

/// The widths of key and value that [`check_fixed`] takes.
pub const WIDTHS: [(usize, usize); 4] = [(1, 0), (8, 8), (13, 3), (32, 40)];

const MAX_SIBLINGS: usize = 4;

/// One step. Any list of them is valid: what is unfinished at its end is finished then.
#[derive(Clone, Debug)]
pub enum Op {
    /// Queues a key and a value.
    Row(Vec<u8>, Vec<u8>),
    /// Gives the queued rows to the sibling of this number, modulo how many there are: as build rows
    /// or, once those have ended, as probe rows.
    Send(usize),
    /// Sends the queued rows, and ends the build side if it has not ended.
    EndBuild,
    /// Makes a sibling, if the pool has room: of the join or, once the build side has ended, of a probe.
    Sibling,
    /// Finishes a probe, unless it is the only one. If it must then wait, an odd number drops it.
    Finish(usize),
    /// A rival acts at once.
    Now(Rival),
    /// A rival acts inside a cursor, this many results or steps after the previous such act.
    Later(usize, Rival),
}

/// The options of the join.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The kind.
    pub kind: JoinKind,
    /// Longer rows must be refused.
    pub max_record_bytes: usize,
    /// If set, the hasher gives at most this many different hashes.
    pub hashes: Option<u8>,
    /// If set, a filter refuses about this many pairs for each that it passes.
    pub filter: Option<u8>,
}

fn builder<'a>(pool: &'a Pool, spill: &'a Spill, options: Options) -> JoinBuilder<'a> {
    let builder =
        Join::builder(pool, spill, options.kind).max_record_bytes(options.max_record_bytes);
    match options.filter {
        Some(odds) => builder.filter(move |pair| passes(odds, pair.key, pair.probe, pair.build)),
        None => builder,
    }
}

/// Runs `ops` on a new join.
///
/// # Errors
///
/// That of making the join, or its first failure of the store.
///
/// # Panics
///
/// If an answer is wrong, if it fails for another reason once it has started, or if it goes on
/// after a failure.
pub fn check(pool: &Pool, spill: &Spill, options: Options, ops: &[Op]) -> Result<(), Error> {
    let builder = builder(pool, spill, options);
    let driver = Driver::<Variable>::new(pool, options, None);
    let result = match options.hashes {
        None => driver.run(builder.build()?, ops),
        Some(hashes) => driver.run(builder.hasher(colliding_hasher(hashes)).build()?, ops),
    };
    result.inspect_err(crate::assert_is_from_store)
}

/// As [`check`], for a join with one of the [`WIDTHS`]. Rows of other widths must be refused.
///
/// # Errors
///
/// As [`check`].
#[inline] // So that only its callers compile a join of each width.
pub fn check_fixed(
    pool: &Pool,
    spill: &Spill,
    options: Options,
    widths: (usize, usize),
    ops: &[Op],
) -> Result<(), Error> {
    let check = match widths {
        (1, 0) => check_widths::<1, 0>,
        (8, 8) => check_widths::<8, 8>,
        (13, 3) => check_widths::<13, 3>,
        (32, 40) => check_widths::<32, 40>,
        _ => panic!("the model has no join of the widths {widths:?}"),
    };
    check(pool, spill, options, ops)
}

fn check_widths<const KEY: usize, const VALUE: usize>(
    pool: &Pool,
    spill: &Spill,
    options: Options,
    ops: &[Op],
) -> Result<(), Error> {
    // One type for good and colliding hashes, since each type compiles the join again.
    let hasher = move |key: &[u8]| match options.hashes {
        Some(hashes) => colliding_hasher(hashes)(key),
        None => BuildHasherDefault::<DefaultHasher>::new().hash_one(key),
    };
    let driver = Driver::<Fixed<KEY, VALUE>>::new(pool, options, Some((KEY, VALUE)));
    let join = builder(pool, spill, options).fixed_width().hasher(hasher).build()?;
    driver.run(join, ops).inspect_err(crate::assert_is_from_store)
}

/// Cuts or pads a row to `widths`, unless it is longer than `max_record_bytes`. The empty key
/// becomes all zeros, and the key of one zero becomes all ones.
pub fn fit_row(
    (mut key, mut value): Pair,
    widths: (usize, usize),
    max_record_bytes: usize,
) -> Pair {
    if key.len() + value.len() <= max_record_bytes {
        let mut fitted: Vec<u8> = vec![if key == [0] { 0xff } else { 0 }; widths.0];
        for (position, byte) in key.iter().enumerate().filter(|_| key != [0]) {
            let fitted = &mut fitted[position % widths.0];
            *fitted = fitted.wrapping_mul(31).wrapping_add(byte ^ 0x55);
        }
        key = fitted;
        value.resize(widths.1, 0);
    }
    (key, value)
}

/// About `rows` rows on each side, with heavy keys, keys that are prefixes of each other, rows of
/// about `max_record_bytes`, siblings and rivals.
pub fn random_ops(seed: u64, rows: usize, max_record_bytes: usize) -> Vec<Op> {
    let random = &mut Rng::with_seed(seed);
    let keys = random.usize(1..=rows.max(1) * 2).max(rows / 4);
    let rival_odds = [rows / 20, rows / 2, rows * 100][random.usize(..3)].max(1);
    let (mut ops, mut has_siblings) = (Vec::new(), random.bool());
    for heavy_odds in [random.usize(2..50), rows / 8 + 1] {
        for number in 0..random.usize(rows / 2..=rows) {
            let key = if random.usize(..heavy_odds) == 0 { 0 } else { random.usize(..keys) };
            ops.push(random_row(random, key, number, max_record_bytes));
            if random.usize(..rival_odds) == 0 {
                ops.push(Op::Now(Rival::random(random)));
            }
            match random.usize(..400) {
                0..8 => ops.push(Op::Send(random.usize(..4))),
                8 if has_siblings => ops.push(Op::Sibling),
                9 => ops.push(Op::Finish(random.usize(..4))),
                _ => {}
            }
        }
        ops.push(Op::EndBuild);
        has_siblings = true;
        for _ in 0..random.usize(..20) {
            ops.push(Op::Later(random.usize(..=rows / 4), Rival::random(random)));
        }
    }
    ops
}

fn random_row(random: &mut Rng, key: usize, number: usize, max_record_bytes: usize) -> Op {
    let mut bytes = (key / 4).to_string().trim_start_matches('0').as_bytes().to_vec();
    let zeros = if key % 97 == 96 { max_record_bytes / 2 } else { 0 };
    bytes.resize(bytes.len() + key % 4 + zeros, 0);
    let longest = max_record_bytes.saturating_sub(bytes.len());
    let len = match random.usize(..200) {
        0 => longest + 1,
        1 => longest,
        2 => random.usize(..=longest),
        _ => random.usize(..24),
    };
    Op::Row(bytes, number.to_le_bytes().into_iter().cycle().take(len).collect())
}

struct Driver<'a, L> {
    options: Options,
    rivals: Rivals<'a>,
    queued: Vec<Pair>,
    build: Build,
    widths: Option<(usize, usize)>,
    /// How often a cursor has been called, which picks the next call.
    calls: usize,
    layout: PhantomData<L>,
}

/// The calls of a join. Its layouts have no public trait, so each gets a copy.
macro_rules! drive { ([$($widths:tt)*] $layout:ty) => { impl<$($widths)*> Driver<'_, $layout> {
    fn run<H: JoinHasher>(mut self, join: Join<H, $layout>, ops: &[Op]) -> Result<(), Error> {
        let (mut ops, mut joins) = (ops.iter(), vec![join]);
        for op in ops.by_ref().take_while(|op| !matches!(op, Op::EndBuild)).chain([&Op::Send(0)]) {
            let count = joins.len();
            match op {
                Op::Send(number) => self.send_to_build(&mut joins[number % count])?,
                Op::Sibling if count < MAX_SIBLINGS => {
                    let sibling = unless_refused(joins[count - 1].sibling())?;
                    joins.extend(sibling);
                }
                other => self.apply(other),
            }
        }
        let are_together = joins.len() > 1;
        // Each probe has the number of its answers, which those that finish together share.
        let finished = joins.into_iter().map(|join| Ok((join.finish()?, 0)));
        let mut probes = finished.collect::<Result<Vec<_>, Error>>()?;
        let is_unique = self.build.values().all(|values| values.len() == 1);
        assert_ne!(probes[0].0.keys_unique(), Some(!is_unique));

        let (mut answers, mut waiting) = (vec![Answers::default()], Vec::new());
        for op in ops.chain([&Op::Send(0)]) {
            let count = probes.len();
            match op {
                Op::Send(number) => self.send_to_probe(&mut probes[number % count], &mut answers)?,
                Op::EndBuild => self.send_to_probe(&mut probes[0], &mut answers)?,
                Op::Sibling => match probes[0].0.sibling() {
                    // A join whose sibling was refused counts as having siblings.
                    Err(Error::BadOption { .. }) => {}
                    sibling => {
                        let kind = self.options.kind;
                        let has_marks = gives_build_row(kind, true) || gives_build_row(kind, false);
                        assert!(!are_together && !has_marks);
                        probes.extend(unless_refused(sibling)?.map(|probe| (probe, answers.len())));
                        answers.resize_with(answers.len() + probes.len() - count, Answers::default);
                    }
                },
                Op::Finish(number) if count > 1 => {
                    let (probe, own) = probes.remove(number % count);
                    let mut remaining = probe.finish()?;
                    if !are_together {
                        self.read(&mut remaining, &[], &mut answers[own])?;
                        continue;
                    }
                    assert_eq!(Cursor::step(&mut remaining, 1)?, Step::Waiting);
                    assert_eq!(remaining.next_row().err(), Some(Error::WouldBlock));
                    waiting.extend((number % 2 == 0).then_some((remaining, own)));
                }
                other => self.apply(other),
            }
        }
        for (probe, own) in probes {
            waiting.push((probe.finish()?, own));
        }
        // In turns, so that each takes partitions while the others are in the middle of theirs.
        while !waiting.is_empty() {
            let number = self.calls / 23 % waiting.len();
            let (remaining, own) = &mut waiting[number];
            if self.call(remaining, &mut answers[*own])? == Next::End {
                drop(waiting.remove(number));
            }
        }
        answers.into_iter().for_each(|answers| answers.check(self.options, &self.build, true));
        Ok(())
    }

    fn send_to_build<H: JoinHasher>(&mut self, join: &mut Join<H, $layout>) -> Result<(), Error> {
        let rows = mem::take(&mut self.queued);
        let mut rest = &rows[..];
        while !rest.is_empty() {
            let fitting = rest.iter().take_while(|row| self.fits(row)).count();
            let pushed = match rest {
                [(key, value)] => join.push(key, value).map_err(|error| (0, error)),
                _ => join
                    .push_batch(rest.iter().map(|(key, value)| (key, value)))
                    .map_err(|stop| (stop.applied, stop.error)),
            };
            match pushed {
                Ok(()) => assert_eq!(fitting, rest.len(), "a long row was taken"),
                Err((applied, Error::RecordTooLarge { .. } | Error::WrongWidth { .. })) => {
                    assert_eq!(applied, fitting);
                }
                Err((_, error)) => {
                    assert_eq!(join.push(b"", b""), Err(error), "the failure did not latch");
                    return Err(error);
                }
            }
            for (key, value) in &rest[..fitting] {
                self.build.entry(key.clone()).or_default().push(value.clone());
            }
            rest = rest.get(fitting + 1..).unwrap_or_default();
        }
        Ok(())
    }

    fn send_to_probe<H: JoinHasher>(
        &mut self,
        (probe, own): &mut (Probe<H, $layout>, usize),
        answers: &mut [Answers],
    ) -> Result<(), Error> {
        let (rows, answers) = (mem::take(&mut self.queued), &mut answers[*own]);
        rows.iter().filter(|row| self.fits(row)).for_each(|row| answers.expect(row));
        self.read(&mut probe.matches(rows.iter().map(|(key, value)| (key, value))), &rows, answers)
    }
} } }

drive!([] Variable);
drive!([const KEY: usize, const VALUE: usize] Fixed<KEY, VALUE>);

impl<'a, L> Driver<'a, L> {
    fn new(pool: &'a Pool, options: Options, widths: Option<(usize, usize)>) -> Self {
        let (rivals, queued, build) = (Rivals::new(pool), Vec::new(), Build::new());
        Self { options, rivals, queued, build, widths, calls: 0, layout: PhantomData }
    }

    /// Applies an operation that does not call the join.
    fn apply(&mut self, op: &Op) {
        match op {
            Op::Row(key, value) => self.queued.push((key.clone(), value.clone())),
            Op::Now(rival) => self.rivals.act(*rival),
            Op::Later(results, rival) => self.rivals.plan(*results, *rival),
            Op::Send(_) | Op::EndBuild | Op::Sibling | Op::Finish(_) => {}
        }
    }

    fn fits(&self, (key, value): &Pair) -> bool {
        match self.widths {
            Some(widths) => (key.len(), value.len()) == widths,
            None => key.len() + value.len() <= self.options.max_record_bytes,
        }
    }

    /// Reads `cursor` to its end. It has been given `rows`.
    fn read(
        &mut self,
        cursor: &mut dyn Cursor,
        rows: &[Pair],
        answers: &mut Answers,
    ) -> Result<(), Error> {
        let (taken, mut refused) = (rows.iter().filter(|row| self.fits(row)).count(), 0);
        loop {
            match self.call(cursor, answers)? {
                Next::Rows | Next::Working => {}
                Next::Deferred(rows) => assert!((1..=taken as u64).contains(&rows)),
                Next::Refused => refused += 1,
                Next::End => break,
            }
        }
        assert_eq!(taken + refused, rows.len());
        Ok(())
    }

    /// Calls `cursor` once: in turn by rows, by columns and after a small step.
    fn call(&mut self, cursor: &mut dyn Cursor, answers: &mut Answers) -> Result<Next, Error> {
        self.calls += 1;
        let (by_steps, by_columns) = (self.calls % 7 < 4, self.calls % 5 < 2);
        let step = if by_steps { cursor.step(self.calls % 700) } else { Ok(Step::Ready) };
        let mut record = |found: Found<'_>| {
            // Rivals act before the row is checked: it must stay valid whatever they do.
            self.rivals.after_result();
            answers.record(found);
        };
        let next = step.and_then(|step| match step {
            Step::Ready => cursor.next(by_columns, &mut record),
            Step::Working => Ok(Next::Working),
            _ => panic!("a cursor waits for a sibling that has ended"),
        });
        match next {
            Ok(Next::Working) => self.rivals.after_result(),
            Ok(Next::End) => {
                assert_eq!(cursor.next(true, &mut |_| panic!("a row after the end"))?, Next::End);
            }
            Ok(_) => {}
            Err(Error::RecordTooLarge { .. } | Error::WrongWidth { .. }) => {
                return Ok(Next::Refused);
            }
            Err(error) => {
                assert_eq!(cursor.next(false, &mut record), Err(error), "it did not latch")
            }
        }
        next
    }
}

/// A sibling, unless there was no memory for it.
fn unless_refused<T>(sibling: Result<T, Error>) -> Result<Option<T>, Error> {
    match sibling {
        Err(Error::OverBudget { .. } | Error::AllocatorRefused { .. }) => Ok(None),
        other => other.map(Some),
    }
}
