//! One run of a fuzz target for a user's own allocator, store, combiner or order.

use std::{cmp::Ordering, collections::BTreeMap, fmt, sync::Arc};

use arbitrary::{Arbitrary, Unstructured};
use fastrand::Rng;
use spillmap::{
    Aggregator, Allocator, Error, Pool, Sorter, Spill, SpillStore,
    combine::{CombineError, Combiner, First, State},
};

use crate::{
    FailingAllocator, FailingStore,
    allocator_suite::Block,
    combiner_check::{Folder, MAX_RECORD_BYTES},
    store_check::StoreModel,
};

const MAX_ROWS: usize = 64;
const MAX_VALUE_BYTES: usize = 48;
/// Each spill costs some hundred rows of padding, so few keep a run fast.
const MAX_SPILLS: usize = 4;
const PADDING_BYTES: usize = 1000;

/// The input of a fuzz target: a few rows, where spills fall among them, and some direct calls for
/// an allocator and a store.
///
/// A fuzzer's inputs are far too small to spill. So a case reclaims the pool's memory, and adds rows
/// of padding until the operator has written to the store. A run that has a row to push spills at
/// least once.
///
/// Choose the parts under test with [`allocator`](Self::allocator) and [`store`](Self::store). Then
/// end with [`aggregate`](Self::aggregate), [`sort`](Self::sort) or [`run`](Self::run), each of
/// which panics at a finding.
///
/// ```
/// use spillmap::combine::SumU64;
/// use spillmap_test_support::{Case, FailingStore};
///
/// // A fuzz target gets its case from the fuzzer.
/// for seed in 0..10 {
///     Case::from_seed(seed).store(FailingStore::device(512, 1 << 30)).aggregate(SumU64);
/// }
/// ```
#[must_use]
pub struct Case {
    seed: u64,
    rows: Vec<Row>,
    calls: Vec<Call>,
    allocator: Option<Arc<dyn Allocator + Send + Sync>>,
    store: Option<Arc<dyn SpillStore>>,
}

#[derive(Debug)]
struct Row {
    /// One of a few groups.
    group: u8,
    /// An aggregator's value, or a sorter's key.
    bytes: Vec<u8>,
    spills_after: bool,
}

/// A direct call of `len` bytes, that starts `before` bytes before a power of two.
#[derive(Debug)]
struct Call {
    kind: u8,
    shift: u8,
    before: u16,
    len: u32,
}

impl<'a> Arbitrary<'a> for Case {
    fn arbitrary(input: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        let seed = input.arbitrary::<u8>()?.into();
        // Most combiners accept values of only one length.
        let width =
            *input.choose(&[Some(8), None, Some(4), Some(16), Some(1), Some(2), Some(12)])?;
        let width =
            if input.ratio(7, 8)? { width } else { Some(input.choose_index(MAX_VALUE_BYTES)?) };
        let mut case = Self::of_rows(seed, Vec::new());
        while !input.is_empty() && case.rows.len() + case.calls.len() < MAX_ROWS {
            let [kind, detail] = input.arbitrary::<[u8; 2]>()?;
            if kind % 4 == 3 {
                let (before, len) = input.arbitrary::<(u16, u16)>()?;
                let len = u32::from(len) << 2 >> (detail / 64 * 4);
                case.calls.push(Call { kind: kind / 4, shift: detail % 64, before, len });
            } else {
                let mut bytes = vec![0; width.unwrap_or(usize::from(detail) % MAX_VALUE_BYTES)];
                // The rest stays zero, so that numbers are often small and sums do not overflow.
                let filled = bytes.len().min(if kind & 64 == 0 { 1 } else { MAX_VALUE_BYTES });
                input.fill_buffer(&mut bytes[..filled])?;
                case.rows.push(Row { group: kind % 4, bytes, spills_after: kind & 28 == 28 });
            }
        }
        Ok(case)
    }
}

impl Case {
    /// A random case, for a test that runs without a fuzzer.
    pub fn from_seed(seed: u64) -> Self {
        let mut bytes = [0; 400];
        Rng::with_seed(seed).fill(&mut bytes);
        Unstructured::new(&bytes).arbitrary().expect("any bytes make a case")
    }

    /// Each value in each of a few groups.
    pub(crate) fn of_values(values: &[Vec<u8>]) -> Self {
        let rows = values.iter().cycle().take(MAX_ROWS).enumerate().map(|(index, bytes)| Row {
            group: (index % 3) as u8,
            bytes: bytes.clone(),
            spills_after: index % 16 == 7,
        });
        Self::of_rows(1, rows.collect())
    }

