//! The build side: all in one table, or all in partitions on the store.

use super::{JoinKind, scatter::Scatter};
use crate::{
    KeyHasher, Pool, Spill,
    block::{Frame, Run, Sizing, Tape},
    error::{Result, check_record},
    map::{Table, pipeline},
    memory::{Boxed, Failure, Operator, PoolVec, Shared, Spillable, sync::AtomicUsize},
};

/// A [`KeyHasher`] that a [`Join`](crate::Join) can share between threads. It needs no `impl`.
pub trait JoinHasher: KeyHasher + Clone + Send + Sync + 'static {}

impl<H: KeyHasher + Clone + Send + Sync + 'static> JoinHasher for H {}

/// What the probes of one join share.
pub(super) struct Common<H: JoinHasher> {
    pub(super) build: Operator<Build<H>>,
    pub(super) kind: JoinKind,
    pub(super) hasher: H,
    pub(super) sizing: Sizing,
    pub(super) name: &'static str,
    /// How many probes there are, to divide memory between.
    pub(super) probes: AtomicUsize,
    pub(super) pool: Pool,
    pub(super) spill: Spill,
}

impl<H: JoinHasher> Common<H> {
    /// The bytes of the build side's reserve.
    pub(super) fn bytes(sizing: &Sizing) -> usize {
        Shared::<Self>::bytes_in::<Pool>()
            + Operator::<Build<H>>::BYTES
            + size_of::<Table>()
            + Table::reserve_bytes(sizing)
            + Scatter::bytes(sizing)
            + sizing.fan_out * size_of::<Run>()
    }
}

pub(super) struct Build<H> {
    kind: JoinKind,
    hasher: H,
    max_record: usize,
    table: Boxed<Table>,
    /// The bytes of the table that are reserve.
    table_reserve: usize,
    scatter: Boxed<Scatter>,
    /// The partitions, once the side is both spilled and sealed.
    runs: PoolVec<Run>,
    is_spilled: bool,
    is_sealed: bool,
    keys_unique: Option<bool>,
}

impl<H: JoinHasher> Build<H> {
    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        kind: JoinKind,
        hasher: H,
    ) -> Result<Self> {
        let table =
            Boxed::new(pool, || Table::for_operator(pool), |table| table.allocate_reserve(sizing))?;
        Ok(Self {
            kind,
            hasher,
            max_record: sizing.max_record,
            table_reserve: table.bytes(),
            table,
            scatter: Scatter::new(pool, spill, sizing)?,
            runs: PoolVec::filled(pool, sizing.fan_out)?,
            is_spilled: false,
            is_sealed: false,
            keys_unique: Some(true),
        })
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<(), Failure> {
        self.push_hashed(self.hasher.hash(key), key, value)
    }

    #[inline]
    pub(super) fn push_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        rows: impl Iterator<Item = (K, V)>,
        applied: &mut usize,
    ) -> Result<(), Failure> {
        let pushed = pipeline(
            self,
            |build| &build.table,
            rows,
            |build, (key, _)| build.hasher.hash(key.as_ref()),
            |build, (key, value), _| key.as_ref().len() + value.as_ref().len() > build.max_record,
            #[inline(always)]
            |build, _, hash, (key, value)| build.push_hashed(hash, key.as_ref(), value.as_ref()),
        );
        *applied += pushed.as_ref().map_or_else(|stopped| stopped.applied, |&count| count);
        pushed.map(drop).map_err(|stopped| stopped.failure())
    }

    #[inline(always)]
    fn push_hashed(&mut self, hash: u64, key: &[u8], value: &[u8]) -> Result<(), Failure> {
        check_record(key, value, self.max_record).map_err(Failure::Refusal)?;
        let row = Frame::new(key, if self.kind.gives_pairs() { value } else { &[] });
        if !self.is_spilled {
            match insert(&mut self.table, self.kind, hash, key, row.value) {
                Ok(is_new) => {
                    self.keys_unique = self.keys_unique.map(|unique| unique & is_new);
                    return Ok(());
                }
                Err(error) if error.is_out_of_room() => self.spill()?,
                Err(error) => return Err(error.into()),
            }
        }
        // This key is compared with no other, so only a known duplicate still settles it.
        self.keys_unique = self.keys_unique.filter(|unique| !unique);
        Ok(self.scatter.push(hash, row)?)
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        self.is_spilled = true;
        self.table.drain(|record| {
            let row = Frame::new(record.key(), record.value());
            self.scatter.push(self.hasher.hash(row.key), row)
        })?;
        self.finish_runs()
    }

    /// Ends the input, and says whether its keys are unique, if that is known.
    pub(super) fn seal(&mut self) -> Result<Option<bool>> {
        self.is_sealed = true;
        self.finish_runs()?;
        Ok(self.keys_unique)
    }

    fn finish_runs(&mut self) -> Result<()> {
        if self.is_spilled && self.is_sealed {
            self.scatter.finish(|partition, run| self.runs[partition] = run)?;
        }
        Ok(())
    }

    /// The table, unless it has been spilled.
    pub(super) fn table(&self) -> Option<&Table> {
        (!self.is_spilled).then_some(&self.table)
    }

    pub(super) fn run(&self, partition: usize) -> Run {
        self.runs[partition]
    }

    pub(super) fn tape(&self) -> &Tape {
        &self.scatter.tape
    }
}

impl<H: JoinHasher> Spillable for Build<H> {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        if self.table.bytes() > self.table_reserve {
            self.spill()?;
        }
        self.scatter.narrow()
    }
}

/// Adds a build row to `table`, if `kind` has a use for it. Returns whether its key is new.
#[inline(always)]
pub(super) fn insert(
    table: &mut Table,
    kind: JoinKind,
    hash: u64,
    key: &[u8],
    value: &[u8],
) -> Result<bool> {
    let place = table.locate(hash, key);
    let is_new = place.last.is_none();
    if is_new || kind.gives_pairs() {
        table.append(place, key, value)?;
    }
    Ok(is_new)
}
