//! A map's state, its reserve, the calls on one key, and the flush.

use core::{iter, mem, ops::Range, task::Waker};

use super::{
    cache::Cache,
    policy::Buffers,
    reader::Position,
    run::{Totals, removal},
    runs::Runs,
    tables::{MapLayout, Recent},
    upkeep::Upkeep,
};
use crate::{
    block::{Frame, Spill},
    error::{Error, Failure, Result, check_width, verify},
    map::{KeyHasher, Table},
    memory::{Boxed, Page, Pool, Request},
    operator::{Budget, Enlarge, Operator, Produce, Results, Sizing, Spillable, Step},
};

/// The values in the table of removed keys. A key that is inserted again stays there, as `RESTORED`.
const REMOVED: &[u8] = &[1];
const RESTORED: &[u8] = &[0];

pub(super) struct State<H, L: MapLayout> {
    pub(super) hasher: H,
    pub(super) entries: Boxed<L::Table>,
    /// The keys that have been removed. A table cannot drop a key, so this overrules `entries`.
    removed: Boxed<Table>,
    pub(super) cache: Boxed<Cache<L::Table>>,
    pub(super) runs: Runs,
    pub(super) upkeep: Upkeep,
    /// After `finish`, if the map has no runs: the listed entries that the cursor has yet to give.
    unread: Option<Range<usize>>,
    /// After `finish`, if it has runs: how far the last two have been read.
    positions: [Position; 2],
    /// Where `get` copies a value to. It is the handle's until the map is finished.
    pub(super) answer: Page,
    results: Results<L>,
    pub(super) sizing: Boxed<Sizing>,
    pub(super) pool: Pool,
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> State<H, L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let boxes = size_of::<L::Table>()
            + size_of::<Table>()
            + size_of::<Sizing>()
            + size_of::<Cache<L::Table>>();
        let tables = 2 * L::Table::reserve() + Table::reserve();
        let (runs, results) =
            (Runs::reserve(&Buffers::of(sizing)), Results::<L>::reserve(sizing.buffer_bytes));
        [Operator::<Self>::BYTES, boxes, tables, runs, sizing.record, results].iter().sum()
    }

    /// It takes the hasher only once all its memory has been granted, so it can be called again
    /// after a refusal.
    #[inline]
    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        hasher: &mut Option<H>,
    ) -> Result<Self> {
        Ok(Self {
            entries: Boxed::make(pool, || L::Table::empty(pool))?,
            removed: Boxed::make(pool, || Table::empty(pool))?,
            cache: Boxed::make(pool, || Cache::new(pool))?,
            runs: Runs::new(pool, spill, &Buffers::of(sizing))?,
            upkeep: Upkeep::default(),
            unread: None,
            positions: Default::default(),
            answer: pool.page(sizing.record)?,
            results: Results::new(pool, sizing.buffer_bytes)?,
            sizing: Boxed::make(pool, || Ok(*sizing))?,
            pool: pool.clone(),
            hasher: hasher.take().ok_or(Error::Poisoned)?,
        })
    }

    /// Refuses a key of the wrong width.
    #[inline(always)]
    pub(super) fn admit_key(key: &[u8]) -> Result<(), Failure> {
        let width = L::WIDTHS.map_or(key.len(), |(width, _)| width);
        check_width(key.len(), width).map_err(Failure::Refusal)
    }

    /// Makes sure that the reserve, and the handle's `answer`, can hold a record.
    #[inline(always)]
    pub(super) fn admit(&mut self, record: Frame<'_>, answer: &mut Page) -> Result<(), Failure> {
        L::check_widths(record.key, record.value).map_err(Failure::Refusal)?;
        self.admit_record(record.record_bytes())?;
        if record.value.len() > answer.len() { self.enlarge_answer(answer) } else { Ok(()) }
    }

    #[cold]
    fn enlarge_answer(&mut self, answer: &mut Page) -> Result<(), Failure> {
        let (pool, bytes) = (self.pool.clone(), self.sizing.record);
        let mut grow = || pool.as_reserve(|| answer.grow(&pool, bytes, Request::Required));
        grow().or_else(|_| {
            self.give_up(usize::MAX)?;
            grow().map_err(Failure::Refusal)
        })
    }

    /// What the tables say of `key`: its value or that it has none, or `None` if they do not know.
    #[inline(always)]
    pub(super) fn get_recent(&self, hash: u64, key: &[u8]) -> Option<Option<&[u8]>> {
        recent(&*self.entries, &self.removed, hash, key)
    }

    #[inline(always)]
    pub(super) fn get(&mut self, hash: u64, key: &[u8]) -> Result<Option<&[u8]>> {
        // The filters' cache misses then overlap the table's.
        self.runs.prefetch_filters(hash);
        match recent(&*self.entries, &self.removed, hash, key) {
            Some(value) => Ok(value),
            None if self.runs.is_empty() => Ok(None),
            None => get_spilled::<L>(&mut self.cache, &mut self.runs, hash, key, &self.hasher),
        }
    }

    /// Sets the value of a record that has been admitted. `may_overwrite` is `false` if the key is
    /// known to have none.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        hash: u64,
        record: Frame<'_>,
        may_overwrite: bool,
    ) -> Result<()> {
        if !self.entries.set(hash, record.key, record.value, &self.hasher) {
            self.flush_and_set(hash, record)?;
        } else if is_removed(&self.removed, || hash, record.key) {
            self.restore(hash, record.key);
        }
        self.upkeep.overwrites += u64::from(may_overwrite);
        self.adapt_to_load(self.entries.held_bytes());
        Ok(())
    }

    #[inline(never)]
    fn restore(&mut self, hash: u64, key: &[u8]) {
        let is_set = self.removed.set(hash, key, RESTORED, &self.hasher);
        debug_assert!(is_set, "a value of the same length needs no memory");
    }

    pub(super) fn remove(&mut self, hash: u64, key: &[u8]) -> Result<()> {
        let is_absent = match self.get_recent(hash, key) {
            Some(value) => value.is_none(),
            None => self.runs.is_empty() || key.len() > self.sizing.record,
        };
        if !is_absent {
            if !self.removed.set(hash, key, REMOVED, &self.hasher) {
                self.flush_and_set(hash, removal(key))?;
            }
            self.upkeep.overwrites += 1;
            self.adapt_to_load(self.removed.bytes());
        }
        Ok(())
    }

    /// Flushes for an entry or a removal that its table has refused. If the empty table refuses it
    /// too, it becomes a run by itself.
    #[cold]
    #[inline(never)]
    fn flush_and_set(&mut self, hash: u64, frame: Frame<'_>) -> Result<()> {
        self.flush()?;
        let is_set = match frame.is_flagged {
            true => self.removed.set(hash, frame.key, REMOVED, &self.hasher),
            false => self.entries.set(hash, frame.key, frame.value, &self.hasher),
        };
        if !is_set {
            let totals = Totals::default().and_frame(frame);
            self.runs.make_room(&self.hasher)?;
            let bytes = self.runs.push(iter::once(frame), &totals, 1, &self.hasher)?;
            self.upkeep.count_flush(bytes);
        }
        Ok(())
    }

    pub(super) fn table_keys(&self) -> usize {
        self.entries.held_keys() + self.removed.key_count()
    }

    pub(super) fn table_bytes(&self) -> usize {
        self.entries.held_bytes() + self.removed.bytes()
    }

    /// Lists the entries that have not been removed.
    fn list_entries(&mut self) -> Range<usize> {
        let (removed, hasher) = (&*self.removed, &self.hasher);
        0..self.entries.list(|entry| !is_removed(removed, || hasher.hash(entry.key), entry.key))
    }

    /// Moves the tables' contents to the store, and frees their memory.
    #[inline(never)]
    pub(super) fn flush(&mut self) -> Result<()> {
        self.cache.clear();
        let has_older_runs = !self.runs.is_empty();
        let entries = self.unread.take().unwrap_or_else(|| self.list_entries());
        let removals = 0..self.removed.list(|entry| has_older_runs && entry.value == REMOVED);
        let (runs, hasher) = (&mut self.runs, &self.hasher);
        let overwrites = mem::take(&mut self.upkeep.overwrites);
        let bytes =
            write_run(&mut *self.entries, entries, |entry| entry, overwrites, runs, hasher)?
                + write_run(
                    &mut *self.removed,
                    removals,
                    |entry| removal(entry.key),
                    u64::MAX,
                    runs,
                    hasher,
                )?;
        if bytes > 0 {
            self.upkeep.count_flush(bytes);
            self.pool.count_spill();
        }
        Ok(())
    }

    /// Ends the input, and takes the handle's `answer` back.
    pub(super) fn finish(&mut self, answer: Page) -> Result<()> {
        self.answer = answer;
        if self.runs.is_empty() {
            self.unread = Some(self.list_entries());
            self.removed.reset();
            return Ok(());
        }
        self.runs.finish();
        self.flush()
    }
}