    fn of_rows(seed: u64, rows: Vec<Row>) -> Self {
        Self { seed, rows, calls: Vec::new(), allocator: None, store: None }
    }

    /// Takes the pool's memory from `allocator`, and also calls it directly. It may refuse.
    pub fn allocator(self, allocator: impl Allocator + Send + Sync + 'static) -> Self {
        Self { allocator: Some(Arc::new(allocator)), ..self }
    }

    /// Spills to `store`, and also calls it directly, around the powers of two that it reaches.
    pub fn store(self, store: impl SpillStore) -> Self {
        Self { store: Some(Arc::new(store)), ..self }
    }

    /// Aggregates and sorts with provided parts, for a test of an allocator or a store.
    ///
    /// # Panics
    ///
    /// If either breaks a rule, or an answer is wrong.
    pub fn run(self) {
        self.drive(|pool, spill| {
            self.check_aggregator(pool, spill, First)?;
            self.check_sorter(pool, spill, <[u8]>::cmp)
        });
    }

    /// Aggregates the rows with `combiner`.
    ///
    /// # Panics
    ///
    /// If the answer depends on where the spills fall, or as [`run`](Self::run).
    pub fn aggregate(self, combiner: impl Combiner) {
        self.drive(|pool, spill| self.check_aggregator(pool, spill, combiner));
    }

    /// Sorts the rows by `order`.
    ///
    /// # Panics
    ///
    /// If that is not a total order, or as [`run`](Self::run).
    pub fn sort(self, order: impl Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static) {
        self.drive(|pool, spill| self.check_sorter(pool, spill, order));
    }

    fn drive(&self, check: impl FnOnce(&Pool, &Spill) -> Result<(), Error>) {
        self.allocator.as_deref().inspect(|allocator| self.call_allocator(allocator));
        self.store.as_deref().inspect(|&store| self.call_store(store));
        let allocator =
            self.allocator.clone().unwrap_or_else(|| Arc::new(FailingAllocator::default()));
        let store = self.store.clone().unwrap_or_else(|| Arc::new(FailingStore::default()));
        let (capacity, sector, alignment) = store.layout().parts();
        let limit = (192 << 10) + 16 * sector.max(alignment);
        let outcome = Pool::builder(limit, self.seed).build(allocator).and_then(|pool| {
            let spill = Spill::new(&pool, store)?;
            check(&pool, &spill)
        });
        match outcome {
            // Which call refuses a result that is too large depends on the spills.
            Ok(()) | Err(Error::CombinerFailed { .. }) => {}
            Err(Error::RecordTooLarge { .. } | Error::WrongWidth { .. }) => {}
            Err(Error::AllocatorRefused { .. }) if self.allocator.is_some() => {}
            Err(Error::StoreFull { .. }) if capacity < 64 << 20 => {}
            Err(error) => panic!("an operator failed: {error}"),
        }
    }

    fn call_allocator(&self, allocator: &impl Allocator) {
        let mut live = Vec::new();
        for (call, mark) in self.calls.iter().zip(1..) {
            if call.kind % 4 == 3 && !live.is_empty() {
                live.swap_remove(usize::from(call.before) % live.len());
            } else {
                let block = Block::new(allocator, call.len as usize, 1 << (call.shift % 17), mark);
                live.extend(block.map(|block| (block, mark)));
            }
            assert!(live.iter().all(|(block, mark)| block.is_all(*mark)), "a live block changed");
        }
    }

    fn call_store(&self, store: &dyn SpillStore) {
        let mut model = StoreModel::new(store);
        let shifts = model.end.max(1).ilog2() + 1;
        for call in &self.calls {
            let edge = 1_u64 << (u32::from(call.shift) % shifts);
            let before = u64::from(call.before) % (u64::from(call.len) + 1);
            model.call(call.kind, edge.saturating_sub(before), call.len.into());
        }
        model.read_all();
        model.discard(0, model.end);
    }

