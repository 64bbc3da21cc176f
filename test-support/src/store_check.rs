//! The rules that operators rely on a [`SpillStore`] to keep.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, LazyLock},
    thread,
};

use fastrand::Rng;
use spillmap::{Error, Pool, Sorter, Spill, SpillStore};

use crate::FailingAllocator;

/// The longest call. An exchange's blocks can be longer, but operators' are at most 64 KiB.
const MAX_CALL_BYTES: u64 = 2 << 20;
/// How much of a store is written from end to end.
const SWEEP_BYTES: u64 = 40 << 20;
/// A prime, so that a store that confuses two offsets returns other bytes.
const PATTERN_PERIOD: u64 = 1_000_003;

/// Checks `store` against every rule that operators rely on.
///
/// - Ranges that were never written, or were discarded, can be read.
/// - Writes come back, in any order and wherever they start and end, as the layout allows.
/// - A write, a discard or a prefetch changes nothing outside its range.
/// - Several threads can call at once.
/// - A sort that spills to it gives the right rows.
///
/// It writes about 100 MiB, over the first 40 MiB. If the store states a capacity, it also writes
/// around each power of two up to that, and at the end.
///
/// # Panics
///
/// At the first broken rule, naming the call and its range.
pub fn check_store(store: impl SpillStore) {
    let store = Arc::new(store);
    let mut model = StoreModel::new(&*store);
    let (sector, end) = (model.sector, model.end);
    let random = &mut Rng::with_seed(1);

    let sweep = end.min(SWEEP_BYTES);
    model.read(0, 4096);
    let mut offset = 0;
    while offset < sweep {
        let len = any_len(random).next_multiple_of(sector);
        model.write(offset, len);
        offset += len;
    }
    model.read_all();
    model.discard(0, sweep / 2);
    model.read_all();

    let edges = (9..64).map(|shift| 1 << shift).take_while(|&edge| edge < end);
    for edge in edges.chain([end]) {
        model.discard(edge.saturating_sub(128 << 10), 256 << 10);
        for _ in 0..12 {
            let len = any_len(random) / 8 + 1;
            model.call(random.u8(..), edge.saturating_sub(random.u64(..=len)), len);
        }
    }
    for _ in 0..300 {
        model.call(random.u8(..), random.u64(..=sweep), any_len(random) / 4);
    }
    model.read_all();
    model.discard(0, end);

    threads_call_at_once(&*store);
    a_sort_spills_and_is_right(store, end);
}

fn any_len(random: &mut Rng) -> u64 {
    let shift = random.u32(..12);
    random.u64(1..=MAX_CALL_BYTES >> shift)
}

/// Each thread has every fourth stripe, so that neighbouring ranges are written at the same time.
fn threads_call_at_once(store: &dyn SpillStore) {
    thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || {
                let (mut model, mut random) = (StoreModel::new(store), Rng::with_seed(number));
                let stripe = 1500_u64.next_multiple_of(model.sector);
                for _ in 0..500 {
                    model.call(random.u8(..), (random.u64(..16) * 4 + number) * stripe, stripe);
                }
                model.read_all();
            });
        }
    });
}

fn a_sort_spills_and_is_right(store: impl SpillStore, capacity: u64) {
    let pool = Pool::builder(1 << 20, 1).build(FailingAllocator::default()).unwrap();
    let rows = (capacity / 1024).min(20_000) as u32;
    let row = |key: u32| (key.to_be_bytes(), [key as u8; 100]);
    let sort = || {
        let mut sorter = Sorter::new(&pool, &Spill::new(&pool, store)?)?;
        sorter.push_batch((0..rows).rev().map(row))?;
        pool.reclaim(usize::MAX);
        let mut sorted = sorter.finish()?;
        for (key, value) in (0..rows).map(row) {
            assert_eq!(sorted.next_record()?, Some((&key[..], &value[..])));
        }
        assert_eq!(sorted.next_record()?, None);
        Ok(())
    };
    match sort() {
        Ok(()) => {}
        Err(Error::StoreFull { .. }) if capacity < SWEEP_BYTES => {}
        Err(error) => panic!("a sort that spilled to the store failed: {error}"),
    }
}

/// What a write that starts at `phase` holds.
fn pattern(phase: u64, len: u64) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut period = vec![0; PATTERN_PERIOD as usize];
        Rng::with_seed(1).fill(&mut period);
        period.repeat((MAX_CALL_BYTES / PATTERN_PERIOD + 3) as usize)
    });
    &BYTES[(phase % PATTERN_PERIOD) as usize..][..len as usize]
}

/// Makes calls on a store, and knows what it must hold. Ranges are first fitted to its layout.
pub(crate) struct StoreModel<'a> {
    store: &'a dyn SpillStore,
    sector: u64,
    alignment: usize,
    /// No call reaches past this.
    pub(crate) end: u64,
    /// The end and the salt of each written range, by its start.
    written: BTreeMap<u64, (u64, u64)>,
    salt: u64,
}

