//! Goes through one run or two in the order of their ranks, from stored positions.

use core::cmp::Ordering;

use super::{
    reader::{Position, Reader},
    run::{Run, rank_of},
};
use crate::{
    block::{Frame, Layout, Variable},
    error::Result,
    map::KeyHasher,
    operator::Budget,
};

/// The frames that a reader has loaded.
struct Input<'a> {
    /// The rank of the first frame, the frame, and what follows it.
    head: Option<(u64, Frame<'a>, &'a [u8])>,
    bytes_left: usize,
    /// Whether the run has no more frames.
    has_ended: bool,
}

impl<'a> Input<'a> {
    #[inline(always)]
    fn set(&mut self, bytes: &'a [u8], hasher: &impl KeyHasher) {
        self.bytes_left = bytes.len();
        self.head = match Variable::read(bytes) {
            Some((frame, rest)) => Some((rank_of(hasher.hash(frame.key)), frame, rest)),
            None => None,
        };
    }
}

/// Gives `take` each key of `runs` once, with its rank and its newest frame, until the budget is
/// spent or `take` declines one. Returns `true` at the end of the runs.
///
/// `runs` are at most two, the older first. `positions` says where to go on, and is updated.
#[inline(always)]
pub(super) fn merge(
    runs: &[Run],
    positions: &mut [Position; 2],
    readers: &mut [Reader; 2],
    hasher: &impl KeyHasher,
    budget: &mut Budget,
    mut take: impl FnMut(u64, Frame<'_>, &mut Budget) -> Result<bool>,
) -> Result<bool> {
    let readers = &mut readers[..runs.len()];
    for ((reader, run), position) in readers.iter_mut().zip(runs).zip(&*positions) {
        reader.seek(run, *position)?;
    }
    let has_ended = loop {
        if readers.iter().zip(runs).all(|(reader, run)| reader.has_ended(run)) {
            break true;
        }
        for (reader, run) in readers.iter_mut().zip(runs) {
            reader.refill(run, budget)?;
        }
        let mut inputs = [const { Input { head: None, bytes_left: 0, has_ended: true } }; 2];
        for ((input, reader), run) in inputs.iter_mut().zip(&*readers).zip(runs) {
            input.set(reader.frames.bytes(), hasher);
            input.has_ended = reader.has_ended(run);
        }
        let is_declined =
            merge_loaded(&mut inputs, hasher, |rank, frame| take(rank, frame, budget))?;
        let bytes_left = inputs.map(|input| input.bytes_left);
        for (reader, bytes_left) in readers.iter_mut().zip(bytes_left) {
            reader.frames.skip(reader.frames.len() - bytes_left);
        }
        if is_declined || budget.is_spent() {
            break false;
        }
    };
    positions
        .iter_mut()
        .zip(&*readers)
        .for_each(|(position, reader)| *position = reader.position());
    Ok(has_ended)
}

/// Merges until an input needs another slot. Returns `true` if `take` has declined a frame instead.
#[inline(always)]
fn merge_loaded(
    [older, newer]: &mut [Input<'_>; 2],
    hasher: &impl KeyHasher,
    mut take: impl FnMut(u64, Frame<'_>) -> Result<bool>,
) -> Result<bool> {
    loop {
        let (order, (rank, frame, rest)) = match (older.head, newer.head) {
            (Some(old), Some(new)) => {
                match old.0.cmp(&new.0).then_with(|| old.1.key.cmp(new.1.key)) {
                    Ordering::Less => (Ordering::Less, old),
                    order => (order, new),
                }
            }
            (Some(old), None) if newer.has_ended => (Ordering::Less, old),
            (None, Some(new)) if older.has_ended => (Ordering::Greater, new),
            _ => return Ok(false),
        };
        if !take(rank, frame)? {
            return Ok(true);
        }
        if let (true, Some((.., old_rest))) = (order.is_le(), older.head) {
            older.set(old_rest, hasher);
        }
        if order.is_ge() {
            newer.set(rest, hasher);
        }
    }
}
