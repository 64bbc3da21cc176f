//! The external sorter.

use core::{cmp::Ordering, fmt, mem};

use super::{Workspace, order::Order};
use crate::{
    BatchError, Error, Map, Pool, Refused, Spill,
    block::{Frame, FrameBuffer, Sizing},
    error::{Result, check_record},
    map::Table,
    memory::{Boxed, Failure, Operator, Spillable},
};

/// Sorts keys and values of any total size, by the key's bytes or in your order.
///
/// Records with equal keys keep the order in which they came.
///
/// ```
/// use spillmap::Sorter;
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
/// let mut sorter = Sorter::new(&pool, &spill)?;
/// for number in (0..200_000u32).rev() {
///     sorter.push(&number.to_be_bytes(), b"value")?;
/// }
///
/// let mut sorted = sorter.finish()?;
/// let mut expected = 0u32;
/// while let Some((key, _value)) = sorted.next_record()? {
///     assert_eq!(key, expected.to_be_bytes());
///     expected += 1;
/// }
/// assert_eq!(expected, 200_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "UnsafeKVExternalSorter", alias = "UnsafeExternalSorter")]
#[derive(Debug)]
pub struct Sorter {
    operator: Operator<Sorting>,
}

struct Sorting {
    work: Boxed<Workspace>,
    /// The sorter's own table, set aside while the workspace has a map's.
    own_table: Boxed<Option<Table>>,
    /// The cursor's buffer, until there is a cursor.
    output: FrameBuffer,
    sizing: Sizing,
}

impl Sorter {
    /// A sorter by bytes, with the default options.
    ///
    /// # Errors
    ///
    /// As [`SorterBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Self::builder(pool, spill).build()
    }

    /// Starts the options of a sorter.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill) -> SorterBuilder<'a> {
        SorterBuilder { pool, spill, name: "sorter", max_record_bytes: None, order: None }
    }

    /// Adds a record.
    ///
    /// # Errors
    ///
    /// [`Error::RecordTooLarge`] refuses this record alone. A failure of the store is returned by
    /// every later call too.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.operator.feed(|sorting| sorting.push(key, value))
    }

    /// Adds each record in turn, which is faster than a call for each.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the number of records that were added.
    pub fn push_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        records: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|sorting, applied| {
            records.into_iter().try_for_each(|(key, value)| {
                sorting.push(key.as_ref(), value.as_ref()).map(|()| *applied += 1)
            })
        })
    }

    /// Adds all of a map's records. It neither copies them nor takes memory: the keys are sorted
    /// in the space of the map's index. What the sorter held is spilled first.
    ///
    /// Where your order calls different keys equal, each key's values stay together.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the map.
    #[allow(clippy::result_large_err)] // There is no heap to box the map on.
    pub fn push_map<H>(&mut self, mut map: Map<H>) -> Result<(), Refused<Map<H>>> {
        let adopted = self.operator.feed(|sorting| {
            let (bytes, max_bytes) = (map.table.records.largest(), sorting.sizing.max_record);
            if bytes > max_bytes {
                return Err(Failure::Refusal(Error::RecordTooLarge { bytes, max_bytes }));
            }
            Ok(sorting.give_up(usize::MAX)?)
        });
        if let Err(error) = adopted {
            return Err(Refused { value: map, error });
        }
        map.table.transfer(self.operator.pool());
        // An empty sorter has nothing to spill, so nothing can have failed since.
        let _never = self.operator.call(|sorting| {
            *sorting.own_table = Some(mem::replace(&mut sorting.work.table, map.table));
            Ok(())
        });
        Ok(())
    }

    /// Ends the input. Sorting and merging happen in the cursor, so dropping that cancels them.
    ///
    /// # Errors
    ///
    /// An earlier failure of the store.
    pub fn finish(self) -> Result<Sorted> {
        let frames = self.operator.call(|sorting| Ok(mem::take(&mut sorting.output)))?;
        Ok(Sorted { frames, operator: self.operator })
    }
}