impl<'a> StoreModel<'a> {
    pub(crate) fn new(store: &'a dyn SpillStore) -> Self {
        let (capacity, sector, alignment) = store.layout().parts();
        for bytes in [sector, alignment] {
            let is_valid = bytes.is_power_of_two() && bytes <= 64 << 10;
            assert!(is_valid, "the layout has {bytes}, not a power of two up to 64 KiB");
        }
        let sector = sector.max(alignment) as u64;
        // A store with no stated end may be a vector, which a write far out would make vast.
        let end = if capacity == u64::MAX { SWEEP_BYTES } else { capacity.min(1 << 40) };
        Self {
            store,
            sector,
            alignment,
            end: end - end % sector,
            written: BTreeMap::new(),
            salt: 0,
        }
    }

    /// Makes the call that `kind` picks.
    pub(crate) fn call(&mut self, kind: u8, offset: u64, len: u64) {
        match kind % 8 {
            0..4 => self.write(offset, len),
            4 | 5 => self.read(offset, len),
            6 => self.discard(offset, len),
            _ => {
                let range = self.fit(offset, len);
                self.store.prefetch(range.start, range.end - range.start);
            }
        }
    }

    /// Reads everything that was written, in pieces of other sizes than it was written in.
    pub(crate) fn read_all(&self) {
        const PIECE_BYTES: u64 = 3 << 16;
        let mut ranges = self.written.iter().map(|(&start, &(end, _))| start..end).peekable();
        while let Some(Range { start, mut end }) = ranges.next() {
            while let Some(next) = ranges.next_if(|next| next.start == end) {
                end = next.end;
            }
            for offset in (start..end).step_by(PIECE_BYTES as usize) {
                self.read(offset, PIECE_BYTES.min(end - offset));
            }
        }
    }

    fn write(&mut self, offset: u64, len: u64) {
        let range = self.fit(offset, len.min(MAX_CALL_BYTES));
        self.salt += 7919;
        self.with_buffer(&range, |buffer| {
            buffer.copy_from_slice(pattern(range.start + self.salt, buffer.len() as u64));
            if let Err(error) = self.store.write_at(range.start, buffer) {
                panic!("writing {range:?} failed: {error}");
            }
        });
        self.forget(&range);
        if !range.is_empty() {
            self.written.insert(range.start, (range.end, self.salt));
        }
    }

    fn read(&self, offset: u64, len: u64) {
        let range = self.fit(offset, len.min(MAX_CALL_BYTES));
        self.with_buffer(&range, |buffer| {
            if let Err(error) = self.store.read_at(range.start, buffer) {
                panic!("reading {range:?} failed, though a range never written must read: {error}");
            }
            for (start, end, salt) in self.overlaps(&range) {
                let (start, end) = (start.max(range.start), end.min(range.end));
                let found = &buffer[(start - range.start) as usize..(end - range.start) as usize];
                let expected = pattern(start + salt, end - start);
                if found != expected {
                    let same = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
                    panic!(
                        "reading {range:?}: byte {} is not what was written",
                        start + same as u64
                    );
                }
            }
        });
    }

    pub(crate) fn discard(&mut self, offset: u64, len: u64) {
        let range = self.fit(offset, len);
        self.store.discard(range.start, range.end - range.start);
        self.forget(&range);
    }

    fn fit(&self, offset: u64, len: u64) -> Range<u64> {
        let start = (offset - offset % self.sector).min(self.end);
        start..(start + len.next_multiple_of(self.sector)).min(self.end)
    }

    /// Lends a buffer that is aligned as the layout asks, and no better. Operators make no empty call.
    fn with_buffer(&self, range: &Range<u64>, call: impl FnOnce(&mut [u8])) {
        let len = (range.end - range.start) as usize;
        if len > 0 {
            let mut memory = vec![0; len + 3 * self.alignment];
            let skipped = memory.as_ptr().addr().wrapping_neg() % (2 * self.alignment);
            call(&mut memory[skipped + self.alignment..][..len]);
        }
    }

    /// The start, end and salt of each written range that `range` overlaps.
    fn overlaps(&self, range: &Range<u64>) -> Vec<(u64, u64, u64)> {
        (self.written.range(..range.end).rev())
            .map(|(&start, &(end, salt))| (start, end, salt))
            .take_while(|&(_, end, _)| end > range.start)
            .collect()
    }

    fn forget(&mut self, range: &Range<u64>) {
        for (start, end, salt) in self.overlaps(range) {
            self.written.remove(&start);
            for rest in [start..range.start, range.end..end] {
                if !rest.is_empty() {
                    self.written.insert(rest.start, (rest.end, salt));
                }
            }
        }
    }
}
