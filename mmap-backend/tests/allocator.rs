//! The allocator suite, and what only a file can do wrong.

#![cfg(target_os = "linux")]

use std::alloc::Layout;
use std::io::ErrorKind;

use spillmap::Allocator;
use spillmap_mmap::MappedFile;
use spillmap_test_support::allocator_suite;
use spillmap_test_support::allocator_suite::{Block, fills_up_and_recovers};

fn mapped_file() -> MappedFile {
    MappedFile::new(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

allocator_suite!(with mapped_file());

#[test]
fn stops_at_its_ceiling() {
    let allocator = mapped_file().max_resident_bytes(4 << 20);
    fills_up_and_recovers(&allocator, 4 << 20);
    assert_eq!(allocator.clone().take_error().unwrap().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn lowering_the_ceiling_gives_free_pages_back() {
    let allocator = mapped_file();
    drop(Block::new(&allocator, 1 << 20, 64, 1).unwrap());
    assert_eq!(allocator.resident_bytes(), 1 << 20);
    assert_eq!(allocator.max_resident_bytes(1 << 19).resident_bytes(), 0);
}

#[test]
fn the_file_has_no_name() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let allocator = MappedFile::new(folder.path()).unwrap();
    let _block = Block::new(&allocator, 4096, 64, 1).unwrap();
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.contains(folder.path().file_name().unwrap().to_str().unwrap()));
}

#[test]
fn a_missing_folder_is_an_error() {
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/missing");
    assert_eq!(MappedFile::new(folder).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn empty_extents_go_back_and_their_file_space_returns_zeroed() {
    let allocator = mapped_file();
    for _ in 0..2 {
        let blocks = [17, 17, 33].map(|mib| Block::new(&allocator, mib << 20, 64, 1).unwrap());
        assert_eq!(allocator.resident_bytes(), 67 << 20);
        drop(blocks);
        assert_eq!(allocator.resident_bytes(), 2 << 20);
    }
    allocator.trim();
    assert_eq!(allocator.resident_bytes(), 0);
}

#[test]
#[ignore = "needs SMALL_DISK to name an empty 4 MiB filesystem: run .ci/backends"]
fn a_full_disk_is_a_refusal() {
    let folder = std::env::var_os("SMALL_DISK").expect("SMALL_DISK is set");
    let allocator = MappedFile::new(&folder).unwrap();
    assert!(allocator.allocate(Layout::new::<[u8; 64 << 20]>()).is_err());
    fills_up_and_recovers(&allocator, 4 << 20);
    assert_eq!(allocator.take_error().unwrap().kind(), ErrorKind::StorageFull);

    // With the disk full of scattered free pages, a larger block takes their space.
    let page = || Block::new(&allocator, 64 << 10, 64, 1);
    let pages: Vec<_> = std::iter::from_fn(page).take(100).collect();
    assert_eq!(MappedFile::new(&folder).unwrap_err().kind(), ErrorKind::StorageFull);
    let kept: Vec<_> = pages.into_iter().enumerate().filter(|(n, _)| n % 16 != 0).collect();
    assert!(Block::new(&allocator, 192 << 10, 64, 1).is_some());
    assert!(kept.iter().all(|(_, page)| page.is_all(1)));
}
