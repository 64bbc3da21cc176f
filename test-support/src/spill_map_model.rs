//! Runs a list of operations on a [`SpillMap`], and checks each answer against a `BTreeMap`.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    task::Waker,
};

use fastrand::Rng;
use spillmap::{BatchError, Entries, Error, Fixed, SpillMap, Step, Variable};

use crate::{Pair, Rig, Rival, Rivals, awkward_rows, colliding_hasher};

/// A row layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
#[expect(missing_docs, reason = "the names give the bytes of a key and of a value")]
pub enum Widths {
    Variable,
    Key8,
    Key5Value41,
}

/// Every [`Call`].
pub const CALLS: [Call; 7] = {
    use Call::*;
    [Insert, InsertIfAbsent, InsertBatch, Remove, Get, ContainsKey, GetBatch]
};

/// A method of the map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
#[expect(missing_docs, reason = "they are the methods' names")]
pub enum Call {
    Insert,
    InsertIfAbsent,
    InsertBatch,
    Remove,
    Get,
    ContainsKey,
    GetBatch,
}

/// One step. Any list of them is valid: the map is finished at its end.
#[derive(Clone, Debug)]
pub enum Op {
    /// Makes a call for each row, or one batch of them all.
    Calls(Call, Vec<Pair>),
    /// Takes steps of this many bytes until merging has caught up, and checks the store's size.
    CatchUp(usize),
    /// A rival acts at once.
    Now(Rival),
    /// A rival acts between the cursor's calls, this many results after the previous such act.
    Later(usize, Rival),
    /// The cursor takes steps of this many bytes, each of which counts as a result for `Later`.
    Steps(usize),
}

/// The options of the map.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// With the default of `None`, a long row may be refused for lack of memory.
    pub max_record_bytes: Option<usize>,
    /// The number of different hashes, if they are to collide.
    pub hashes: Option<u8>,
    /// With fixed widths, most rows are cut or padded to fit.
    pub widths: Widths,
}

/// Runs `ops` on a new map, which has the rig to itself.
///
/// # Errors
///
/// That of making the map, or its first failure of the store.
///
/// # Panics
///
/// If an answer or a refusal is wrong, if a call does too much I/O or the store holds too much, if
/// the map fails for another reason once it has started, or if it goes on after a failure.
pub fn check(rig: &Rig, options: Options, ops: &[Op]) -> Result<(), Error> {
    let hasher: Hasher = match options.hashes {
        Some(hashes) => Box::new(colliding_hasher(hashes)),
        None => Box::new(|key| BuildHasherDefault::<DefaultHasher>::new().hash_one(key)),
    };
    let builder = SpillMap::builder(&rig.pool, &rig.spill).hasher(hasher);
    let builder = options.max_record_bytes.into_iter().fold(builder, |b, n| b.max_record_bytes(n));
    let (map, widths): (Box<dyn Subject>, _) = match options.widths {
        Widths::Variable => (Box::new(builder.build()?), None),
        Widths::Key8 => (Box::new(builder.fixed_width::<8, 0>().build()?), Some((8, 0))),
        Widths::Key5Value41 => (Box::new(builder.fixed_width::<5, 41>().build()?), Some((5, 41))),
    };
    let (limit, rivals) = (rig.pool.limit(), Rivals::new(&rig.pool));
    let driver = Driver { rig, options, widths, limit, map, rivals, model: BTreeMap::new() };
    driver.run(ops).inspect_err(crate::assert_is_from_store)
}

/// Calls of every kind on about `rows` awkward rows, often with rivals.
pub fn random_ops(seed: u64, rows: usize, max_record_bytes: usize) -> Vec<Op> {
    let random = &mut Rng::with_seed(seed);
    let rival_odds = [2, 10, usize::MAX][random.usize(..3)];
    let rows = awkward_rows(random, rows, max_record_bytes);
    let (mut ops, mut used) = (Vec::new(), 0);
    while used < rows.len() {
        let len = random.usize(1..=1 + (rows.len() >> random.clone().u32(3..12)));
        let call = CALLS[random.usize(..CALLS.len())];
        // Only inserts move on, so the other calls mostly meet keys that are there.
        let is_insert = matches!(call, Call::Insert | Call::InsertIfAbsent | Call::InsertBatch);
        let start = if is_insert && random.u8(..4) > 0 { used } else { random.usize(..=used) };
        let end = rows.len().min(start + len);
        used = used.max(if is_insert { end } else { 0 });
        ops.push(Op::Calls(call, rows[start..end].into()));
        if random.usize(..rival_odds) == 0 {
            ops.push(Op::Now(Rival::random(random)));
        } else if random.u8(..40) == 0 {
            ops.push(Op::CatchUp(1 << random.u32(..20)));
        }
    }
    if random.u8(..4) == 0 {
        let kept = random.usize(..=rows.len() / 4);
        ops.extend([Op::Calls(Call::Remove, rows[kept..].into()), Op::CatchUp(usize::MAX)]);
    }
    if random.bool() {
        ops.push(Op::Steps(1 << random.u32(..16)));
    }
    ops.extend((0..seed % 4).map(|_| Op::Later(random.usize(..100), Rival::random(random))));
    ops
}

