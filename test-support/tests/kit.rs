//! The kit passes the provided parts, and finds faults of the kinds that users write.

#![allow(unsafe_code)]

use std::{
    alloc::{Layout, System},
    panic::{self, UnwindSafe},
    ptr::NonNull,
    sync::Mutex,
};

use spillmap::{
    AllocError, Allocator, Exclusive, ExclusiveStore, SpillStore, StoreError, StoreLayout,
    combine::{self, CombineError, Combiner, State, WRONG_LENGTH},
};
use spillmap_std::{FileStore, Heap, spill_folder};
use spillmap_test_support::{Case, FailingStore, check_allocator, check_combiner, check_store};

#[track_caller]
fn assert_finds(words: &str, check: impl FnOnce() + UnwindSafe) {
    let payload = panic::catch_unwind(check).expect_err("nothing was found");
    let message = payload.downcast_ref::<String>().expect("a formatted message");
    assert!(message.contains(words), "{message}");
}

fn cases() -> impl Iterator<Item = Case> {
    (0..40).map(Case::from_seed)
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    FailsPastItsEnd,
    /// A write that crosses a multiple of this wraps around to the start of its segment.
    WrapsAt(u64),
    DiscardsWholePages,
}

/// A store in a vector.
struct Ram(Mutex<Vec<u8>>, Fault);

fn ram(fault: Fault) -> Ram {
    Ram(Mutex::default(), fault)
}

impl SpillStore for Ram {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        let bytes = self.0.lock().unwrap();
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        if len < buffer.len() && self.1 == Fault::FailsPastItsEnd {
            return Err(StoreError::new(1));
        }
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(())
    }

    fn write_at(&self, offset: u64, new: &[u8]) -> Result<(), StoreError> {
        let (mut bytes, start) = (self.0.lock().unwrap(), offset as usize);
        if bytes.len() < start + new.len() {
            bytes.extend_from_slice(&vec![0; start + new.len()]);
        }
        let segment = if let Fault::WrapsAt(bytes) = self.1 { bytes as usize } else { usize::MAX };
        let (head, tail) = new.split_at(new.len().min(segment - start % segment));
        bytes[start..][..head.len()].copy_from_slice(head);
        bytes[start - start % segment..][..tail.len()].copy_from_slice(tail);
        Ok(())
    }

    fn discard(&self, offset: u64, _len: u64) {
        if self.1 == Fault::DiscardsWholePages {
            let mut bytes = self.0.lock().unwrap();
            bytes.iter_mut().skip(offset as usize / 4096 * 4096).take(4096).for_each(|b| *b = 0);
        }
    }
}

#[test]
fn a_store_that_fails_on_ranges_never_written_is_found() {
    assert_finds("never written", || check_store(ram(Fault::FailsPastItsEnd)));
    assert_finds("never written", || {
        cases().for_each(|c| c.store(ram(Fault::FailsPastItsEnd)).run())
    });
}

#[test]
fn a_store_that_mangles_writes_across_a_boundary_is_found() {
    for segment in [4096, 1_000_000, 1 << 20, 32 << 20] {
        assert_finds("not what was written", || check_store(ram(Fault::WrapsAt(segment))));
    }
    let wrapping = || ram(Fault::WrapsAt(1 << 20));
    assert_finds("not what was written", || cases().for_each(|case| case.store(wrapping()).run()));
}

#[test]
fn a_store_that_discards_too_much_is_found() {
    assert_finds("not what was written", || check_store(ram(Fault::DiscardsWholePages)));
}

#[test]
fn sound_stores_pass() {
    struct Driver(FailingStore);
    impl ExclusiveStore for Driver {
        fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
            self.0.read_at(offset, buffer)
        }
        fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
            self.0.write_at(offset, bytes)
        }
        fn layout(&self) -> StoreLayout {
            self.0.layout()
        }
    }

    let file = || FileStore::new(spill_folder()).unwrap();
    check_store(ram(Fault::None));
    check_store(file().quota(1 << 36));
    check_store(FailingStore::device(64 << 10, 1 << 20));
    let driver = Driver(FailingStore::device(512, 100_000));
    check_store(Exclusive::new(&spillmap_std::pool(1 << 20).unwrap(), driver));
    cases().for_each(|case| case.store(file()).allocator(Heap).run());
    cases().take(4).for_each(|case| case.store(FailingStore::device(64 << 10, 1 << 30)).run());
}