    /// Gives `push` each row, and a `None` for each row of padding that a spill takes.
    fn feed<'a>(
        rows: &[&'a Row],
        pool: &Pool,
        spill: &Spill,
        mut push: impl FnMut(Option<&'a Row>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut spills = 0;
        for (index, &row) in rows.iter().enumerate() {
            push(Some(row))?;
            if row.spills_after && spills < MAX_SPILLS || spills == 0 && index == rows.len() / 2 {
                spills += 1;
                let written = spill.bytes_written();
                while (pool.reclaim(usize::MAX), spill.bytes_written()).1 == written {
                    (0..8).try_for_each(|_| push(None))?;
                }
            }
        }
        Ok(())
    }

    fn check_aggregator(
        &self,
        pool: &Pool,
        spill: &Spill,
        combiner: impl Combiner,
    ) -> Result<(), Error> {
        let folder = Folder(&combiner);
        let rows: Vec<_> =
            self.rows.iter().filter(|row| folder.fold(&[&row.bytes]).is_ok()).collect();
        let mut values = BTreeMap::<_, Vec<_>>::new();
        rows.iter().for_each(|row| values.entry(vec![row.group]).or_default().push(&row.bytes));
        let mut expected = BTreeMap::new();
        for (key, values) in values {
            folder.check_groupings(&values, &mut Rng::with_seed(self.seed));
            expected.insert(key, folder.fold(&values)?);
        }
        let Some(Row { bytes: any_value, .. }) = rows.first().copied() else { return Ok(()) };
        let padding_state = folder.fold(&[any_value])?;

        let builder = Aggregator::builder(pool, spill, Erased(Box::new(combiner)));
        let mut aggregator = builder.max_record_bytes(MAX_RECORD_BYTES).build()?;
        Self::feed(&rows, pool, spill, |row| {
            if let Some(row) = row {
                return aggregator.push(&[row.group], &row.bytes);
            }
            let mut key = expected.len().to_le_bytes().to_vec();
            key.resize(PADDING_BYTES, 0);
            aggregator.push(&key, any_value)?;
            expected.insert(key, padding_state.clone());
            Ok(())
        })?;
        let mut groups = if self.seed.is_multiple_of(2) {
            aggregator.finish()
        } else {
            aggregator.finish_sorted()
        }?;
        while let Some((key, state)) = groups.next_record()? {
            let wanted = expected.remove(key);
            assert_eq!(Some(state), wanted.as_deref(), "spills changed the state of group {key:?}");
        }
        assert_eq!(expected.len(), 0, "groups are missing");
        Ok(())
    }

    fn check_sorter(
        &self,
        pool: &Pool,
        spill: &Spill,
        order: impl Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let rows: Vec<_> = self.rows.iter().collect();
        let keys: Vec<_> = rows.iter().map(|row| &row.bytes[..]).collect();
        check_order(&keys, &order);
        let order: Arc<Order> = Arc::new(order);
        let builder = Sorter::builder(pool, spill).max_record_bytes(MAX_RECORD_BYTES);
        let shared = order.clone();
        let mut sorter = builder.order(move |a, b| shared(a, b)).build()?;
        let mut expected = Vec::new();
        Self::feed(&rows, pool, spill, |row| {
            let key = row.map_or(keys[expected.len() % keys.len()], |row| &row.bytes);
            let mut value = expected.len().to_le_bytes().to_vec();
            value.resize(if row.is_some() { 8 } else { PADDING_BYTES }, 0);
            sorter.push(key, &value)?;
            expected.push((key, value));
            Ok(())
        })?;
        expected.sort_by(|a, b| order(a.0, b.0));
        let mut sorted = sorter.finish()?;
        for row in expected.iter().map(|(key, value)| Some((*key, &value[..]))).chain([None]) {
            assert!(sorted.next_record()? == row, "the rows are not those of a stable sort");
        }
        Ok(())
    }
}

type Order = dyn Fn(&[u8], &[u8]) -> Ordering + Send + Sync;

fn check_order(keys: &[&[u8]], order: &impl Fn(&[u8], &[u8]) -> Ordering) {
    let table: Vec<Vec<_>> =
        keys.iter().map(|a| keys.iter().map(|b| order(a, b)).collect()).collect();
    for (a, b) in (0..keys.len()).flat_map(|a| (0..keys.len()).map(move |b| (a, b))) {
        let pair = [keys[a], keys[b]];
        assert!(table[a][b] == table[b][a].reverse(), "the order is not antisymmetric: {pair:?}");
        for c in (0..keys.len()).filter(|&c| table[a][b].is_le() && table[b][c].is_le()) {
            assert!(table[a][c].is_le(), "the order is not transitive: {pair:?}, {:?}", keys[c]);
        }
    }
}

/// Any combiner as one type, so that the aggregator is compiled once.
struct Erased(Box<dyn Combiner>);

impl Combiner for Erased {
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        self.0.init(state, value)
    }

    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        self.0.update(state, value)
    }

    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        self.0.merge(state, later)
    }

    fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
        self.0.check_state(state)
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut case = f.debug_struct("Case");
        case.field("rows", &self.rows).field("calls", &self.calls).finish_non_exhaustive()
    }
}
