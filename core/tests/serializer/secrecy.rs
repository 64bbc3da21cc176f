//! With a key, no nonce repeats and no plain text leaves.

use std::{cell::Cell, collections::HashSet};

use spillmap::{
    EncryptionKey, Error, Sorter,
    serializer::{Compact, SerializerManager, Source},
};
use spillmap_std::{Io, entropy};
use spillmap_test_support::{FailingStore, Rig};

use crate::{CODECS, ENCRYPTED, ID, SECRET, blocks, round_trip};

/// A copy of a process has the same key and the same count of blocks, as these two managers have.
/// So only the random part keeps nonces apart, and none of it may be drawn before the copy.
#[test]
fn each_block_draws_its_own_salt() {
    let rig = Rig::new(1 << 20);
    let streams =
        [(); 2].map(|()| round_trip(&ENCRYPTED.manager(&rig.pool), &rig.pool, ID, &[7u8; 5000]));
    let blocks = streams.iter().flat_map(|stream| blocks(stream));
    let salts: Vec<&[u8]> = blocks.map(|block| &block[40..56]).collect();
    assert!(salts.len() > 40);
    assert_eq!(salts.iter().collect::<HashSet<_>>().len(), salts.len());
}

#[test]
fn a_constant_in_place_of_entropy_is_refused() {
    let rig = Rig::new(1 << 20);
    let key = EncryptionKey::new(SECRET, |_| Ok(()));
    let built = SerializerManager::builder(Compact).key(key).build(&rig.pool);
    assert!(matches!(built, Err(Error::BadOption { option: "entropy", .. })));
}

#[test]
fn when_entropy_fails_nothing_is_written() {
    thread_local!(static HAS_FAILED: Cell<bool> = const { Cell::new(false) });
    let rig = Rig::new(256 << 10);
    let key =
        EncryptionKey::new(SECRET, |salt| if HAS_FAILED.get() { Err(38) } else { entropy(salt) });
    let manager = SerializerManager::builder(Compact).key(key).build(&rig.pool).unwrap();
    HAS_FAILED.set(true);

    let mut bytes = Vec::new();
    let written = manager.serialize(&rig.pool, ID, ["secret"], Io(&mut bytes));
    assert!(matches!(written, Err(Error::EntropyFailed { code: 38, .. })));
    assert_eq!(bytes, []);

    let spill = manager.spill(&rig.pool, FailingStore::default()).unwrap();
    let mut sorter = Sorter::new(&rig.pool, &spill).unwrap();
    let error = (0..100_000).find_map(|_| sorter.push(b"secret", b"").err());
    assert!(matches!(error, Some(Error::EntropyFailed { code: 38, .. })));
    assert_eq!(spill.bytes_written(), 0);
}

/// Checks the buffers that it is lent.
struct Curious<'a>(&'a [u8]);

impl Source for Curious<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        assert!(!buffer.windows(6).any(|text| text == b"secret"));
        self.0.read(buffer)
    }
}

#[test]
fn a_source_is_never_lent_decrypted_bytes() {
    let rig = Rig::new(1 << 20);
    let manager = CODECS[3].manager(&rig.pool);
    let bytes = round_trip(&manager, &rig.pool, ID, &["a secret"; 200]);
    let mut reader = manager.reader::<&str, _>(&rig.pool, ID, Curious(&bytes)).unwrap();
    assert!((0..200).all(|_| reader.next_value() == Ok(Some("a secret"))));
}
