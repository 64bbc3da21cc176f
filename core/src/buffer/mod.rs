//! A buffer that may be read, spilled and released at once. There is no I/O here.
//!
//! A buffer's whole state is one word: a count of references, and marks that never clear.
//!
//! ```text
//!   count     1 at first ── +1 for each guard, −1 at its drop ── −1 at the release ──► 0: freed
//!   released  no ──release──► yes: no new guard or spill
//!   spill     none ──start_spilling──► pending ──┬── SpillGuard::stored ──► stored
//!                                                └── the guard's drop ────► failed
//! ```
//!
//! [`state`] has those transitions as pure functions, [`counted`] applies them to the page, and
//! [`context`] is the public face.
//!
//! # Invariants
//!
//! The count is the number of guards, plus 1 until the release. The page changes only when the
//! count is 0 or one handle is left, so a guard's bytes never do.
//!
//! # Locking
//!
//! Each transition is one compare-and-swap. Only the wakers of a spill's end are under the host's lock.

mod context;
mod counted;
mod state;

pub use context::{BufferContext, BufferGuard, SpillEnd, SpillGuard};
pub use state::SpillStatus;
