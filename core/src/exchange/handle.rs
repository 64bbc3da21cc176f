//! [`Exchange`], the handle that makes readers and the spill job.

use core::fmt;

use super::{job::SpillJob, reader::ExchangeReader, state::ExchangeState};
use crate::{
    error::Result,
    memory::{Shared, Usage},
};

/// One producer's output, split into subpartitions, which consumers read in order while it is
/// still being written. What does not fit its share of the pool goes to the store.
///
/// Clones are handles of the same exchange. Its data lives until the last handle, writer, reader
/// and job are dropped; a guard then keeps only its own buffer.
///
/// ```
/// use spillmap::Exchange;
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let (mut writer, exchange) = Exchange::new(&pool, &spill, 2)?;
///
/// let producer = std::thread::spawn(move || {
///     for number in 0..1_000_000u32 {
///         writer.write(number as usize % 2, &number.to_le_bytes())?;
///     }
///     writer.finish()
/// });
/// for subpartition in 0..2 {
///     let mut reader = exchange.reader(subpartition)?;
///     let mut bytes = 0;
///     while let Some(buffer) = spillmap_std::read(&mut reader)? {
///         bytes += buffer.len();
///     }
///     assert_eq!(bytes, 2_000_000);
/// }
/// producer.join().unwrap()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[doc(alias = "HsResultPartition", alias = "shuffle")]
pub struct Exchange {
    pub(super) state: Shared<ExchangeState>,
}

impl Exchange {
    /// A reader at the start of a subpartition. It adds one buffer to the reserve while it lives.
    ///
    /// # Errors
    ///
    /// - [`BadOption`](crate::Error::BadOption) if there is no such subpartition, or the share has
    ///   no buffer for one more reader.
    /// - [`AlreadyConsumed`](crate::Error::AlreadyConsumed) if the strategy is
    ///   [`Selective`](crate::ExchangeStrategy::Selective) and the subpartition has had a reader.
    /// - The pool's refusal of that buffer, unless no other reader lives.
    /// - An earlier failure of the store.
    pub fn reader(&self, subpartition: usize) -> Result<ExchangeReader> {
        ExchangeReader::new(self.state.clone(), subpartition)
    }

    /// Moves the strategy's spills out of the writer's calls, into a job for the host to run.
    /// `None` while there is such a job already.
    pub fn spill_job(&self) -> Option<SpillJob> {
        SpillJob::new(&self.state)
    }

    /// The size of a buffer, and so of the longest write.
    pub fn buffer_bytes(&self) -> usize {
        self.state.sizes.buffer_bytes
    }

    /// The memory that it holds and has held, its bytes spilled and read, and its spill count.
    pub fn usage(&self) -> Usage {
        self.state.spiller.usage()
    }

    /// The bytes that readers have got straight from memory.
    pub fn bytes_from_memory(&self) -> u64 {
        self.state.index.delivered().from_memory
    }

    /// The bytes that readers have got from the store.
    pub fn bytes_from_store(&self) -> u64 {
        self.state.index.delivered().from_store
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange")
            .field("subpartitions", &self.state.sizes.subpartitions)
            .field("buffers", &self.state.sizes.max_buffers)
            .field("buffer_bytes", &self.buffer_bytes())
            .finish_non_exhaustive()
    }
}