impl Sorting {
    fn reserve(sizing: &Sizing) -> usize {
        Operator::<Self>::BYTES
            + size_of::<Workspace>()
            + size_of::<Option<Table>>()
            + Workspace::bytes(sizing)
            + sizing.max_buffer_bytes()
    }

    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<(), Failure> {
        check_record(key, value, self.sizing.max_record).map_err(Failure::Refusal)?;
        if self.own_table.is_some() {
            self.give_up(usize::MAX)?;
        }
        let append = |table: &mut Table| table.append_unindexed(key, value);
        append(&mut self.work.table)
            .or_else(|_| self.work.overflow(Frame::new(key, value), append))?;
        Ok(())
    }

    /// Drops a map's table once it is empty.
    #[inline(never)]
    fn restore_own_table(&mut self) {
        if self.work.table.is_empty()
            && let Some(own) = self.own_table.take()
        {
            self.work.table = own;
        }
    }

    fn fill(&mut self, output: &mut FrameBuffer) -> Result<()> {
        output.clear();
        while output.len() < self.sizing.block {
            let Some(frame) = self.work.next()? else {
                self.work.reset();
                self.restore_own_table();
                break;
            };
            output.push_within_capacity(frame)?;
        }
        Ok(())
    }
}

impl Spillable for Sorting {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        self.work.give_up(bytes)?;
        self.restore_own_table();
        Ok(())
    }
}

/// The options of a [`Sorter`].
#[must_use]
pub struct SorterBuilder<'a, F = fn(&[u8], &[u8]) -> Ordering> {
    pool: &'a Pool,
    spill: &'a Spill,
    name: &'static str,
    max_record_bytes: Option<usize>,
    order: Option<F>,
}

impl<'a, F: Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static> SorterBuilder<'a, F> {
    /// Its name in [`Pool::usage`] and in errors. The default is `"sorter"`.
    pub fn name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The longest key and value together. The reserve is about three times this. The default is
    /// 1/64 of the pool's limit, and at most 1 MiB.
    pub fn max_record_bytes(self, bytes: usize) -> Self {
        Self { max_record_bytes: Some(bytes), ..self }
    }

    /// The order of keys, in place of that of their bytes, which is faster. If it is not a total
    /// order, every record still comes once.
    pub fn order<G: Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static>(
        self,
        compare: G,
    ) -> SorterBuilder<'a, G> {
        let Self { pool, spill, name, max_record_bytes, .. } = self;
        SorterBuilder { pool, spill, name, max_record_bytes, order: Some(compare) }
    }

    /// Makes the sorter, and takes all the memory that it needs in order to finish.
    ///
    /// # Errors
    ///
    /// [`Error::PoolTooSmall`], [`Error::BadOption`], or the pool's refusal of the reserve.
    pub fn build(self) -> Result<Sorter> {
        let Self { pool, spill, name, max_record_bytes, order } = self;
        let reserve = |sizing: &Sizing| Sorting::reserve(sizing) + size_of::<F>();
        let sizing = Sizing::admit(pool, spill, max_record_bytes, reserve)?;
        let operator = Operator::new(pool, name, |pool| {
            let mut work = Workspace::new(pool, spill, &sizing)?;
            if let Some(compare) = order {
                work.order = Order::by(pool, compare)?;
            }
            let own_table = Boxed::new(pool, || None, |_| Ok(()))?;
            Ok(Sorting { work, own_table, output: sizing.frame_buffer(pool)?, sizing })
        })?;
        Ok(Sorter { operator })
    }
}

impl<F> fmt::Debug for SorterBuilder<'_, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SorterBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A sorter's records, in order. It is still a consumer of the pool.
pub struct Sorted {
    frames: FrameBuffer,
    operator: Operator<Sorting>,
}

impl Sorted {
    /// The next key and value, or `None` at the end.
    ///
    /// # Errors
    ///
    /// A failure of the store, which every later call returns too.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.frames.pop_or_refill(|frames| self.operator.call(|sorting| sorting.fill(frames)))
    }
}

impl fmt::Debug for Sorted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sorted").field(&self.operator).finish()
    }
}
