//! [`Exchange`], the handle that makes readers, and the job that spills on the host's thread.

use core::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll},
};

use super::{ExchangeBuilder, ExchangeReader, ExchangeWriter, hub::Hub};
use crate::{
    block::Spill,
    error::Result,
    memory::{Pool, Shared},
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
/// let pool = spillmap_std::pool(1 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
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
    pub(super) hub: Shared<Hub>,
}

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
        ExchangeBuilder::new(pool, spill, subpartitions)
    }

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
        ExchangeReader::new(self.hub.clone(), subpartition)
    }

    /// Moves the strategy's spills out of the writer's calls, into a job for the host to run.
    /// `None` while there is such a job already.
    pub fn spill_job(&self) -> Option<SpillJob> {
        let is_first = self.hub.desk.book(|book| {
            let is_first = book.job.is_none();
            book.job.get_or_insert(None);
            is_first
        });
        is_first.then(|| SpillJob { hub: self.hub.clone() })
    }

    /// The size of a buffer, and so of the longest write.
    pub fn buffer_bytes(&self) -> usize {
        self.hub.shape.buffer_bytes
    }

    /// The bytes that readers have got straight from memory.
    pub fn bytes_from_memory(&self) -> u64 {
        self.hub.desk.book(|book| book.bytes_from_memory)
    }

    /// The bytes that readers have got from the store.
    pub fn bytes_from_store(&self) -> u64 {
        self.hub.desk.book(|book| book.bytes_from_store)
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange")
            .field("subpartitions", &self.hub.shape.subpartitions)
            .field("buffers", &self.hub.shape.share)
            .field("buffer_bytes", &self.buffer_bytes())
            .finish_non_exhaustive()
    }
}

/// An exchange's spills, from [`Exchange::spill_job`], as a future for a thread that may do I/O.
///
/// It ends when the writer has, or with a failure of the store. A writer that runs out of buffers
/// still spills for itself, and does all of it again once the job is dropped.
#[must_use = "it spills only while it is polled"]
pub struct SpillJob {
    hub: Shared<Hub>,
}

impl Future for SpillJob {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            self.hub.run_spills()?;
            let mut job = Some(Some(context.waker().clone()));
            let (is_idle, has_ended) = self.hub.desk.book(|book| {
                mem::swap(&mut book.job, &mut job);
                book.check().map(|()| (book.spills_due == 0, book.end.is_some()))
            })?;
            if is_idle {
                return if has_ended { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
        }
    }
}

impl Drop for SpillJob {
    fn drop(&mut self) {
        drop(self.hub.desk.book(|book| book.job.take()));
    }
}

impl fmt::Debug for SpillJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillJob").finish_non_exhaustive()
    }
}