#[inline(always)]
fn is_removed(removed: &Table, hash: impl FnOnce() -> u64, key: &[u8]) -> bool {
    !removed.is_empty() && removed.value(hash(), key) == Some(REMOVED)
}

/// As [`State::get_recent`], but it borrows only the tables.
#[inline(always)]
fn recent<'a>(
    entries: &'a impl Recent,
    removed: &Table,
    hash: u64,
    key: &[u8],
) -> Option<Option<&'a [u8]>> {
    if is_removed(removed, || hash, key) { Some(None) } else { entries.value(hash, key).map(Some) }
}

/// What the runs have of `key`.
#[inline(never)]
fn get_spilled<'a, L: MapLayout>(
    cache: &'a mut Cache<L::Table>,
    runs: &'a mut Runs,
    hash: u64,
    key: &[u8],
    hasher: &impl KeyHasher,
) -> Result<Option<&'a [u8]>> {
    if cache.contains(hash, key) {
        return Ok(cache.get(hash, key));
    }
    Ok(runs.get(hash, key)?.inspect(|value| cache.offer::<L>(Frame::new(key, value), hasher)))
}

/// Pushes a run of the listed entries of `table`, if there are any, and resets the table. Returns
/// the run's bytes.
#[inline(never)]
fn write_run(
    table: &mut impl Recent,
    listed: Range<usize>,
    to_frame: impl Fn(Frame<'_>) -> Frame<'_>,
    overwrites: u64,
    runs: &mut Runs,
    hasher: &impl KeyHasher,
) -> Result<u64> {
    let mut bytes = 0;
    if !listed.is_empty() {
        runs.make_room(hasher)?;
        let frames = table.listed(listed.clone()).map(&to_frame);
        let totals = frames.fold(Totals::default(), Totals::and_frame);
        table.sort(listed.clone(), hasher);
        bytes = runs.push(table.listed(listed).map(to_frame), &totals, overwrites, hasher)?;
    }
    table.reset();
    Ok(bytes)
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> Produce for State<H, L> {
    type Layout = L;

    fn results(&mut self) -> &mut Results<L> {
        &mut self.results
    }

    fn produce(&mut self, budget: &mut Budget, _: Option<&Waker>) -> Result<Step, Failure> {
        let (results, most) = (&mut self.results.frames, self.sizing.block.min(budget.left()));
        let mut take = |entry: Frame<'_>| {
            verify(L::check_widths(entry.key, entry.value).is_ok(), "wrong length")?;
            let has_room = results.len() < most;
            if has_room { results.push_within_capacity(entry) } else { Ok(()) }.map(|()| has_room)
        };
        if let Some(unread) = &mut self.unread {
            for entry in self.entries.listed(unread.clone()) {
                if !take(entry)? {
                    return Ok(Step::Working);
                }
                unread.start += 1;
            }
            self.unread = None;
            self.entries.reset();
        }
        let budget = &mut Budget::new(budget.left().min(self.pool.limit()));
        let has_ended = self.runs.read_step(&mut self.positions, &self.hasher, budget, take)?;
        Ok(if has_ended { Step::Ready } else { Step::Working })
    }
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> Spillable for State<H, L> {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        let bytes = bytes.saturating_sub(self.cache.clear());
        if self.runs.drop_filters(bytes) < bytes { self.flush() } else { Ok(()) }
    }
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> Enlarge for State<H, L> {
    #[inline(always)]
    fn sizing(&mut self) -> &mut Sizing {
        &mut self.sizing
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()> {
        self.results.frames.grow(&self.pool, sizing.buffer_bytes, request)?;
        self.runs.grow(&self.pool, &Buffers::of(sizing), request)
    }
}
