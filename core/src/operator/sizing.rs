//! The sizes that an operator works with, as a function of the pool's limit.

use crate::{
    block::{Coder, Frame, FrameBuffer, Spill},
    error::{Result, require},
    map::{MAX_RECORD_BYTES, Table},
    memory::Pool,
};

#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub(crate) limit: usize,
    /// The longest key and value together.
    pub(crate) max_record: usize,
    /// The longest block.
    pub(crate) block: usize,
    /// The most partitions of one split.
    pub(crate) fan_out: usize,
    /// The bytes of a [`coder`](Self::coder).
    pub(crate) coder_bytes: usize,
    /// The bytes of a [`buffer`](Self::buffer).
    pub(crate) buffer_bytes: usize,
    /// The bytes of a [`table`](Self::table).
    pub(crate) table_bytes: usize,
}

impl Sizing {
    /// Sizes an operator whose reserve is `reserve`, or names the limit that it needs.
    pub(crate) fn admit(
        pool: &Pool,
        spill: &Spill,
        max_record: Option<usize>,
        reserve: impl Fn(&Self) -> usize,
    ) -> Result<Self> {
        // Several records make up a reserve, whose size must not overflow.
        let valid = max_record.is_none_or(|bytes| bytes <= MAX_RECORD_BYTES.min(usize::MAX / 16));
        require(valid, "max_record_bytes", "under 1 GiB, or 256 MiB on 32-bit machines")?;
        let limit = pool.admit(|limit| reserve(&Self::under(limit, spill, max_record)))?;
        Ok(Self::under(limit, spill, max_record))
    }

    pub(crate) fn under(limit: usize, spill: &Spill, max_record: Option<usize>) -> Self {
        let block = (1 << (limit / 256).clamp(512, 64 << 10).ilog2()).max(spill.unit());
        let max_record = max_record.unwrap_or((limit / 64).min(1 << 20));
        Self {
            limit,
            max_record,
            block,
            // A second split costs a second pass, so it pays to have many small buffers.
            fan_out: 1 << (limit / (8 << 10)).clamp(4, 256).ilog2(),
            coder_bytes: spill.codec().scratch_bytes(block),
            buffer_bytes: Frame::buffer_bytes(block, max_record),
            table_bytes: block + (block / 4).max(512) + 64,
        }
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