type Hasher = Box<dyn Fn(&[u8]) -> u64 + Send>;
/// What a call says: a value, or an empty one for `true`.
type Answer = Option<Vec<u8>>;
type Entry<'a> = (&'a [u8], &'a [u8]);

/// A map of any layout.
trait Subject {
    /// Makes the call for a batch of `rows`, or else for the first, and adds its `answers`.
    fn call(&mut self, call: Call, rows: &[Pair], answers: &mut Vec<Answer>) -> Result<(), Error>;
    fn step(&mut self, bytes: usize) -> Result<Step, Error>;
    fn finish(self: Box<Self>) -> Result<Box<dyn Cursor>, Error>;
}

trait Cursor {
    fn step(&mut self, bytes: usize) -> Result<Step, Error>;
    fn next(&mut self) -> Result<Option<Entry<'_>>, Error>;
}

macro_rules! subjects {
    ($($layout:ty),*) => {$(
        impl Subject for SpillMap<Hasher, $layout> {
            fn call(
                &mut self,
                call: Call,
                rows: &[Pair],
                answers: &mut Vec<Answer>,
            ) -> Result<(), Error> {
                let (key, value) = &rows[0];
                let mut say = |position, answer| {
                    assert_eq!(position, answers.len());
                    answers.push(answer);
                };
                let outcome: Result<(), BatchError> = match call {
                    Call::Insert => Ok(say(0, self.insert(key, value).map(|()| None)?)),
                    Call::Remove => Ok(say(0, self.remove(key).map(|()| None)?)),
                    Call::Get => Ok(say(0, self.get(key)?.map(Vec::from))),
                    Call::ContainsKey => Ok(say(0, self.contains_key(key)?.then(Vec::new))),
                    Call::InsertIfAbsent => {
                        Ok(say(0, self.insert_if_absent(key, value)?.then(Vec::new)))
                    }
                    Call::InsertBatch => {
                        self.insert_if_absent_batch(rows, |at, is_new| say(at, is_new.then(Vec::new)))
                    }
                    Call::GetBatch => {
                        let keys: Vec<_> = rows.iter().map(|(key, _)| key).collect();
                        self.get_batch(&keys, |at, value| say(at, value.map(Vec::from)))
                    }
                };
                Ok(outcome.inspect_err(|stop| assert_eq!(stop.applied, answers.len()))?)
            }

            fn step(&mut self, bytes: usize) -> Result<Step, Error> {
                self.step(bytes)
            }

            fn finish(self: Box<Self>) -> Result<Box<dyn Cursor>, Error> {
                Ok(Box::new(Self::finish(*self)?))
            }
        }

        impl Cursor for Entries<Hasher, $layout> {
            fn step(&mut self, bytes: usize) -> Result<Step, Error> {
                self.step(bytes, Waker::noop())
            }

            fn next(&mut self) -> Result<Option<Entry<'_>>, Error> {
                self.next_record()
            }
        }
    )*};
}

subjects!(Variable, Fixed<8, 0>, Fixed<5, 41>);

