//! The order of keys, and reading keys a word at a time.

use core::cmp::Ordering;

use crate::{
    bytes::{array_at, equal},
    error::Result,
    memory::{Pool, Shared},
};

type Compare = dyn Fn(&[u8], &[u8]) -> Ordering + Send + Sync;

/// The order of a sort: by bytes, unless the user has given a comparison.
#[derive(Clone, Default)]
pub(crate) struct Order(Option<Shared<Compare>>);

impl Order {
    pub(crate) fn by(
        pool: &Pool,
        compare: impl Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self(Some(Shared::new(compare, pool)?.project(|compare| compare as &Compare))))
    }

    #[inline]
    pub(crate) fn are_equal(&self, a: &[u8], b: &[u8]) -> bool {
        self.custom().map_or_else(|| equal(a, b), |compare| compare(a, b).is_eq())
    }

    /// The user's comparison, if there is one. With `small_code`, byte order is also treated as
    /// such a comparison, so that the program links neither the radix sort nor offset-value codes.
    #[inline]
    pub(super) fn custom(&self) -> Option<&Compare> {
        let by_bytes: &Compare = &|a, b| a.cmp(b);
        self.0.as_deref().or(cfg!(small_code).then_some(by_bytes))
    }
}

/// The eight bytes of `key` from `start` on, padded with zeros, as a number that orders as they do.
#[inline(always)]
pub(super) fn word_at(key: &[u8], start: usize) -> u64 {
    let len = key.len();
    // Near its end a key is read from further back, and the extra bytes are shifted out.
    let (word, from) = if len >= 8 {
        let from = start.min(len - 8);
        (u64::from_be_bytes(array_at(key, from)), from)
    } else if let (Some(&first), Some(&last)) = (key.first_chunk(), key.last_chunk()) {
        let [first, last] = [first, last].map(|half| u64::from(u32::from_be_bytes(half)));
        (first << 32 | last << (64 - 8 * len), 0)
    } else {
        (key.iter().rev().fold(0, |rest, &byte| u64::from(byte) << 56 | rest >> 8), 0)
    };
    word.unbounded_shl(8 * (start - from).min(8) as u32)
}

/// The length of the prefix that `a` and `b` share. Bytes before `start` are taken to be equal.
#[inline(always)]
pub(super) fn shared_len(a: &[u8], b: &[u8], mut start: usize) -> usize {
    let len = a.len().min(b.len());
    loop {
        let different = word_at(a, start) ^ word_at(b, start);
        start += different.leading_zeros() as usize / 8;
        if different != 0 || start >= len {
            return start.min(len);
        }
        let (a, b) = (a[start..].as_chunks::<16>().0, b[start..].as_chunks::<16>().0);
        start += 16 * a.iter().zip(b).take_while(|(a, b)| a == b).count();
    }
}

/// As `a.cmp(b)`, but with no call where the first eight bytes decide.
#[inline(always)]
pub(super) fn compare_bytes(a: &[u8], b: &[u8]) -> Ordering {
    let (a_first, b_first) = (word_at(a, 0), word_at(b, 0));
    let are_long = a.len().min(b.len()) > 8;
    a_first.cmp(&b_first).then_with(|| if are_long { a.cmp(b) } else { a.len().cmp(&b.len()) })
}
