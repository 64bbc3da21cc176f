//! The temporary file store, alone and under a drain.

use std::{fs, io::ErrorKind, sync::LazyLock};

use spillmap::{Drain, Error, Map, Spill, SpillStore};
use spillmap_std::FileStore;

const MIB: usize = 1 << 20;

fn read(store: &FileStore, offset: usize, len: usize) -> Vec<u8> {
    let mut buffer = vec![0xff; len];
    store.read_at(offset as u64, &mut buffer).unwrap();
    buffer
}

/// A drain of 4 MiB that has been told to spill, and the result of counting its records.
fn spill_and_count(
    store: impl SpillStore,
    while_spilled: impl FnOnce(),
) -> (Spill, Result<usize, Error>) {
    let pool = spillmap_std::pool(16 * MIB).unwrap();
    let spill = Spill::new(&pool, store).unwrap();
    let mut map = Map::new(&pool).unwrap();
    map.append_batch((0..4096_u32).map(|key| (key.to_be_bytes(), [key as u8; 1020]))).unwrap();
    let mut drain = Drain::new(map, &spill).unwrap();
    pool.reclaim(usize::MAX);
    while_spilled();
    let mut count = || {
        let mut records = 0_u32;
        while let Some(record) = drain.next_record()? {
            assert_eq!(record, (&records.to_be_bytes()[..], &[records as u8; 1020][..]));
            records += 1;
        }
        Ok(records as usize)
    };
    (spill, count())
}

#[test]
fn writes_come_back_and_gaps_and_the_end_read_as_zeros() {
    let store = FileStore::new(spillmap_std::spill_folder()).unwrap();
    store.write_at(5, b"fig").unwrap();
    store.write_at(1, b"a").unwrap();
    assert_eq!(read(&store, 0, 10), b"\0a\0\0\0fig\0\0");
    assert_eq!(read(&store, MIB, 2), [0, 0]);
}

#[test]
fn a_discard_leaves_its_neighbours_alone() {
    for (offset, len) in [(0, 5000), (100, 9000), (15_000, 5000), (15_000, MIB), (MIB, 1), (7, 0)] {
        let store = FileStore::new(spillmap_std::spill_folder()).unwrap();
        store.write_at(0, &[1; 20_000]).unwrap();
        store.discard(offset as u64, len as u64);
        let bytes = read(&store, 0, 20_000);
        assert!((0..20_000).all(|at| bytes[at] == 1 || (offset..offset + len).contains(&at)));
    }
}

#[test]
fn a_missing_folder_and_a_failed_write_give_the_systems_error() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(FileStore::new(folder.path().join("none")).unwrap_err().kind(), ErrorKind::NotFound);
    let error = FileStore::new(&folder).unwrap().write_at(u64::MAX - 10, b"fig").unwrap_err();
    assert!(matches!(error.into(), Error::StoreFailed { code: libc::EINVAL | libc::EFBIG, .. }));
}

#[test]
fn a_quota_is_an_error_only_when_it_is_too_small() {
    let folder = tempfile::tempdir().unwrap();
    let count = |quota: usize| {
        let store = FileStore::new(&folder).unwrap().quota(quota as u64);
        let (spill, count) = spill_and_count(store, || {});
        assert!(spill.bytes_written() <= quota as u64);
        count
    };
    assert_eq!(count(4 * MIB + MIB / 10), Ok(4096));
    for quota in [0, 1, 3 * MIB] {
        assert!(
            matches!(count(quota), Err(Error::StoreFull { capacity, .. }) if capacity == quota as u64)
        );
    }
}

#[test]
fn the_file_never_has_a_name() {
    let folder = tempfile::tempdir().unwrap();
    let is_empty = || assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    assert_eq!(spill_and_count(FileStore::new(&folder).unwrap(), is_empty).1, Ok(4096));
}

#[test]
#[cfg(target_os = "linux")]
fn disk_space_goes_back_once_it_is_read_and_the_file_closes_with_its_last_handle() {
    use std::os::unix::fs::MetadataExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap();
    let allocated_bytes = || {
        let mut descriptors =
            fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
        let ours = descriptors
            .find(|link| fs::read_link(link).is_ok_and(|file| file.starts_with(&path)))?;
        Some(fs::metadata(ours).unwrap().blocks() as usize * 512)
    };
    let store = FileStore::new(&folder).unwrap();
    let (spill, count) = spill_and_count(store, || assert!(allocated_bytes() > Some(3 * MIB)));
    assert_eq!((count, allocated_bytes()), (Ok(4096), Some(0)));
    drop(spill);
    assert_eq!(allocated_bytes(), None);
}

#[test]
fn a_store_that_is_lent_stays_usable_and_keeps_its_quota() {
    static STORE: LazyLock<FileStore> =
        LazyLock::new(|| FileStore::new(spillmap_std::spill_folder()).unwrap().quota(64 << 20));
    let lent: &'static dyn SpillStore = &*STORE;
    assert_eq!(SpillStore::layout(&lent), STORE.layout());
    let (_spill, count) = spill_and_count(lent, || assert_ne!(read(&STORE, 0, 64), [0; 64]));
    assert_eq!(count, Ok(4096));
}

#[test]
fn a_store_error_gives_its_code_back() {
    let store = FileStore::new(spillmap_std::spill_folder()).unwrap();
    assert_eq!(store.write_at(u64::MAX - 1, b"a").unwrap_err().code(), libc::EINVAL);
}

#[test]
#[cfg(target_os = "linux")]
fn spill_files_and_mapped_files_are_for_their_owner_alone() {
    use std::os::unix::fs::MetadataExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap();
    let _files = (FileStore::new(&path).unwrap(), spillmap_mmap::MappedFile::new(&path).unwrap());
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
    let modes: Vec<_> = descriptors
        .filter(|link| fs::read_link(link).is_ok_and(|file| file.starts_with(&path)))
        .map(|link| fs::metadata(link).unwrap().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600; 2]);
}

#[test]
#[cfg(target_os = "linux")]
fn an_empty_or_missing_folder_is_an_error_that_names_it() {
    for (folder, kind) in [("", ErrorKind::InvalidInput), ("/no/such/folder", ErrorKind::NotFound)]
    {
        let mapped = spillmap_mmap::MappedFile::new(folder).unwrap_err();
        for error in [FileStore::new(folder).unwrap_err(), mapped] {
            assert_eq!(error.kind(), kind);
            assert!(error.to_string().contains(&format!("in \"{folder}\"")), "{error}");
        }
    }
}
