//! Turns a thread's rows into batches of keys and values for an operator.

use spillmap::Page;

use super::{
    chunker::Chunker,
    lines::Lines,
    reader::Reader,
    rows::{Fault, Row, Rows},
};
use crate::{arena::Arena, budget::Budget, failure::Result};

/// A batch ends when its records have taken this much of the arena, which keeps them in the cache.
const BATCH_BYTES: usize = 8 << 10;
/// A record may pass `--max-line` by this much, and by as much again for each field in it.
const SLACK_BYTES: usize = 32;

/// A key and a value.
pub type Record<'a> = (&'a [u8], &'a [u8]);

/// Makes a job's record of each row.
pub trait Encoder: Sync {
    /// Each part is a part of the row, or else is put together in `arena`.
    fn encode<'a>(&self, row: &Row<'a, '_>, arena: &mut Arena<'a>) -> Result<Record<'a>, Fault>;
}

/// The longest record of a job whose flags name this many `fields`.
pub fn max_record_bytes(budget: &Budget, fields: usize) -> usize {
    budget.max_line + SLACK_BYTES * (fields + 1)
}

/// The buffers in which one thread reads.
pub struct Feeder {
    chunk: Page,
    arena: Page,
    max_line: usize,
    max_record: usize,
}

impl Feeder {
    /// Without `has_arena`, records can only be parts of their rows.
    pub fn new(budget: &Budget, max_record: usize, has_arena: bool) -> Result<Self> {
        let chunk =
            budget.pool().page(Chunker::buffer_bytes(budget).max(max_record + SLACK_BYTES))?;
        let arena = budget.pool().page(if has_arena { max_record + BATCH_BYTES } else { 0 })?;
        Ok(Self { chunk, arena, max_line: budget.max_line, max_record })
    }

    /// Gives the lines of a [plain](crate::fields::Format::is_plain) format to `consume`, a chunk at
    /// a time. It is faster than batches.
    pub fn for_each_chunk(
        &mut self,
        reader: &Reader,
        mut consume: impl FnMut(Lines<'_>) -> Result<()>,
    ) -> Result<()> {
        reader.for_each_chunk(&mut self.chunk, |rows| consume(rows.lines()))
    }

    /// Frees all but a page that holds any record, and a prefix of [`SLACK_BYTES`].
    pub fn into_scratch(self) -> Page {
        self.chunk
    }

    /// Gives batches of records to `consume` until the files end or any thread fails. What it leaves
    /// of one batch starts the next.
    pub fn for_each_batch<E: Encoder>(
        &mut self,
        reader: &Reader,
        encoder: &E,
        mut consume: impl FnMut(Batch<'_, '_, E>) -> Result<()>,
    ) -> Result<()> {
        let Self { chunk, arena, max_line, max_record } = self;
        let least_free = arena.len().saturating_sub(BATCH_BYTES);
        reader.for_each_chunk(chunk, |rows| {
            while !rows.has_ended() {
                let (arena, max_record, mut found) = (Arena::new(arena), *max_record, None);
                consume(Batch { rows, encoder, arena, least_free, max_record, fault: &mut found })?;
                if let Some(fault) = found {
                    return Err(rows.explain(fault, *max_line));
                }
            }
            Ok(())
        })
    }
}

/// Records of consecutive rows. It ends early at a row with a fault.
pub struct Batch<'a, 'chunk, E> {
    rows: &'a mut Rows<'chunk>,
    encoder: &'a E,
    arena: Arena<'a>,
    /// What the arena must have free for another record.
    least_free: usize,
    max_record: usize,
    fault: &'a mut Option<Fault>,
}

impl<'a, E: Encoder> Batch<'a, '_, E> {
    #[inline(always)]
    fn try_next(&mut self) -> Result<Option<Record<'a>>, Fault> {
        let Some(row) = self.rows.next()? else { return Ok(None) };
        let (key, value) = self.encoder.encode(&row, &mut self.arena)?;
        if key.len() + value.len() > self.max_record {
            return Err(Fault::TooLong);
        }
        Ok(Some((key, value)))
    }
}

impl<'a, E: Encoder> Iterator for Batch<'a, '_, E> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        if self.arena.free_bytes() < self.least_free {
            return None;
        }
        self.try_next().unwrap_or_else(|fault| {
            (*self.fault, self.least_free) = (Some(fault), usize::MAX);
            None
        })
    }
}
