//! The build side: all in one table, or all in partitions on the store.

use super::kind::JoinKind;
use crate::{
    block::{Frame, Run, Spill, Tape, Variable},
    error::{Failure, Result, check_record},
    map::{KeyHasher, Table, pipeline, settle},
    memory::{Boxed, Pool, Request, sync::AtomicUsize},
    operator::{Budget, Operator, Sizing, Spillable},
    partition::{Partitioner, SharedRuns},
};

/// A [`KeyHasher`] that a [`Join`](crate::Join) can share between threads. It needs no `impl`.
pub trait JoinHasher: KeyHasher + Clone + Send + Sync + 'static {}

impl<H: KeyHasher + Clone + Send + Sync + 'static> JoinHasher for H {}

/// What the probes of one join share.
pub(super) struct SharedJoin<H: JoinHasher> {
    pub(super) build: Operator<BuildSide<H>>,
    pub(super) kind: JoinKind,
    pub(super) hasher: H,
    pub(super) sizing: Sizing,
    pub(super) name: &'static str,
    /// How many probes there are, to divide memory between.
    pub(super) probes: AtomicUsize,
    pub(super) pool: Pool,
    pub(super) spill: Spill,
}

/// Probes read the build side's partitions from its tape. It is their only writer.
impl<H: JoinHasher> SharedRuns for SharedJoin<H> {
    fn with_run<R>(
        &self,
        writer: usize,
        partition: usize,
        read: impl FnOnce(Run, &Tape) -> Result<R>,
    ) -> Result<Option<R>> {
        self.build.read(|BuildSide { partitions, .. }| {
            (writer == 0).then(|| read(partitions.run(partition), &partitions.tape)).transpose()
        })
    }
}

pub(super) struct BuildSide<H> {
    kind: JoinKind,
    hasher: H,
    max_record: usize,
    table: Boxed<Table>,
    /// The bytes of the table that are reserve.
    table_reserve: usize,
    pub(super) partitions: Boxed<Partitioner<Variable, 1>>,
    is_spilled: bool,
    is_sealed: bool,
    keys_unique: Option<bool>,
}

impl<H: JoinHasher> BuildSide<H> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let partitions = Partitioner::<Variable, 1>::reserve(sizing, sizing.fan_out);
        [Operator::<Self>::BYTES, size_of::<Table>(), sizing.table_bytes, partitions].iter().sum()
    }

    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        kind: JoinKind,
        hasher: H,
    ) -> Result<Self> {
        let table = Boxed::new(pool, sizing.table(pool)?)?;
        let mut partitions = Partitioner::new(pool, spill, sizing, sizing.fan_out)?;
        partitions.begin_split(0, sizing.fan_out, u64::MAX);
        Ok(Self {
            kind,
            hasher,
            max_record: sizing.max_record,
            table_reserve: table.bytes(),
            table,
            partitions,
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
            |build| &*build.table,
            rows,
            |build, (key, _)| build.hasher.hash(key.as_ref()),
            |build, (key, value), _| key.as_ref().len() + value.as_ref().len() > build.max_record,
            #[inline(always)]
            |build, _, hash, (key, value)| build.push_hashed(hash, key.as_ref(), value.as_ref()),
        );
        settle(pushed, applied)
    }

    #[inline(always)]
    fn push_hashed(&mut self, hash: u64, key: &[u8], value: &[u8]) -> Result<(), Failure> {
        check_record(key, value, self.max_record).map_err(Failure::Refusal)?;
        let row = Frame::new(key, if self.kind.gives_pairs() { value } else { &[] });
        if !self.is_spilled {
            match insert(&mut self.table, self.kind, hash, row, Request::Required) {
                Ok(is_new) => {
                    self.keys_unique = self.keys_unique.map(|unique| unique & is_new);
                    return Ok(());
                }
                Err(error) if error.is_out_of_room() => self.spill()?,
                Err(error) => return Err(error.into()),
            }
        }
        // Spilled keys are not compared, so uniqueness is unknown unless a duplicate has been seen.
        self.keys_unique = self.keys_unique.filter(|unique| !unique);
        Ok(self.partitions.push(hash, row)?)
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        self.is_spilled = true;
        self.table.drain(|key, value| {
            self.partitions.push(self.hasher.hash(key), Frame::new(key, value))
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
            self.partitions.end_side(0, &mut { Budget::UNLIMITED })?;
        }
        Ok(())
    }

    /// The table, unless it has been spilled.
    pub(super) fn table(&self) -> Option<&Table> {
        (!self.is_spilled).then_some(&self.table)
    }
}

impl<H: JoinHasher> Spillable for BuildSide<H> {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        if self.table.bytes() > self.table_reserve {
            self.spill()?;
        }
        self.partitions.narrow()
    }
}

/// Adds a build row to `table`, if `kind` has a use for it. Returns whether its key is new.
#[inline(always)]
pub(super) fn insert(
    table: &mut Table,
    kind: JoinKind,
    hash: u64,
    row: Frame<'_>,
    request: Request,
) -> Result<bool> {
    let place = table.locate(hash, row.key);
    let is_new = place.last.is_none();
    if is_new || kind.gives_pairs() {
        table.append(place, row.key, row.value, request)?;
    }
    Ok(is_new)
}
