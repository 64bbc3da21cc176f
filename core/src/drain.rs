//! The destructive iterator of a map.
//!
//! ```text
//!  read, and freed │ lent to the caller │ in memory │ spilled last │ spilled first
//!                                        ◄── a reclaim spills from this end
//! ```
//!
//! The page that is being read is outside the operator's cell, so a reclaim on another thread never
//! frees what the caller borrows.

use core::{fmt, mem};

use crate::{
    block::{Coder, Frame, FrameBuffer, RunReader, RunStack, Spill, Tape, Variable},
    error::{Refused, Result},
    map::{HANDOVER_BYTES, Map, Record, Records},
    memory::{Boxed, Page, Pool},
    operator::{Operator, Sizing, Spillable},
};

/// Reads a [`Map`] once, in insertion order, and frees it on the way.
///
/// The index is freed at once, and each page as it is left. When another consumer needs memory,
/// unread pages are spilled from the far end, and read back in their turn.
///
/// ```
/// use spillmap::{Drain, Map};
///
/// let pool = spillmap_std::pool(4 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
/// let mut map = Map::new(&pool)?;
/// for number in 0..50_000u32 {
///     map.append(&number.to_be_bytes(), b"value")?;
/// }
///
/// let mut drain = Drain::new(map, &spill)?;
/// let _rival = pool.page(7 << 19)?;
/// assert!(spill.bytes_written() > 0);
/// for number in 0..50_000u32 {
///     assert_eq!(drain.next_record()?, Some((&number.to_be_bytes()[..], &b"value"[..])));
/// }
/// assert_eq!(drain.next_record()?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "destructiveIterator")]
pub struct Drain {
    lent: Lent,
    operator: Operator<Unread>,
}

/// What is being read. It is outside the cell, so nobody can spill it.
#[derive(Default)]
struct Lent {
    page: Page,
    offset: usize,
    used: usize,
    frames: FrameBuffer<Variable>,
}

struct Unread {
    records: Option<Records>,
    next_page: usize,
    overflow: Option<Boxed<Overflow>>,
    spill: Spill,
    pool: Pool,
}

/// The spilled pages. The last to go is the first to be needed, so they are a stack.
struct Overflow {
    runs: RunStack,
    coder: Coder,
    buffer: Page,
    reader: RunReader<Variable>,
    /// Whether the reader's buffer is in [`Lent`].
    is_lent: bool,
}

// The rest is for the drain's account.
const _: () = assert!(Operator::<Unread>::BYTES + 256 <= HANDOVER_BYTES);

impl Drain {
    /// Starts to drain `map`, which is then a consumer of its pool.
    ///
    /// A map that has filled its pool can be drained too: the buffers for spilling come out of
    /// the freed index or, failing that, out of the first pages that are read.
    ///
    /// # Errors
    ///
    /// A refusal of about 1 KiB, with the map. A map keeps that much reserved, so it takes a failing
    /// allocator, a lowered limit or another thread's request.
    #[allow(clippy::result_large_err)] // There is no heap to box the map on.
    pub fn new<H>(mut map: Map<H>, spill: &Spill) -> Result<Self, Refused<Map<H>>> {
        let _never = map.handover.resize(0);
        let made = Operator::new(map.table.pool(), "drain", Operator::<Unread>::BYTES, |pool| {
            spill.admit(pool)?;
            Ok(Unread {
                records: None,
                next_page: 0,
                overflow: None,
                spill: spill.clone(),
                pool: pool.clone(),
            })
        });
        let operator = match made {
            Ok(operator) => operator,
            Err(error) => {
                let _refused = map.handover.resize(HANDOVER_BYTES);
                return Err(Refused { value: map, error });
            }
        };
        let (records, _) = map.table.into_parts(operator.pool());
        let _never = operator.call(|unread| {
            unread.records = Some(records);
            unread.prepare_to_spill();
            Ok(())
        });
        Ok(Self { lent: Lent::default(), operator })
    }

