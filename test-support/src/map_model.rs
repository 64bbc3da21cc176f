//! Drives a [`Map`] with a list of operations, and compares every result with a `BTreeMap` and a
//! list in insertion order.
//!
//! Any values of [`Options`] and [`Op`] are valid, and the pool's allocator and the store may fail
//! at any call.

use std::{collections::BTreeMap, iter::repeat_with};

use fastrand::Rng;
use spillmap::{BatchError, Drain, Error, KeyHasher, Map, MapBuilder, Pool, Spill};

type Bytes = Vec<u8>;

/// A hash function, from good to useless.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
pub enum Hasher {
    /// The pool's.
    Default,
    /// A key's first byte.
    FirstByte,
    /// A key's length.
    Length,
    /// The same for every key.
    Constant(u64),
}

/// How the map is built.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
pub struct Options {
    /// The hash function.
    pub hasher: Hasher,
    /// Pages grow to `64 << (page_shift % 8)` bytes.
    pub page_shift: u8,
    /// The load factor is `1 + load % 63` sixty-fourths.
    pub load: u8,
    /// The index starts with `64 << (initial_shift % 3)` slots.
    pub initial_shift: u8,
    /// If set, the index doubles at most `doublings % 4` times.
    pub doublings: Option<u8>,
    /// Whether lookups are counted.
    pub metrics: bool,
}

/// One step.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "arbitrary", derive(arbitrary::Arbitrary))]
pub enum Op {
    /// Appends a value to a key.
    Append(Bytes, Bytes),
    /// Looks a key up in every way.
    Get(Bytes),
    /// Reads a key's entry, changes all of its values, and appends one if there is one.
    Entry(Bytes, Option<Bytes>),
    /// Changes a key's first value, if it has one.
    Update(Bytes),
    /// Changes a key's first value, which is the given one if the key is new.
    Upsert(Bytes, Bytes),
    /// Looks keys up in a batch.
    GetBatch(Vec<Bytes>),
    /// Upserts keys in a batch.
    UpdateBatch(Vec<Bytes>, Bytes),
    /// Appends records in a batch.
    AppendBatch(Vec<(Bytes, Bytes)>),
    /// Sets the limit to this many bytes over what is in use, or with `None` back to the first.
    Limit(Option<i16>),
    /// Resets the map.
    Reset,
    /// Drains the map and starts a new one.
    Drain {
        /// Before each record in turn, the bytes to reclaim.
        reclaims: Vec<u16>,
        /// If set, the drain is dropped after this many records.
        stop_after: Option<u16>,
    },
}

/// What a run reached, so that a test can tell that it was worth running.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reached {
    /// Records that were added.
    pub records: usize,
    /// Calls that were refused for want of room.
    pub refusals: usize,
    /// Records that were drained.
    pub drained: usize,
}

/// Applies `ops` to a new map, and panics at any difference from the model. The pool's limit is as
/// it began on return.
///
/// Each operation is taken just before it is applied, so the iterator can arrange faults.
pub fn run(
    pool: &Pool,
    spill: &Spill,
    options: Options,
    ops: impl IntoIterator<Item = Op>,
) -> Reached {
    let mut driver = Driver { pool, spill, limit: pool.limit(), model: Model::default() };
    let first_byte = |key: &[u8]| key.first().map_or(0, |&byte| u64::from(byte));
    let builder = || options.builder(pool);
    match options.hasher {
        Hasher::Default => driver.run(builder, ops),
        Hasher::FirstByte => driver.run(|| builder().hasher(first_byte), ops),
        Hasher::Length => driver.run(|| builder().hasher(|key: &[u8]| key.len() as u64), ops),
        Hasher::Constant(hash) => driver.run(|| builder().hasher(move |_: &[u8]| hash), ops),
    }
    pool.set_limit(driver.limit);
    driver.model.reached
}

impl Options {
    /// Options from a seeded generator.
    pub fn random(random: &mut Rng) -> Self {
        let constant = Hasher::Constant(random.u64(..) * u64::from(random.bool()));
        let hashers =
            [Hasher::Default, Hasher::Default, Hasher::FirstByte, Hasher::Length, constant];
        Self {
            hasher: hashers[random.usize(..hashers.len())],
            page_shift: random.u8(..),
            load: random.u8(..),
            initial_shift: random.u8(..),
            doublings: (random.u8(..4) == 0).then(|| random.u8(..)),
            metrics: random.bool(),
        }
    }

    fn builder(self, pool: &Pool) -> MapBuilder<'_> {
        let capacity = 64 << (self.initial_shift % 3);
        let builder = Map::builder(pool)
            .page_size(64 << (self.page_shift % 8))
            .load_factor(1 + u32::from(self.load) % 63, 64)
            .initial_capacity(capacity)
            .metrics(self.metrics);
        match self.doublings {
            Some(doublings) => builder.max_capacity(capacity << (doublings % 4)),
            None => builder,
        }
    }
}

