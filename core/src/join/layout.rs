//! What a join does differently for each row layout: its table, and how a lookup's results are kept.

use super::{
    kind::{Row, Rules},
    router::Entry,
    table::{BuildTable, RowTable},
};
use crate::{
    block::{FlagLayout, Frame, FrameBuffer, Layout, Variable},
    bytes::array_at,
    error::Result,
    memory::{Pool, Request},
    operator::{STEP_BYTES, Sizing},
};

pub(super) trait JoinLayout: Layout + Sized {
    /// How rows lie in buffers and runs. Each has a flag, which says that it is settled.
    type Rows: FlagLayout;
    type Table: BuildTable<Self::Rows>;
    type Answers: Answers<Self::Rows>;

    /// Answers some of the first `entries` faster than one result at a time, and returns how many.
    #[inline(always)]
    fn look_up_quickly(
        _answers: &mut Self::Answers,
        _tables: &[Self::Table],
        _entries: &[Entry],
        _rows: &FrameBuffer<Self::Rows>,
        _rules: Rules,
    ) -> usize {
        0
    }
}

/// A queue of the results of one lookup. `lent` is the batch's buffer for build rows, which a lookup
/// does not otherwise use.
pub(super) trait Answers<L>: Default + Send + Sync + Unpin {
    fn reserve(_sizing: &Sizing) -> usize {
        0
    }

    /// Makes an empty queue as large as `sizing` says.
    fn grow(&mut self, _pool: &Pool, _sizing: &Sizing, _request: Request) -> Result<()> {
        Ok(())
    }

    fn is_empty(&self, lent: &FrameBuffer<L>) -> bool;

    fn clear(&mut self, lent: &mut FrameBuffer<L>);

    /// Adds a result for `probe`, the row of `entry`, if there is room.
    #[must_use]
    fn push(
        &mut self,
        lent: &mut FrameBuffer<L>,
        entry: Entry,
        probe: Frame<'_>,
        build: Option<&[u8]>,
        is_matched: bool,
    ) -> bool;

    fn pop<'a>(
        &'a mut self,
        lent: &'a mut FrameBuffer<L>,
        rows: &'a FrameBuffer<L>,
    ) -> Option<Row<'a>>;
}

impl JoinLayout for Variable {
    type Rows = Self;
    type Table = RowTable;
    type Answers = FrameAnswers;
}

/// Results as frames in the lent buffer, so that a probe reserves room for two long rows, not three.
///
/// A frame's value is the build row's. Its key is twice the probe row's offset, plus 1 for a pair.
/// Its flag says whether the row is matched.
#[derive(Default)]
pub(super) struct FrameAnswers;

impl Answers<Variable> for FrameAnswers {
    #[inline(always)]
    fn is_empty(&self, lent: &FrameBuffer<Variable>) -> bool {
        lent.is_empty()
    }

    #[inline]
    fn clear(&mut self, lent: &mut FrameBuffer<Variable>) {
        lent.clear();
    }

    #[inline(always)]
    fn push(
        &mut self,
        lent: &mut FrameBuffer<Variable>,
        entry: Entry,
        _: Frame<'_>,
        build: Option<&[u8]>,
        is_matched: bool,
    ) -> bool {
        let key = (entry.offset << 1 | u32::from(build.is_some())).to_ne_bytes();
        let answer = Frame { key: &key, value: build.unwrap_or_default(), is_flagged: is_matched };
        lent.len() < STEP_BYTES && lent.push(answer)
    }

    #[inline(always)]
    fn pop<'a>(
        &'a mut self,
        lent: &'a mut FrameBuffer<Variable>,
        rows: &'a FrameBuffer<Variable>,
    ) -> Option<Row<'a>> {
        let answer = lent.pop()?;
        let key = u32::from_ne_bytes(array_at(answer.key, 0));
        let build = (key & 1 == 1).then_some(answer.value);
        Some(Row::of_probe(rows.at(key as usize >> 1)?.0, build, answer.is_flagged))
    }
}