    /// The next key and value, or `None` at the end.
    ///
    /// # Errors
    ///
    /// A failure of the store, which every later call returns too.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        let lent = &mut self.lent;
        if lent.offset == lent.used && lent.frames.peek().is_none() {
            self.operator.call(|unread| unread.lend(lent))?;
        }
        if lent.offset == lent.used {
            return Ok(lent.frames.pop().map(|frame| (frame.key, frame.value)));
        }
        let record = Record::at_start_of(&lent.page[lent.offset..]);
        lent.offset += record.size();
        Ok(Some((record.key(), record.value())))
    }
}

impl Unread {
    fn prepare_to_spill(&mut self) {
        if let (None, Some(records)) = (&self.overflow, &self.records)
            && self.next_page < records.pages.page_count()
        {
            self.overflow = Overflow::new(&self.pool, &self.spill, records.largest()).ok();
        }
    }

    #[inline(never)] // Keeps its frame off the stack while the buffers are made.
    fn spill_last_pages(&mut self, bytes: usize) -> Result<()> {
        let (Some(records), Some(overflow)) = (&mut self.records, self.overflow.as_deref_mut())
        else {
            return Ok(());
        };
        let mut kept = records.pages.page_count();
        let mut freed = 0;
        while freed < bytes && kept > self.next_page.max(1) {
            kept -= 1;
            freed += records.pages.at(records.pages.page_start(kept)).len();
        }
        if freed > 0 {
            overflow.runs.push(&mut overflow.coder, &mut overflow.buffer, |run| {
                let mut spilled = records.iter_from(records.pages.page_start(kept));
                spilled
                    .try_for_each(|(_, record)| run.push(Frame::new(record.key(), record.value())))
            })?;
            records.pages.truncate(kept);
        }
        Ok(())
    }

    /// Replaces what has been read with the next page, or else with the next spilled records.
    fn lend(&mut self, lent: &mut Lent) -> Result<()> {
        (lent.page, lent.offset, lent.used) = Default::default();
        while let Some((page, used)) =
            self.records.as_mut().and_then(|r| r.pages.take_page(self.next_page))
        {
            self.next_page += 1;
            if used > 0 {
                (lent.page, lent.used) = (page, used);
                self.prepare_to_spill();
                return Ok(());
            }
        }
        self.records = None;
        if let Some(overflow) = &mut self.overflow
            && !overflow.lend(&mut lent.frames)?
        {
            self.overflow = None;
        }
        Ok(())
    }
}

impl Spillable for Unread {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        self.prepare_to_spill();
        self.spill_last_pages(bytes)
    }
}

impl Overflow {
    fn new(pool: &Pool, spill: &Spill, largest_record: usize) -> Result<Boxed<Self>> {
        let sizing = Sizing::under(pool.limit(), spill, Some(largest_record));
        let reserve =
            [size_of::<Self>(), Tape::BYTES, sizing.coder_bytes, sizing.block, sizing.buffer_bytes];
        pool.prepaid(reserve.iter().sum(), || {
            let (runs, coder) = (RunStack::new(pool, spill)?, sizing.coder(pool, spill)?);
            let (buffer, reader) =
                (pool.page(coder.max_payload())?, RunReader::new(sizing.buffer(pool)?));
            Boxed::new(pool, Self { runs, coder, buffer, reader, is_lent: false })
        })
    }

    /// Fills the reader's buffer and lends it as `frames`. Returns `false` at the end.
    fn lend(&mut self, frames: &mut FrameBuffer<Variable>) -> Result<bool> {
        if mem::take(&mut self.is_lent) {
            mem::swap(frames, &mut self.reader.frames);
        }
        while !self.reader.fill(&mut self.coder, self.runs.tape())? {
            self.runs.free_popped();
            if self.runs.len() == 0 {
                return Ok(false);
            }
            self.runs.pop(&mut self.coder, &mut self.reader)?;
        }
        mem::swap(frames, &mut self.reader.frames);
        self.is_lent = true;
        Ok(true)
    }
}

impl fmt::Debug for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Drain").field(&self.operator).finish()
    }
}
