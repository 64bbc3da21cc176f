//! Typed values from many producers to many consumers.
//!
//! Each producer has an [exchange](crate::exchange), with a subpartition for each consumer. Values
//! are serialized straight into its buffers, and read where they lie. Compression and encryption
//! apply to the buffers that are spilled.
//!
//! ```text
//!   a usual buffer   │ length │ value │ length │ value │ …       a length is two bytes
//!   a long value     │ … │ LONG │ its length in four bytes │  and then buffers of only its bytes
//! ```
//!
//! There are no locks here but the exchanges' own.

mod reader;
mod writer;

use core::marker::PhantomData;

pub use reader::ShuffleReader;
pub use writer::ShuffleWriter;

use crate::{
    block::Spill,
    error::{Error, Result, require},
    exchange::{Exchange, ExchangeStrategy},
    memory::{Pool, PoolVec, Request},
    serializer::{BlockKind, Serializer, SerializerManager, Value},
};

const LENGTH_BYTES: usize = size_of::<u16>();
/// In the place of a length, it says that the value has buffers of its own.
const LONG: u16 = u16::MAX;
const MIN_BUFFER_BYTES: usize = 256;
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// The buffers that a pair of a producer and a consumer needs: two to write, and one to read.
const BUFFERS_PER_PAIR: usize = 3;
/// The most buffers of one exchange beyond those, since each costs bookkeeping.
const MAX_SPARE_BUFFERS: usize = 1024;

impl<D: Serializer> SerializerManager<D> {
    /// Makes a shuffle of values of type `T`, with this manager's serializer, compression and key.
    /// `spill` is one that [`spill`](Self::spill) has made, or has no codec if the manager has none.
    ///
    /// Its buffers take up to half the pool's limit. Three for each pair of a producer and a consumer
    /// are reserved, so with many pairs they are small: from 32 KiB down to 256 bytes.
    ///
    /// # Errors
    ///
    /// [`BadOption`](Error::BadOption), [`PoolTooSmall`](Error::PoolTooSmall), or the pool's refusal.
    pub fn shuffle<T: Value>(
        &self,
        pool: &Pool,
        spill: &Spill,
        producers: usize,
        consumers: usize,
    ) -> Result<Shuffle<T, D>> {
        require(producers > 0 && consumers > 0, "producers and consumers", "at least 1")?;
        let is_own = spill.shuffle_codec().is_same(&self.codec_for(BlockKind::Shuffle));
        require(is_own, "a shuffle's spill", "made by its manager")?;
        let (bytes, fewest) =
            (pool.limit() / 2 / producers, consumers.saturating_mul(BUFFERS_PER_PAIR));
        let buffer_bytes = 1 << (bytes / fewest).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES).ilog2();
        let buffers =
            (bytes / buffer_bytes).clamp(fewest, fewest.saturating_add(MAX_SPARE_BUFFERS));
        let (serializer, max_value_bytes) =
            (self.pick_for(BlockKind::Shuffle, T::tag()), self.max_value_bytes());

        // Every reader is made here. One that was refused part-way later on would discard its values.
        let mut readers = PoolVec::with_capacity(pool, consumers, Request::Required)?;
        for _ in 0..consumers {
            let reader = ShuffleReader::new(pool, producers, serializer.clone(), max_value_bytes)?;
            readers.push_within_capacity(Some(reader));
        }
        let mut writers = PoolVec::with_capacity(pool, producers, Request::Required)?;
        for _ in 0..producers {
            let builder = Exchange::builder(pool, spill, consumers).name("shuffle");
            let builder = builder.buffers(buffers).buffer_bytes(buffer_bytes);
            let (writer, exchange) = builder.strategy(ExchangeStrategy::Selective).build()?;
            for (consumer, reader) in readers.iter_mut().flatten().enumerate() {
                reader.producers.push_within_capacity(exchange.reader(consumer)?);
            }
            writers.push_within_capacity(Some(ShuffleWriter {
                exchange: writer,
                consumers,
                buffer_bytes,
                max_value_bytes,
                serializer: serializer.clone(),
                failure: Ok(()),
                pool: pool.clone(),
                values: PhantomData,
            }));
        }
        Ok(Shuffle { writers, readers })
    }
}

/// Hands values from each of several producers to the consumers that they choose. Producers never
/// wait: what the consumers have not read in time is spilled. [`SerializerManager::shuffle`] makes it.
///
/// `T` is one of [the serializer's types](crate::serializer#types), such as a tuple of numbers, strings
/// and options. A struct goes in `Serde`, with `Postcard` as the manager's default serializer.
///
/// It only gives out the writers and the readers. Drop it then, so that a writer which nobody has
/// taken ends its readers with [`Abandoned`](Error::Abandoned), and nothing is kept for a reader that
/// nobody has taken.
///
/// ```
/// use spillmap::serializer::{Compact, SerializerManager};
///
/// let (pool, spill) = spillmap_std::pool_and_spill(4 << 20)?;
/// let manager = SerializerManager::builder(Compact).build(&pool)?;
/// let mut shuffle = manager.shuffle::<(&str, u32)>(&pool, &spill, 2, 4)?;
/// for producer in 0..2 {
///     let mut writer = shuffle.writer(producer)?; // For any thread.
///     for row in [("fig", 1), ("pear", 2)] {
///         writer.write_by_key(row.0, &row)?;
///     }
///     writer.finish()?;
/// }
///
/// let mut total = 0;
/// for consumer in 0..4 {
///     let mut reader = shuffle.reader(consumer)?;
///     while let Some((_fruit, count)) = spillmap_std::block_on(reader.next_value())? {
///         total += count;
///     }
/// }
/// assert_eq!(total, 6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Shuffle<T, D> {
    /// Each is `None` once it has been taken.
    writers: PoolVec<Option<ShuffleWriter<T, D>>>,
    readers: PoolVec<Option<ShuffleReader<T, D>>>,
}

impl<T, D> Shuffle<T, D> {
    /// Takes the one writer of a producer.
    ///
    /// # Errors
    ///
    /// [`BadOption`](Error::BadOption) if there is no such producer, or its writer has been taken.
    pub fn writer(&mut self, producer: usize) -> Result<ShuffleWriter<T, D>> {
        take(&mut self.writers, producer, "producer")
    }

    /// Takes the one reader of a consumer.
    ///
    /// # Errors
    ///
    /// [`BadOption`](Error::BadOption) if there is no such consumer, or its reader has been taken.
    pub fn reader(&mut self, consumer: usize) -> Result<ShuffleReader<T, D>> {
        take(&mut self.readers, consumer, "consumer")
    }
}

fn take<E>(ends: &mut [Option<E>], number: usize, option: &'static str) -> Result<E> {
    let end = ends.get_mut(number).and_then(Option::take);
    end.ok_or(Error::BadOption { option, expected: "one of the shuffle's that has not been taken" })
}

opaque_debug!(Shuffle<T, D>);