impl Op {
    /// An operation from a seeded generator.
    pub fn random(random: &mut Rng) -> Self {
        let batch_len = random.usize(..80);
        match random.u8(..100) {
            0..25 => Self::Append(key(random), value(random)),
            25..40 => Self::Get(key(random)),
            40..55 => Self::Entry(key(random), random.bool().then(|| value(random))),
            55..62 => Self::Update(key(random)),
            62..80 => Self::Upsert(key(random), value(random)),
            80..84 => Self::GetBatch(repeat_with(|| key(random)).take(batch_len).collect()),
            84..88 => Self::UpdateBatch(
                repeat_with(|| key(random)).take(batch_len).collect(),
                value(random),
            ),
            88..92 => Self::AppendBatch(
                repeat_with(|| (key(random), value(random))).take(batch_len).collect(),
            ),
            92..98 => Self::Limit((random.u8(..3) == 0).then(|| random.i16(-2000..20_000))),
            98 if random.bool() => Self::Reset,
            _ => Self::Drain {
                reclaims: repeat_with(|| random.u16(..) >> random.u8(..16))
                    .take(batch_len)
                    .collect(),
                stop_after: (random.u8(..4) == 0).then(|| random.u16(..100)),
            },
        }
    }
}

/// Zeros with at most one other byte, so that keys repeat, are prefixes of each other, and differ
/// at every position of every length that is compared in its own way.
fn key(random: &mut Rng) -> Bytes {
    let longest = if random.bool() { 5 } else { 40 };
    let mut key = vec![0; random.usize(..=longest)];
    if let Some(byte) = key.get_mut(random.usize(..longest)) {
        *byte = random.u8(..3);
    }
    key
}

fn value(random: &mut Rng) -> Bytes {
    let len = if random.u8(..60) == 0 { random.usize(..3000) } else { random.usize(..36) };
    repeat_with(|| random.u8(..)).take(len).collect()
}

/// The change that every update makes. No short run of them restores a value.
fn change(value: &mut [u8]) {
    value.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
}

#[derive(Default)]
struct Model {
    records: Vec<(Bytes, Bytes)>,
    /// Where each key's records are.
    positions: BTreeMap<Bytes, Vec<usize>>,
    reached: Reached,
}

impl Model {
    fn values(&self, key: &[u8]) -> Vec<&[u8]> {
        self.positions.get(key).into_iter().flatten().map(|&at| &self.records[at].1[..]).collect()
    }

    fn first(&self, key: &[u8]) -> Option<&[u8]> {
        self.positions.get(key).map(|positions| &self.records[positions[0]].1[..])
    }

    fn append(&mut self, key: &[u8], value: &[u8]) {
        self.positions.entry(key.to_vec()).or_default().push(self.records.len());
        self.records.push((key.to_vec(), value.to_vec()));
        self.reached.records += 1;
    }

    /// Changes the first `count` values of `key`.
    fn change(&mut self, key: &[u8], count: usize) {
        for &at in self.positions.get(key).into_iter().flatten().take(count) {
            change(&mut self.records[at].1);
        }
    }

    /// Follows a map that gave `value` for `key`, and changes it in both.
    fn upsert(&mut self, key: &[u8], default: &[u8], value: &mut [u8]) {
        if self.first(key).is_none() {
            self.append(key, default);
        }
        assert_eq!(Some(&*value), self.first(key));
        change(value);
        self.change(key, 1);
    }

    fn clear(&mut self) {
        self.records.clear();
        self.positions.clear();
    }

    fn refused(&mut self, error: Error) {
        let is_refusal = matches!(
            error,
            Error::OverBudget { .. } | Error::AllocatorRefused { .. } | Error::MapFull
        );
        assert!(is_refusal, "{error:?}");
        self.reached.refusals += 1;
    }

    /// How many of a batch of `len` took effect.
    fn applied(&mut self, result: Result<(), BatchError>, len: usize) -> usize {
        let Err(BatchError { applied, error, .. }) = result else { return len };
        assert!(applied < len);
        self.refused(error);
        applied
    }

    fn check_key(&self, map: &Map<impl KeyHasher>, key: &[u8]) {
        assert_eq!(map.get(key), self.first(key));
        assert_eq!(map.get_hashed(map.hashed(key)), self.first(key));
        assert_eq!(map.contains_key(key), self.first(key).is_some());
        assert_eq!(Vec::from_iter(map.get_all(key)), self.values(key));
    }

