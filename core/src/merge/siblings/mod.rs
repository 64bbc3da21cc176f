//! Merging the sorted results of sibling operators into one order.
//!
//! Siblings share nothing while they take input. Each is a [`Member`] of one family, which counts
//! them and holds the memory of their merge from the start, so that merging cannot be refused. Once
//! all have finished, their cursors are given to one call. Nobody waits for another's input.
//!
//! ```text
//!  sibling 0 ── step ─► queue of blocks ─┐
//!  sibling 1 ── step ─► queue of blocks ─┼─► tree of losers ─► the merged cursor
//!  sibling 2 ── step ─► queue of blocks ─┘
//!                ▲
//!                └ by the cursor when a queue is empty, and by any `ReadAhead` until it is full
//! ```
//!
//! Each sibling stays a consumer of the pool, and does its own last merge. Those merges are most of
//! the work, and other threads can run them. Only the tree, with one leaf for each sibling, is
//! left to the cursor's thread.
//!
//! With no `ReadAhead`, a queue is just its sibling's own result buffer. With one, results are
//! copied to pages of their own, so that the sibling can go on. Those take only free memory, and
//! 3/16 of the limit at most, since they cannot be spilled.
//!
//! | File | Job |
//! | --- | --- |
//! | `family` | Adding siblings, and gathering their cursors |
//! | `merger` | The tree over the queues |
//! | `queue`, `queues` | One sibling's rows, and filling all queues from any thread |
//! | `read_ahead` | The future that does so for another thread |
//!
//! # Invariants
//!
//! - A sibling's number is its leaf, so of equal keys the older sibling's come first.
//! - A merge starts only with every sibling's cursor, and fails as soon as one of them does.
//! - The cursor needs no help: it fills any queue that nobody else is filling.
//!
//! # Locking
//!
//! The tree is in an operator's cell. The queues are under the host's lock, and a thread takes a
//! sibling out of them for one step, which locks that sibling's cell. The cursor waits for such a
//! step only if it needs that sibling's rows and can step no other.

mod family;
mod merger;
mod queue;
mod queues;
mod read_ahead;

pub(crate) use family::{Member, Origin};
