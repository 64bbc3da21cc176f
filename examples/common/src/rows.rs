//! Rows that are made from numbers, so that answers can be checked in no memory.

use core::ops::Range;

/// The key of a number. Keys sort as their numbers do.
pub fn key<const BYTES: usize>(number: u64) -> [u8; BYTES] {
    let mut key = [b'.'; BYTES];
    key[..8].copy_from_slice(&number.to_be_bytes());
    key
}

/// The number of a key, all of whose bytes are checked.
pub(crate) fn number_of<const BYTES: usize>(found: &[u8]) -> u64 {
    let number = u64::from_be_bytes(*found.first_chunk().expect("a key starts with its number"));
    assert_eq!(found, key::<BYTES>(number));
    number
}

/// A number below `count` for each position. Any `count` positions in a row give each number once.
pub(crate) fn shuffled(positions: Range<u64>, count: u64) -> impl Iterator<Item = u64> {
    const PRIME: u64 = 2_654_435_761;
    positions.map(move |position| position * PRIME % count)
}

/// Tells whether two sets of numbers are equal.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn add(&mut self, number: u64) {
        let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = self.0.wrapping_add(mix(mix(!number)));
    }
}
