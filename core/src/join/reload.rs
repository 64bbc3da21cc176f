//! Reading spilled shards back: into their tables if memory has returned, or else into a Bloom filter.

use core::ops::Range;

use super::{
    bloom::BloomFilter,
    build::{BuildSide, JoinHasher, Placement, TABLE_BYTES_PER_RUN_BYTE},
    layout::JoinLayout,
    table::BuildTable,
};
use crate::{
    block::FrameBuffer,
    error::Result,
    memory::{Page, Request},
    operator::Budget,
    partition::{PartitionReader, Rows},
};

/// Runs that are being read back: the last spilled shard's into its table, or all into a filter.
pub(super) struct Reload<L> {
    reader: PartitionReader<L>,
    /// The partitions after the reader's.
    partitions: Range<usize>,
    bloom: Option<BloomFilter>,
}

impl<H: JoinHasher, L: JoinLayout> BuildSide<H, L> {
    /// Starts to reload the last spilled shard if the pool has room for its table, or else to fill
    /// a Bloom filter. A reader needs a buffer of `buffer_bytes`. Returns whether a reload is under way.
    ///
    /// Each of several `probes` makes one early attempt, and they fill only one filter between them.
    pub(super) fn start_reload(
        &mut self,
        buffer_bytes: usize,
        probes: usize,
        is_early: bool,
    ) -> bool {
        let may_fill = self.bloom.is_empty() && !(is_early && self.has_tried_bloom);
        // The probes' buffers need memory too, and each will take its share.
        let bloom_bytes = self.pool.share().min(self.pool.limit() / (probes + 1)) / 8 * 5;
        self.start(buffer_bytes, may_fill.then_some(bloom_bytes))
    }

    fn start(&mut self, buffer_bytes: usize, bloom_bytes: Option<usize>) -> bool {
        if self.reload.is_none() {
            *self.reload = self.plan_reload(buffer_bytes, bloom_bytes);
        }
        self.reload.is_some()
    }

    fn plan_reload(
        &mut self,
        buffer_bytes: usize,
        bloom_bytes: Option<usize>,
    ) -> Option<Reload<L::Rows>> {
        let Placement { spilled, stored, .. } = self.placement;
        let Some(last) = spilled.checked_sub(1) else {
            self.free_bloom();
            return None;
        };
        let room = self.pool.obtainable().saturating_sub(buffer_bytes);
        let (mut shards, mut bloom) = (last..spilled, None);
        if self.run_bytes(last..spilled) > (room / TABLE_BYTES_PER_RUN_BYTE) as u64 {
            let bloom_bytes = bloom_bytes?;
            self.free_bloom();
            let room = self.pool.obtainable().saturating_sub(buffer_bytes).min(bloom_bytes);
            // The filter covers reloaded shards too, since evicting one again does not visit its
            // keys.
            (shards, bloom) =
                (0..stored, Some(BloomFilter::new(&self.pool, room, self.tally.rows)?));
            self.has_tried_bloom = true;
        }
        let buffer = Page::new(&self.pool, buffer_bytes, Request::Optional).ok()?;
        let reader = PartitionReader::new(FrameBuffer::new(buffer));
        Some(Reload { reader, partitions: self.partitions_of(shards), bloom })
    }

    /// Reloads about a block, and goes on to the next shard at the end of one. Returns whether a
    /// reload is still under way.
    #[inline(never)]
    pub(super) fn continue_reload(&mut self, budget: &mut Budget) -> Result<bool> {
        let Some(Reload { reader, partitions, bloom }) = &mut *self.reload else {
            return Ok(false);
        };
        if self.partitions.get_mut().fill(reader, &(), budget)? {
            let mut rows = reader.frames_mut().drain().map(|row| (self.hasher.hash(row.key), row));
            if let Some(bloom) = bloom {
                rows.for_each(|(hash, _)| bloom.insert(hash));
                return Ok(true);
            }
            let table = self.shards.get_mut(self.placement.spilled - 1);
            let inserted = rows.try_for_each(|(hash, row)| {
                table.insert(hash, row, self.keeps, &self.hasher).map(drop)
            });
            drop(rows);
            match inserted {
                Err(error) if error.is_out_of_room() => self.cancel_reload(),
                other => other?,
            }
        } else if let Some(partition) = partitions.next() {
            reader.open(Rows::Own(self.partitions.get_mut().run(partition)));
        } else if let Some(bloom) = bloom.take() {
            (self.bloom, *self.reload) = (bloom, None);
        } else {
            let buffer_bytes = reader.frames().capacity();
            *self.reload = None;
            self.placement.spilled -= 1;
            self.placement.reloads += 1;
            self.placement.spilled_bytes = self.run_bytes(0..self.placement.spilled);
            let bloom_bytes = self.bloom.is_empty().then(|| self.pool.share() / 8 * 5);
            self.start(buffer_bytes, bloom_bytes.filter(|_| !self.has_tried_bloom));
        }
        Ok(self.reload.is_some())
    }

    #[inline(never)]
    pub(super) fn cancel_reload(&mut self) {
        if self.reload.take().is_some() {
            self.shards.get_mut(self.placement.spilled - 1).shrink();
        }
    }
}
