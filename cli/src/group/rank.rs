//! Orders groups by count: a sorter, and in front of it for `--top` a shortlist.

use spillmap::{Sorted, Sorter};

use super::shortlist::Shortlist;
use crate::{budget::Budget, failure::Result};

pub struct Ranking {
    sorter: Sorter,
    /// `None` if every group goes to the sorter.
    shortlist: Option<Shortlist>,
}

impl Ranking {
    pub fn new(budget: &Budget, top: Option<usize>) -> Result<Self> {
        let sorter = Sorter::builder(budget.pool(), &budget.spill)
            .max_record_bytes(MAX_PREFIX_BYTES + budget.max_line)
            .build()?;
        Ok(Self { sorter, shortlist: top.map(|top| Shortlist::new(budget.pool(), top)) })
    }

    /// Leaves room for the shortlists of other threads.
    pub fn share_among(&mut self, threads: usize) {
        if let Some(shortlist) = &mut self.shortlist {
            shortlist.max_bytes /= threads;
        }
    }

    #[inline]
    pub fn push(&mut self, count: u64, line: &[u8], scratch: &mut [u8]) -> Result<()> {
        let key = encode(count, line, scratch);
        if !self.shortlist.as_mut().is_some_and(|shortlist| shortlist.offer(key)) {
            self.sorter.push(key, b"")?;
        }
        Ok(())
    }

    /// Gives keys for [`decode`], the largest count first.
    pub fn finish(mut self) -> Result<Sorted> {
        for key in self.shortlist.iter().flat_map(Shortlist::keys) {
            self.sorter.push(key, b"")?;
        }
        Ok(self.sorter.finish()?)
    }
}

const MAX_PREFIX_BYTES: usize = 1 + size_of::<u64>();
/// Smaller counts have a prefix of one byte, so that the first bytes of a key tell keys apart.
const LARGE_COUNT: u64 = 255;

/// Makes a key whose bytes order by count, the largest first, and then by line.
#[inline]
fn encode<'a>(count: u64, line: &[u8], scratch: &'a mut [u8]) -> &'a [u8] {
    scratch[0] = !(count.min(LARGE_COUNT) as u8);
    scratch[1..MAX_PREFIX_BYTES].copy_from_slice(&(!count).to_be_bytes());
    let prefix = if count < LARGE_COUNT { 1 } else { MAX_PREFIX_BYTES };
    scratch[prefix..][..line.len()].copy_from_slice(line);
    &scratch[..prefix + line.len()]
}

/// The count and the line in a key from [`Ranking::finish`].
#[inline]
pub fn decode(key: &[u8]) -> (u64, &[u8]) {
    match (u64::from(!key[0]), key[1..].split_first_chunk()) {
        (LARGE_COUNT, Some((count, line))) => (!u64::from_be_bytes(*count), line),
        (count, _) => (count, &key[1..]),
    }
}
