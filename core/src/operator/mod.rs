//! What all operators share: their sizes, their reserve, the failure latch, steps, and the barrier
//! at which siblings meet.
//!
//! An operator's state lives in a cell that is registered with the pool as a consumer. Its owner
//! locks the cell for one call. Between calls the pool may lock it, from any thread, and ask the
//! state to [give up](Spillable::give_up) memory.
//!
//! ```text
//!  owner ── call, feed ──► ┌ cell ─────────────────┐
//!                          │ failure │    state    │ ◄── give_up ── pool
//!  cursor's buffer ◄────── └───────────────────────┘
//! ```
//!
//! A cursor copies results out of the cell, so the caller never holds a borrow that would keep the
//! state from being spilled.
//!
//! # The reserve
//!
//! The reserve is the memory with which an operator can finish, whatever others take. Each operator
//! lists its parts once, as a function of its [`Sizing`]. [`Operator::new`] charges their sum in one
//! request, and the constructors then draw on that. So they never ask another consumer to spill,
//! and no spill runs on the stack below their large frames.
//!
//! A reserve starts small whatever the limit. The operator [enlarges](Enlarge) it before it accepts
//! a longer record, and as its load grows.
//!
//! # Steps
//!
//! An operator keeps its progress as stored state, and its cursor works in [steps](Step) within a
//! [`Budget`]. So no call of a cursor holds the cell for long.
//!
//! # Invariants
//!
//! - Spilling and finishing need no memory beyond the reserve. Any other request may be refused.
//! - After a final error or a panic the state is never used again, and every call returns that
//!   error. So a short answer never passes for a whole one.

mod barrier;
mod cursor;
mod latch;
mod options;
mod reserve;
mod sizing;
mod step;

pub(crate) use barrier::{Barrier, Party};
pub(crate) use cursor::{Cursor, Produce, Refill, Results};
pub(crate) use latch::{Operator, Spillable};
pub(crate) use options::Options;
pub(crate) use reserve::Enlarge;
pub(crate) use sizing::Sizing;
pub use step::Step;
pub(crate) use step::{Budget, STEP_BYTES, ready};
