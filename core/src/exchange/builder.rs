//! The options of an exchange, and the sizes that follow from them.

use super::{
    handle::Exchange,
    index::BufferIndex,
    sizes::{Sizes, TOO_FEW_BUFFERS, reserved_buffers},
    state::ExchangeState,
    strategy::{ExchangeStrategy, Policy},
    writer::ExchangeWriter,
};
use crate::{
    block::Spill,
    error::{Result, require},
    memory::Pool,
};

const MAX_BUFFERS: usize = 1 << 22;
const MAX_BUFFER_BYTES: usize = 16 << 20;
/// By default the buffers take at most this part of the limit.
const PART_OF_LIMIT: usize = 4;
/// No buffer is shorter than this, unless the caller says so.
const MIN_BUFFER_BYTES: usize = 256;
/// An exchange with the default sizes shrinks its first buffers until it starts in this many bytes.
const SMALL_START_BYTES: usize = 128 << 10;

impl Exchange {
    /// Makes an exchange with the default options, and its one writer.
    ///
    /// # Errors
    ///
    /// As [`ExchangeBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill, subpartitions: usize) -> Result<(ExchangeWriter, Self)> {
        Self::builder(pool, spill, subpartitions).build()
    }

    /// Starts the options of an exchange of 1 to 2<sup>20</sup> subpartitions.
    pub fn builder(pool: &Pool, spill: &Spill, subpartitions: usize) -> ExchangeBuilder {
        ExchangeBuilder {
            pool: pool.clone(),
            spill: spill.clone(),
            subpartitions,
            policy: Policy::DEFAULT,
            buffers: None,
            buffer_bytes: None,
            name: "exchange",
        }
    }
}

/// The options of an [`Exchange`].
#[derive(Debug)]
#[must_use]
pub struct ExchangeBuilder {
    pool: Pool,
    spill: Spill,
    subpartitions: usize,
    policy: Policy,
    buffers: Option<usize>,
    buffer_bytes: Option<usize>,
    name: &'static str,
}

impl ExchangeBuilder {
    /// The default is [`ExchangeStrategy::Full`].
    pub fn strategy(self, strategy: ExchangeStrategy) -> Self {
        Self { policy: Policy { strategy, ..self.policy }, ..self }
    }

    /// The exchange's share of the pool, P, in buffers: at least two for each subpartition and one
    /// for each reader, and at most 2<sup>22</sup>.
    ///
    /// That minimum is its reserve; the rest is taken while the pool has it to spare. The default
    /// is a quarter of the limit, up to 1,024 buffers, and no fewer than three for each
    /// subpartition and one more. Setting this or [`buffer_bytes`](Self::buffer_bytes) takes the
    /// whole reserve at once. Otherwise the exchange starts with smaller buffers, in about 128 KiB.
    pub fn buffers(self, count: usize) -> Self {
        Self { buffers: Some(count), ..self }
    }

    /// The size of a buffer, and so of the longest write: up to 16 MiB. The default is 32 KiB, or
    /// down to 256 bytes where a quarter of the limit would not hold the default share.
    /// Buffers of 65,535 bytes or more are stored uncompressed.
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: Some(bytes), ..self }
    }

    /// How much of P is unspilled when [`ExchangeStrategy::Full`] spills: 1 to 100, by default 50.
    pub fn unspilled_percent(self, unspilled: u8) -> Self {
        Self { policy: Policy { unspilled, ..self.policy }, ..self }
    }

    /// How much of P is in use when buffers are evicted: 1 to 100, by default 70.
    pub fn in_use_percent(self, in_use: u8) -> Self {
        Self { policy: Policy { in_use, ..self.policy }, ..self }
    }

    /// How much of P is then evicted: 1 to 100, by default 40. [`ExchangeStrategy::Full`] releases
    /// spilled buffers, and [`ExchangeStrategy::Selective`] spills unread ones.
    pub fn evicted_percent(self, evicted: u8) -> Self {
        Self { policy: Policy { evicted, ..self.policy }, ..self }
    }

    /// Its name in [`Pool::usage`] and in errors. The default is `"exchange"`.
    pub fn name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Makes the exchange and its one writer.
    ///
    /// # Errors
    ///
    /// [`BadOption`](crate::Error::BadOption), [`PoolTooSmall`](crate::Error::PoolTooSmall), or the
    /// pool's refusal of the reserve.
    pub fn build(self) -> Result<(ExchangeWriter, Exchange)> {
        self.check()?;
        let Self { pool, spill, name, policy, .. } = &self;
        let (first, full) = self.sizes_under(pool.admit(|limit| {
            // The full sizes are taken while the small ones are still held.
            let (first, full) = self.sizes_under(limit);
            let later = if full.small_buffers > 0 { BufferIndex::bytes(&full) } else { 0 };
            self.starting_bytes(&first, &full).saturating_add(later)
        })?);
        let state = ExchangeState::new(pool, spill, name, first, full, *policy)?;
        Ok((ExchangeWriter::new(state.clone(), &first)?, Exchange { state }))
    }

    fn check(&self) -> Result<()> {
        let valid = (1..=MAX_BUFFERS / 4).contains(&self.subpartitions);
        require(valid, "subpartitions", "from 1 to 2^20")?;
        let valid = self.buffer_bytes.is_none_or(|bytes| (1..=MAX_BUFFER_BYTES).contains(&bytes));
        require(valid, "buffer_bytes", "from 1 byte to 16 MiB")?;
        require((1..=100).contains(&self.policy.unspilled), "unspilled_percent", "from 1 to 100")?;
        require((1..=100).contains(&self.policy.in_use), "in_use_percent", "from 1 to 100")?;
        require((1..=100).contains(&self.policy.evicted), "evicted_percent", "from 1 to 100")?;
        match self.buffers {
            Some(count) if count < reserved_buffers(self.subpartitions, 0) => Err(TOO_FEW_BUFFERS),
            count => require(count.unwrap_or(0) <= MAX_BUFFERS, "buffers", "at most 2^22"),
        }
    }

    fn starting_bytes(&self, first: &Sizes, full: &Sizes) -> usize {
        ExchangeState::bytes(&self.spill, first, full).saturating_add(ExchangeWriter::bytes(full))
    }

    /// The sizes to start with, and the full ones.
    fn sizes_under(&self, limit: usize) -> (Sizes, Sizes) {
        let (subpartitions, budget) = (self.subpartitions, limit / PART_OF_LIMIT);
        let fewest = reserved_buffers(subpartitions, subpartitions + 1);
        let fitting = 1 << (budget / fewest).clamp(MIN_BUFFER_BYTES, 32 << 10).ilog2();
        let buffer_bytes = self.buffer_bytes.unwrap_or(fitting);
        // Bookkeeping is taken at once for all of them, so tiny buffers must not be too many.
        let max_buffers =
            self.buffers.unwrap_or((budget / buffer_bytes.max(512)).min(1024).max(fewest));
        let full = Sizes { subpartitions, max_buffers, buffer_bytes, small_buffers: 0 };

        let mut first = full;
        while self.buffers.or(self.buffer_bytes).is_none()
            && first.buffer_bytes > MIN_BUFFER_BYTES
            && self.starting_bytes(&first, &full) > SMALL_START_BYTES
        {
            first = Sizes {
                max_buffers: fewest,
                buffer_bytes: first.buffer_bytes / 2,
                small_buffers: fewest,
                ..full
            };
        }
        (first, Sizes { small_buffers: first.small_buffers, ..full })
    }
}