/// Aligns every block to 16 bytes, whatever was asked.
struct IgnoresAlignment;

// SAFETY: it is not: this is the fault under test. The kit checks an address before it uses it.
unsafe impl Allocator for IgnoresAlignment {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        System.allocate(Layout::from_size_align(layout.size(), 16).or(Err(AllocError))?)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from `System` with this layout.
        unsafe { System.deallocate(start, Layout::from_size_align(layout.size(), 16).unwrap()) }
    }
}

#[test]
fn an_allocator_that_ignores_alignment_is_found() {
    assert_finds("misaligned", || check_allocator(IgnoresAlignment));
    assert_finds("misaligned", || cases().for_each(|case| case.allocator(IgnoresAlignment).run()));
    check_allocator(System);
}

/// Folds numbers of 8 bytes with a function.
struct Numbers {
    fold: fn(u64, u64) -> u64,
    checks_states: bool,
}

fn number(bytes: &[u8]) -> Result<u64, CombineError> {
    bytes.try_into().map(u64::from_le_bytes).or(Err(CombineError::new(WRONG_LENGTH)))
}

impl Combiner for Numbers {
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        state.set(&number(value)?.to_le_bytes())
    }

    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        self.merge(state, value)
    }

    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        state.set(&(self.fold)(number(state)?, number(later)?).to_le_bytes())
    }

    fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
        if self.checks_states { number(state).map(drop) } else { Ok(()) }
    }
}

const VALUES: [u64; 5] = [0, 1, 7, 1 << 40, u64::MAX];

#[test]
fn a_merge_that_is_not_associative_is_found() {
    let mean_of_two = || Numbers { fold: u64::midpoint, checks_states: true };
    assert_finds("associative", || check_combiner(mean_of_two(), VALUES.map(u64::to_le_bytes)));
    assert_finds("associative", || cases().for_each(|case| case.aggregate(mean_of_two())));
}

#[test]
fn a_combiner_that_accepts_a_malformed_state_is_found() {
    let careless = Numbers { fold: u64::max, checks_states: false };
    assert_finds("`check_state` accepts", || {
        check_combiner(careless, VALUES.map(u64::to_le_bytes))
    });
}

#[test]
fn the_provided_combiners_pass() {
    macro_rules! check {
        ($($name:ident)*) => {$(
            check_combiner(combine::$name, VALUES.map(u64::to_le_bytes));
            check_combiner(combine::$name, [1, 2, 3].map(u64::to_le_bytes));
            cases().take(10).for_each(|case| case.aggregate(combine::$name));
        )*};
    }
    check!(Count SumU64 SumI64 MinU64 MaxU64 MinI64 MaxI64 First Distinct);
}

#[test]
fn an_order_that_is_not_total_is_found() {
    let first = |key: &[u8]| key.first().copied().unwrap_or(0);
    let wrapping = move |a: &[u8], b: &[u8]| first(a).wrapping_sub(first(b)).cast_signed().cmp(&0);
    assert_finds("the order is not", || cases().for_each(|case| case.sort(wrapping)));
    cases().for_each(|case| case.sort(move |a, b| first(b).cmp(&first(a))));
}

#[test]
fn a_case_of_one_row_spills() {
    let written = |run: fn(Case)| {
        let store = FailingStore::default();
        let case: Case = arbitrary::Unstructured::new(&[0; 6]).arbitrary().unwrap();
        assert_eq!(format!("{case:?}").matches("Row").count(), 1);
        run(case.store(store.clone()));
        store.writes().calls() > 0
    };
    let runs: [fn(Case); 2] =
        [|case| case.aggregate(combine::Count), |case| case.sort(<[u8]>::cmp)];
    assert_eq!(runs.map(written), [true; 2]);
}
