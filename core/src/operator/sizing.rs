//! The sizes that an operator works with, and how they are chosen.
//!
//! An operator is sized as if it were alone in a pool of some *scale*. It starts at a small one,
//! whatever the limit, so that an idle operator or a short job costs little. The scale then follows
//! its load, up to its share of the pool. Sizes only ever grow, so what was written stays readable.

use crate::{
    block::{Codec, Coder, Frame, FrameBuffer, Spill},
    error::{Result, require},
    map::{MAX_RECORD_BYTES, Table},
    memory::Pool,
};

const FIRST_SCALE: usize = 256 << 10;
/// Beyond this scale no size changes, unless sectors are larger than 4 KiB.
const FULL_SCALE: usize = 16 << 20;
/// The scale is this many times the bytes that the operator has in memory.
const SCALE_PER_LOAD: usize = 16;
/// The longest record that a reserve holds at first, unless the caller has named one.
const FIRST_RECORD_BYTES: usize = 4 << 10;
/// The most that `max_record` can be. A reserve holds several records, and their sum must fit a
/// `usize`.
const LONGEST_RECORD_BYTES: usize =
    if MAX_RECORD_BYTES < usize::MAX / 16 { MAX_RECORD_BYTES } else { usize::MAX / 16 };
/// No partition's block is shorter than this, or than a sector.
const MIN_BLOCK_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub(crate) limit: usize,
    scale: usize,
    /// The load at which a larger scale is next considered.
    pub(crate) next_load: usize,
    /// The longest key and value together that is accepted.
    pub(crate) max_record: usize,
    /// The longest record that the reserve holds now.
    pub(crate) record: usize,
    /// The longest record that is accepted without trying to enlarge the reserve. It is half of
    /// `record` while that can still grow, so that two records which are combined fit too.
    pub(crate) usual_record: usize,
    /// The longest block.
    pub(crate) block: usize,
    /// The shortest block that a partition's buffer makes.
    pub(crate) min_block: usize,
    /// The most partitions of one split.
    pub(crate) fan_out: usize,
    /// The bytes of a [`coder`](Self::coder).
    pub(crate) coder_bytes: usize,
    /// The bytes of a [`buffer`](Self::buffer).
    pub(crate) buffer_bytes: usize,
    /// The bytes of a [`table`](Self::table).
    pub(crate) table_bytes: usize,
    compresses: bool,
}

impl Sizing {
    /// The first sizing of an operator whose reserve is `reserve`. If the pool's limit cannot hold
    /// that reserve with the longest record, the error names a limit that can.
    pub(crate) fn admit(
        pool: &Pool,
        spill: &Spill,
        max_record: Option<usize>,
        reserve: impl Fn(&Self) -> usize,
    ) -> Result<Self> {
        let valid = max_record.is_none_or(|bytes| bytes <= LONGEST_RECORD_BYTES);
        require(valid, "max_record_bytes", "under 1 GiB, or 256 MiB on 32-bit machines")?;
        let limit = pool.admit(|limit| {
            reserve(&Self::under(limit, spill, max_record).for_record(usize::MAX))
        })?;
        let first = Self::under(limit, spill, max_record);
        Ok(Self { max_record: Self::max_record(pool, limit, max_record), ..first })
    }

    /// The longest record that an operator of `pool` accepts under `limit`.
    pub(crate) fn max_record(pool: &Pool, limit: usize, named: Option<usize>) -> usize {
        let raised = pool.max_record().unwrap_or(0);
        named.unwrap_or(raised.clamp(default_max_record(limit), LONGEST_RECORD_BYTES))
    }

    /// The first sizing under `limit`.
    pub(crate) fn under(limit: usize, spill: &Spill, named_record: Option<usize>) -> Self {
        let max_record = named_record.unwrap_or(default_max_record(limit));
        let scale = limit.min(FIRST_SCALE);
        let first = Self {
            limit,
            scale,
            next_load: scale / SCALE_PER_LOAD * 2,
            max_record,
            record: named_record.unwrap_or(max_record.min(FIRST_RECORD_BYTES)),
            min_block: spill.unit().max(MIN_BLOCK_BYTES),
            compresses: spill.codec().compresses,
            usual_record: 0,
            block: 0,
            fan_out: 0,
            coder_bytes: 0,
            buffer_bytes: 0,
            table_bytes: 0,
        };
        first.derived()
    }

    /// Fills in the sizes that follow from the scale and the record.
    fn derived(self) -> Self {
        let Self { scale, record, max_record, min_block, .. } = self;
        let block = (1 << (scale / 256).clamp(MIN_BLOCK_BYTES, 64 << 10).ilog2()).max(min_block);
        Self {
            usual_record: if record < max_record { record / 2 } else { record },
            block,
            // A second split costs a second pass, so it pays to have many small buffers.
            fan_out: 1 << (scale / 16 / min_block).clamp(4, 256).ilog2(),
            coder_bytes: Codec::scratch_bytes_for(self.compresses, block),
            buffer_bytes: Frame::buffer_bytes(block, record),
            table_bytes: block + (block / 4).max(512) + 64,
            ..self
        }
    }

    /// A sizing that holds a record of `bytes`, or of `max_record` if that is less.
    pub(crate) fn for_record(&self, bytes: usize) -> Self {
        // Room for longer records saves later enlargements, but is kept within 1/64 of the limit.
        let roomy = bytes.saturating_mul(3).min(bytes.max(self.limit / 64));
        let record = roomy.clamp(self.record, self.max_record);
        Self { record, ..*self }.derived()
    }

    /// A larger sizing, if `load_bytes` in memory and this `share` of the pool call for one.
    pub(crate) fn for_load(&self, load_bytes: usize, share: usize) -> Option<Self> {
        // A share is often just under a power of two. Without the extra half, rounding down to a
        // power of two would halve the scale.
        let most = share.saturating_add(share / 2).min(self.limit).min(FULL_SCALE);
        let scale = 1 << load_bytes.saturating_mul(SCALE_PER_LOAD).min(most).max(1).ilog2();
        (scale > self.scale).then(|| Self { scale, ..*self }.derived())
    }

    /// The sizing of siblings that each have `share`. They read each other's blocks and records, so
    /// it never changes again.
    pub(crate) fn for_siblings(&self, share: usize) -> Self {
        let full = self.for_load(usize::MAX, share).unwrap_or(*self).for_record(usize::MAX);
        Self { next_load: usize::MAX, ..full }
    }

    pub(crate) fn coder(&self, pool: &Pool, spill: &Spill) -> Result<Coder> {
        Coder::new(pool, spill.codec(), self.block, spill.unit())
    }

    /// A buffer for a block's worth of frames, and then the longest one.
    pub(crate) fn buffer<L>(&self, pool: &Pool) -> Result<FrameBuffer<L>> {
        pool.page(self.buffer_bytes).map(FrameBuffer::new)
    }

    /// A table that holds a block's worth of records without growing.
    pub(crate) fn table(&self, pool: &Pool) -> Result<Table> {
        let first_page = 1 << (self.table_bytes - 512).ilog2();
        Table::dense(pool, first_page, first_page / 32)
    }
}

fn default_max_record(limit: usize) -> usize {
    (limit / 64).min(1 << 20)
}
