//! Finds a subpartition with about the highest count, in time that does not depend on how many
//! subpartitions there are.

use super::list::{Id, List, Nodes};
use crate::{
    error::Result,
    memory::{Pool, PoolVec},
};

/// A count's rank is its length in bits, so counts of one rank are within a factor of two. Those
/// from 2^15 up share the last.
const RANKS: usize = 17;

/// A list of subpartitions for each rank. Within a rank, the one that has had it longest is first.
pub(super) struct Ranking {
    /// Each subpartition's rank. Its number is its node's id.
    ranks: Nodes<u8>,
    lists: PoolVec<List>,
}

impl Ranking {
    /// The bytes that `new` takes.
    pub(super) fn bytes(subpartitions: usize) -> usize {
        subpartitions * Nodes::<u8>::BYTES_EACH + RANKS * size_of::<List>()
    }

    /// Every count starts at 0.
    pub(super) fn new(pool: &Pool, subpartitions: usize) -> Result<Self> {
        let (mut ranks, mut lists) =
            (Nodes::new(pool, subpartitions)?, PoolVec::filled(pool, RANKS)?);
        for _ in 0..subpartitions {
            ranks.push(&mut lists[0], 0);
        }
        Ok(Self { ranks, lists })
    }

    pub(super) fn set(&mut self, subpartition: usize, count: u64) {
        let id = subpartition as Id;
        let old = usize::from(self.ranks[id]);
        let new = ((u64::BITS - count.leading_zeros()) as usize).min(RANKS - 1);
        if new != old {
            self.ranks.remove(&mut self.lists[old], id);
            let reused = self.ranks.push(&mut self.lists[new], new as u8);
            debug_assert_eq!(reused, id);
        }
    }

    /// A subpartition of the highest rank, unless every count is 0.
    pub(super) fn highest(&self) -> Option<usize> {
        self.lists[1..].iter().rev().find_map(|list| list.first).map(|id| id as usize)
    }
}

#[cfg(test)]
mod tests {
    use allocator_api2::alloc::Global;

    use super::*;

    #[test]
    fn the_highest_is_within_a_factor_of_two_of_the_greatest_count() {
        let pool = Pool::builder(1 << 20, 1).build(Global).unwrap();
        let (mut ranking, mut counts) = (Ranking::new(&pool, 5).unwrap(), [0; 5]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let (subpartition, count) =
                (random.usize(..5), random.u64(..1 << 15) >> random.u8(..30));
            counts[subpartition] = count;
            ranking.set(subpartition, count);
            let greatest = counts.into_iter().max().filter(|&count| count > 0);
            let chosen = ranking.highest().map(|subpartition| counts[subpartition]);
            assert_eq!(chosen.map(u64::ilog2), greatest.map(u64::ilog2));
        }
    }
}