    fn check_all(&self, map: &Map<impl KeyHasher>) {
        assert!(map.iter().eq(self.records.iter().map(|(key, value)| (&key[..], &value[..]))));
        let firsts =
            self.records.iter().enumerate().filter(|(at, (key, _))| self.positions[key][0] == *at);
        assert!(map.keys().eq(firsts.map(|(_, (key, _))| key)));
        self.positions.keys().for_each(|key| self.check_key(map, key));
        let metrics = map.metrics();
        assert_eq!((metrics.keys, metrics.values), (self.positions.len(), self.records.len()));
        assert!(metrics.keys <= metrics.growth_threshold, "the index is overfull");
        assert!(metrics.used_bytes <= metrics.peak_bytes);
    }
}

struct Driver<'a> {
    pool: &'a Pool,
    spill: &'a Spill,
    limit: usize,
    model: Model,
}

impl<'a> Driver<'a> {
    fn run<H: KeyHasher>(
        &mut self,
        builder: impl Fn() -> MapBuilder<'a, H>,
        ops: impl IntoIterator<Item = Op>,
    ) {
        let mut current = None;
        for op in ops {
            if let Op::Limit(spare) = op {
                let near_used = |spare| self.pool.used().saturating_add_signed(isize::from(spare));
                self.pool.set_limit(spare.map_or(self.limit, near_used).min(self.limit));
            }
            match current.take().map_or_else(|| builder().build(), Ok) {
                Ok(map) => current = self.apply(map, op),
                Err(error) => self.model.refused(error),
            }
        }
        current.inspect(|map| self.model.check_all(map));
    }

    /// Gives the map back, unless it was drained.
    fn apply<H: KeyHasher>(&mut self, mut map: Map<H>, op: Op) -> Option<Map<H>> {
        let model = &mut self.model;
        match op {
            Op::Append(key, value) => match map.append(&key, &value) {
                Ok(()) => model.append(&key, &value),
                Err(error) => model.refused(error),
            },
            Op::Get(key) => model.check_key(&map, &key),
            Op::Entry(key, value) => {
                let mut entry = map.entry(&key);
                assert_eq!(entry.get(), model.first(&key));
                assert_eq!(Vec::from_iter(entry.values()), model.values(&key));
                entry.for_each_mut(change);
                model.change(&key, usize::MAX);
                if let Some(value) = value {
                    match entry.append(&value).inspect(|stored| assert_eq!(**stored, value)) {
                        Ok(_) => model.append(&key, &value),
                        Err(error) => model.refused(error),
                    }
                }
            }
            Op::Update(key) => {
                assert_eq!(map.get_mut(&key).map(change).is_some(), model.first(&key).is_some());
                model.change(&key, 1);
            }
            Op::Upsert(key, default) => match map.get_or_insert(&key, &default) {
                Ok(value) => model.upsert(&key, &default, value),
                Err(error) => {
                    assert_eq!(model.first(&key), None, "an update needs no memory");
                    model.refused(error);
                }
            },
            Op::GetBatch(keys) => {
                let mut found = Vec::new();
                map.get_batch(&keys, |position, value| found.push((position, value)));
                assert!(found.into_iter().eq(keys.iter().map(|key| model.first(key)).enumerate()));
            }
            Op::UpdateBatch(keys, default) => {
                let mut positions = Vec::new();
                let result = map.update_batch(&keys, &default, |position, value| {
                    positions.push(position);
                    model.upsert(&keys[position], &default, value);
                });
                assert!(positions.into_iter().eq(0..model.applied(result, keys.len())));
            }
            Op::AppendBatch(records) => {
                let result = map.append_batch(records.iter().map(|(key, value)| (key, value)));
                let applied = model.applied(result, records.len());
                records[..applied].iter().for_each(|(key, value)| model.append(key, value));
            }
            Op::Limit(_) => {}
            Op::Reset => {
                model.check_all(&map);
                map.reset();
                model.clear();
            }
            Op::Drain { reclaims, stop_after } => {
                model.check_all(&map);
                match Drain::new(map, self.spill) {
                    Ok(drain) => {
                        self.drain(drain, &reclaims, stop_after.map_or(usize::MAX, usize::from));
                        self.model.clear();
                        return None;
                    }
                    Err(refused) => {
                        model.refused(refused.error);
                        map = refused.value;
                    }
                }
            }
        }
        assert_eq!(map.key_count(), model.positions.len());
        assert_eq!(map.value_count(), model.records.len());
        assert_eq!(map.is_empty(), model.records.is_empty());
        Some(map)
    }

    fn drain(&mut self, mut drain: Drain, reclaims: &[u16], stop_after: usize) {
        let records = self.model.records.iter().map(|(key, value)| Some((&key[..], &value[..])));
        for (position, expected) in records.chain([None, None]).take(stop_after).enumerate() {
            self.pool.reclaim(reclaims.get(position).map_or(0, |&bytes| bytes.into()));
            match drain.next_record() {
                Ok(record) => assert_eq!(record, expected),
                Err(error) => {
                    crate::assert_is_from_store(&error);
                    return assert_eq!(drain.next_record(), Err(error));
                }
            }
            self.model.reached.drained += usize::from(expected.is_some());
        }
    }
}