struct Driver<'a> {
    rig: &'a Rig,
    options: Options,
    widths: Option<(usize, usize)>,
    /// The limit at the start.
    limit: usize,
    map: Box<dyn Subject>,
    rivals: Rivals<'a>,
    model: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Driver<'_> {
    fn run(mut self, ops: &[Op]) -> Result<(), Error> {
        let mut step_bytes = None;
        for op in ops {
            let mut result = Ok(());
            match *op {
                Op::Calls(call, ref rows) => result = self.calls(call, rows),
                Op::CatchUp(bytes) => result = self.catch_up(bytes),
                Op::Now(rival) => self.rivals.act(rival),
                Op::Later(results, rival) => self.rivals.plan(results, rival),
                Op::Steps(bytes) => step_bytes = Some(bytes),
            }
            if let Err(error) = result {
                let get = self.map.call(Call::Get, &[Pair::default()], &mut Vec::new());
                assert_eq!((get, self.map.finish().err()), (Err(error), Some(error)));
                return Err(error);
            }
        }
        self.read(step_bytes)
    }

    fn max_record_bytes(&self) -> usize {
        self.options.max_record_bytes.unwrap_or(self.limit / 64)
    }

    /// The most I/O of a step, or of a call on one key.
    fn max_traffic(&self) -> u64 {
        let is_promised =
            self.options.hashes.is_none() && self.max_record_bytes() <= self.limit / 64;
        if is_promised { 2 * self.limit as u64 } else { u64::MAX }
    }

    /// Gives all but a few rows the widths, if there are any.
    fn fit(&self, (key, value): &Pair) -> Pair {
        let (mut key, mut value) = (key.clone(), value.clone());
        if let Some((key_width, value_width)) = self.widths.filter(|_| value.len() != 23) {
            key.reverse();
            key.resize(key_width, 0);
            value.resize(value_width, 0);
        }
        (key, value)
    }

    fn calls(&mut self, call: Call, rows: &[Pair]) -> Result<(), Error> {
        let rows: Vec<_> = rows.iter().map(|row| self.fit(row)).collect();
        let mut rest = &rows[..];
        while !rest.is_empty() {
            let is_batch = matches!(call, Call::InsertBatch | Call::GetBatch);
            let most = if is_batch { u64::MAX } else { self.max_traffic() };
            let mut answers = Vec::new();
            let result = bounded(self.rig, most, || self.map.call(call, rest, &mut answers));
            for answer in answers {
                let row = rest.split_off_first().unwrap();
                assert!(!self.is_invalid(call, row), "{call:?} took {row:?}");
                assert_eq!(answer, self.apply(call, row), "{call:?} of {:?}", row.0);
            }
            let Err(error) = result else { continue };
            let row = rest.split_off_first().unwrap();
            let is_rightly_refused = match error {
                Error::RecordTooLarge { .. } | Error::WrongWidth { .. } => {
                    self.is_invalid(call, row)
                }
                Error::OverBudget { .. } | Error::AllocatorRefused { .. } => {
                    self.options.max_record_bytes.is_none() && row.0.len() + row.1.len() > 4 << 10
                }
                _ => return Err(error),
            };
            assert!(is_rightly_refused, "{call:?} of {:?}: {error}", row.0);
        }
        Ok(())
    }

    fn is_invalid(&self, call: Call, (key, value): &Pair) -> bool {
        let has_value = matches!(call, Call::Insert | Call::InsertIfAbsent | Call::InsertBatch);
        match self.widths {
            Some(widths) => key.len() != widths.0 || has_value && value.len() != widths.1,
            None => has_value && key.len() + value.len() > self.max_record_bytes(),
        }
    }

    /// Makes the call on the model.
    fn apply(&mut self, call: Call, (key, value): &Pair) -> Answer {
        match call {
            Call::Insert => self.model.insert(key.clone(), value.clone()).and(None),
            Call::Remove => self.model.remove(key).and(None),
            Call::Get | Call::GetBatch => self.model.get(key).cloned(),
            Call::ContainsKey => self.model.contains_key(key).then(Vec::new),
            Call::InsertIfAbsent | Call::InsertBatch => {
                let is_new = !self.model.contains_key(key);
                self.model.entry(key.clone()).or_insert_with(|| value.clone());
                is_new.then(Vec::new)
            }
        }
    }

    fn catch_up(&mut self, bytes: usize) -> Result<(), Error> {
        while bounded(self.rig, self.max_traffic(), || self.map.step(bytes))? != Step::Ready {}
        let live: usize = self.model.iter().map(|(key, value)| key.len() + value.len()).sum();
        let stored = self.rig.spill.bytes_in_use() as usize;
        let is_compact = stored <= 3 * live + self.limit || self.options.hashes.is_some();
        assert!(is_compact, "{stored} bytes are stored for {live}");
        Ok(())
    }

    fn read(mut self, step_bytes: Option<usize>) -> Result<(), Error> {
        let most = self.max_traffic();
        let mut cursor = self.map.finish()?;
        let error = loop {
            self.rivals.after_result();
            match step_bytes.map(|bytes| bounded(self.rig, most, || cursor.step(bytes))) {
                Some(Ok(Step::Working)) => continue,
                Some(Err(error)) => break error,
                _ => {}
            }
            match cursor.next() {
                Ok(Some((key, value))) => {
                    assert_eq!(Some(value), self.model.remove(key).as_deref(), "entry {key:?}");
                }
                Ok(None) => {
                    assert_eq!((self.model.len(), cursor.next()), (0, Ok(None)));
                    assert_eq!(self.rig.spill.bytes_in_use(), 0);
                    return Ok(());
                }
                Err(error) => break error,
            }
        };
        assert_eq!(cursor.next(), Err(error));
        Err(error)
    }
}

/// Runs `call`, which may read and write `most` bytes.
fn bounded<R>(rig: &Rig, most: u64, call: impl FnOnce() -> R) -> R {
    let traffic = || rig.spill.bytes_read() + rig.spill.bytes_written();
    let (before, result) = (traffic(), call());
    assert!(traffic() - before <= most, "a call did {} bytes of I/O", traffic() - before);
    result
}
