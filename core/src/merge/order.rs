//! The order of keys.

use core::cmp::Ordering;

use crate::{
    error::Result,
    memory::{Pool, Shared},
};

type Compare = dyn Fn(&[u8], &[u8]) -> Ordering + Send + Sync;

/// By bytes, unless the user has given a comparison.
#[derive(Clone, Default)]
pub(crate) struct Order(Option<Shared<Compare>>);

impl Order {
    pub(crate) fn by(
        pool: &Pool,
        compare: impl Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self(Some(Shared::new(compare, pool)?.project(|compare| compare as &Compare))))
    }

    pub(super) fn is_by_bytes(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(super) fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.0.as_ref().map_or_else(|| a.cmp(b), |compare| compare(a, b))
    }
}

/// The first eight bytes, padded with zeros. Where two of these differ, the keys differ likewise.
#[inline]
pub(super) fn prefix(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => key.iter().rev().fold(0, |rest, &byte| u64::from(byte) << 56 | rest >> 8),
    }
}
