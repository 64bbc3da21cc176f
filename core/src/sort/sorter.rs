//! The external sorter.

use core::{cmp::Ordering, fmt, mem};

use crate::{
    block::{Coder, Frame, FrameBuffer, Spill, Variable},
    error::{BatchError, Error, Failure, Refused, Result, check_record},
    map::Map,
    memory::{Boxed, Pool, Request},
    merge::{ExternalSort, Order, SortBuffer},
    operator::{Operator, Sizing, Spillable},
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
    sort: Boxed<ExternalSort>,
    coder: Boxed<Coder>,
    /// The sorter's own buffer, set aside while the sort has a map's records.
    own_buffer: Boxed<Option<SortBuffer>>,
    /// The cursor's buffer, until there is a cursor.
    output: FrameBuffer<Variable>,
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
    pub fn push_map<H>(&mut self, map: Map<H>) -> Result<(), Refused<Map<H>>> {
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
        let adopted = SortBuffer::new(map.table, self.operator.pool());
        // An empty sorter has nothing to spill, so nothing can have failed since.
        let _never = self.operator.call(|sorting| {
            *sorting.own_buffer = Some(mem::replace(&mut sorting.sort.buffer, adopted));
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
        let boxes = Operator::<Self>::BYTES + size_of::<Coder>() + size_of::<Option<SortBuffer>>();
        [boxes, ExternalSort::reserve(sizing), sizing.coder_bytes, sizing.buffer_bytes].iter().sum()
    }

    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<(), Failure> {
        check_record(key, value, self.sizing.max_record).map_err(Failure::Refusal)?;
        if self.own_buffer.is_some() {
            self.give_up(usize::MAX)?;
        }
        Ok(self.sort.push(Frame::new(key, value), Request::Required, &mut self.coder)?)
    }

    /// Drops a map's records once they have been spilled or read.
    #[inline(never)]
    fn restore_own_buffer(&mut self) {
        if self.sort.buffer.is_empty()
            && let Some(own) = self.own_buffer.take()
        {
            self.sort.buffer = own;
        }
    }

    fn fill(&mut self, output: &mut FrameBuffer<Variable>) -> Result<()> {
        output.clear();
        while output.len() < self.sizing.block {
            let Some(frame) = self.sort.next(&mut self.coder)? else {
                self.sort.reset();
                self.restore_own_buffer();
                break;
            };
            output.push_within_capacity(frame)?;
        }
        Ok(())
    }
}

impl Spillable for Sorting {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        self.sort.give_up(bytes, &mut self.coder)?;
        self.restore_own_buffer();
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
        let sizing =
            Sizing::admit(pool, spill, max_record_bytes, reserve)?.for_siblings(pool.limit());
        let order = order.map_or(Ok(Order::default()), |compare| Order::by(pool, compare))?;
        let operator = Operator::new(pool, name, Sorting::reserve(&sizing), |pool| {
            Ok(Sorting {
                sort: ExternalSort::new(pool, spill, &sizing, order.clone())?,
                coder: Boxed::new(pool, sizing.coder(pool, spill)?)?,
                own_buffer: Boxed::new(pool, None)?,
                output: sizing.buffer(pool)?,
                sizing,
            })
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
    frames: FrameBuffer<Variable>,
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
