//! The destructive iterator of a map.
//!
//! ```text
//!  read, and freed │ lent to the caller │ in memory │ spilled last │ spilled first
//!                                        ◄── a reclaim spills from this end
//! ```
//!
//! The page that is being read is outside the operator's cell, so a reclaim on another thread never
//! frees what the caller borrows.

use core::{fmt, mem, task::Waker};

use crate::{
    block::{Coder, Frame, FrameBuffer, Output, RunReader, RunStack, Spill, Tape, Variable},
    error::{Refused, Result},
    map::{HANDOVER_BYTES, Map, Record, Records},
    memory::{Boxed, Page, Pool, Usage},
    operator::{Operator, Sizing, Spillable, Step, ready},
};

/// Reads a [`Map`] once, in insertion order, and frees it on the way.
///
/// The index is freed at once, and each page as it is left. When another consumer needs memory,
/// unread pages are spilled from the far end, and read back in their turn.
///
/// ```
/// use spillmap::{Drain, Map};
///
/// let (pool, spill) = spillmap_std::pool_and_spill(4 << 20)?;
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

// A map's handover pays for the drain's cell, and leaves 256 bytes for its account.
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
        self.refill()?;
        let lent = &mut self.lent;
        if lent.offset == lent.used {
            return Ok(lent.frames.pop().map(|frame| (frame.key, frame.value)));
        }
        let record = Record::at_start_of(&lent.page[lent.offset..]);
        lent.offset += record.size();
        Ok(Some((record.key(), record.value())))
    }

    /// Makes the next record ready. That takes one step of any size, which reads at most two blocks
    /// and a record, so this is for code that treats all cursors alike.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    pub fn step(&mut self, _bytes: usize, _waker: &Waker) -> Result<Step> {
        self.refill().map(|()| Step::Ready)
    }

    /// Waits until the next record or the end is ready.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// What the drain holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.operator.usage()
    }

    #[inline(always)]
    fn refill(&mut self) -> Result<()> {
        let lent = &mut self.lent;
        if lent.offset == lent.used && lent.frames.peek().is_none() {
            self.operator.call(|unread| unread.lend(lent))?;
        }
        Ok(())
    }
}

impl Unread {
    /// Takes the buffers for spilling, as soon as the pool has room: a reclaim cannot take any.
    fn prepare_to_spill(&mut self) {
        let Self { records: Some(records), overflow, next_page, pool, spill } = self else {
            return;
        };
        // Larger blocks are faster, but the smallest may be all that there is room for.
        for load_bytes in [pool.held() / 4, 0] {
            if overflow.is_none() && *next_page < records.pages.page_count() {
                let sizing = Overflow::sizing(pool, spill, records.largest(), load_bytes);
                *overflow = pool.as_reserve(|| Overflow::new(pool, spill, &sizing)).ok();
            }
        }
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
    /// Spills the pages that will be read last, as one run.
    fn give_up(&mut self, bytes: usize) -> Result<()> {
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
            let Overflow { runs, coder, buffer, .. } = overflow;
            let mut writer = runs.start(buffer, None);
            for (_, record) in records.iter_from(records.pages.page_start(kept)) {
                let output = &mut Output { coder, tape: &mut runs.tape };
                writer.push::<Variable>(
                    buffer,
                    Frame::new(record.key(), record.value()),
                    output,
                )?;
            }
            runs.push(coder, &mut writer, buffer, 0)?;
            self.pool.count_spill();
            records.pages.truncate(kept);
        }
        Ok(())
    }
}

impl Overflow {
    #[inline(never)] // Keeps its frame off the stack during the request.
    fn sizing(pool: &Pool, spill: &Spill, largest_record: usize, load_bytes: usize) -> Sizing {
        let first = Sizing::under(pool.limit(), spill, Some(largest_record));
        first.for_load(load_bytes, pool.share()).unwrap_or(first)
    }

    fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Boxed<Self>> {
        let reserve =
            [size_of::<Self>(), Tape::BYTES, sizing.coder_bytes, sizing.block, sizing.buffer_bytes];
        pool.prepaid(reserve.iter().sum(), || {
            let (runs, coder) = (RunStack::on(Tape::new(pool, spill)?), sizing.coder(pool, spill)?);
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
        while !self.reader.fill(&mut self.coder, &self.runs.tape)? {
            self.runs.free_popped();
            if self.runs.top.len == 0 {
                return Ok(false);
            }
            self.reader.open(self.runs.top.run);
            self.reader.fill(&mut self.coder, &self.runs.tape)?;
            let (link_len, _) = self.runs.pop(self.reader.frames.bytes())?;
            self.reader.frames.skip(link_len);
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
