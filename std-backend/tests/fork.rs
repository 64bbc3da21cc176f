//! A forked child cannot harm its parent's spills or memory. One test, so that no other thread
//! holds a lock at the fork.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::{alloc::Layout, panic, sync::Arc};

use spillmap::{Allocator, Error, Pool, Sorter, Spill, SpillStore};
use spillmap_mmap::MappedFile;
use spillmap_std::{FileStore, Heap, spill_folder};
use spillmap_test_support::{FailingStore, allocator_suite::Block};

const ROWS: u32 = 150_000;

/// Runs `work` on a child's copy of `value`, and gives the parent's back once the child has ended.
fn in_a_child<T>(value: T, work: impl FnOnce(T)) -> T {
    let mut status = 0;
    // SAFETY: the process has no other thread at work, and the child never returns.
    unsafe {
        match libc::fork() {
            0 => {
                let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| work(value)));
                libc::_exit(outcome.is_err().into())
            }
            child => assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0)),
        }
    }
    value
}

fn push_rows(sorter: &mut Sorter, value: &[u8]) -> Result<(), Error> {
    Ok(sorter.push_batch((0..ROWS).map(|key| (key.to_be_bytes(), value)))?)
}

fn assert_sorts_to(sorter: Sorter, value: &[u8]) {
    let mut sorted = sorter.finish().unwrap();
    for key in 0..ROWS {
        assert_eq!(sorted.next_record(), Ok(Some((&key.to_be_bytes()[..], value))));
    }
    assert_eq!(sorted.next_record(), Ok(None));
}

fn a_child_fails_to_spill_and_drops_everything(pool: &Pool, store: impl SpillStore, why: Error) {
    let spill = Spill::new(pool, store).unwrap();
    let mut sorter = Sorter::new(pool, &spill).unwrap();
    push_rows(&mut sorter, b"parent").unwrap();
    assert!(spill.bytes_written() > 0);

    let (sorter, _spill) = in_a_child((sorter, spill), |(mut sorter, spill)| {
        assert_eq!(push_rows(&mut sorter, b"child!"), Err(why));
        drop(sorter);
        let fresh = Sorter::new(pool, &spill).and_then(|mut new| push_rows(&mut new, b"child!"));
        assert_eq!(fresh, Err(why));

        let mut own = Sorter::new(pool, &spillmap_std::spill(pool, spill_folder()).unwrap());
        push_rows(own.as_mut().unwrap(), b"child!").unwrap();
        assert_sorts_to(own.unwrap(), b"child!");
    });
    assert_sorts_to(sorter, b"parent");
}

fn a_child_is_refused_by_a_mapped_file() {
    let (unused, file) = (MappedFile::new(spill_folder()), MappedFile::new(spill_folder()));
    let (unused, file) = (unused.unwrap(), file.unwrap());
    let block = Block::new(&file, 1 << 20, 64, 7).unwrap();
    let block = in_a_child(block, |block| {
        drop(block);
        file.trim();
        assert!(file.allocate(Layout::new::<u64>()).is_err());
        assert!(unused.allocate(Layout::new::<u64>()).is_err());
    });
    assert!(block.is_all(7));
}

#[test]
fn a_child_gets_errors_and_its_parent_keeps_its_rows() {
    let (pool, file) = (spillmap_std::pool(1 << 20).unwrap(), FileStore::new(spill_folder()));
    a_child_fails_to_spill_and_drops_everything(&pool, file.unwrap(), Error::WrongProcess);
    let own = FailingStore::default();
    a_child_fails_to_spill_and_drops_everything(&pool, own, Error::WrongProcess);

    // This pool cannot tell processes apart, so the file does.
    let pool = Pool::builder(1 << 20, 1).build(Heap).unwrap();
    let file = Arc::new(FileStore::new(spill_folder()).unwrap());
    let denied = spillmap::StoreError::new(libc::EPERM).into();
    a_child_fails_to_spill_and_drops_everything(&pool, file, denied);

    a_child_is_refused_by_a_mapped_file();
}
