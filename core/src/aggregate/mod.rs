//! Grouping: in one table while that fits, then by partitions, and by sorting as a last resort.
//!
//! While rows come in, each is folded into its group in a hash table (`intake.rs`). When the table
//! cannot grow, or the pool asks for its memory, its states are flushed to [partitions](crate::partition).
//! From then on the table is only a front that keeps frequent keys off the store, and other rows
//! pass it by (`mode.rs`).
//!
//! The cursor then groups one partition at a time, through the same intake (`output.rs`):
//!
//! ```text
//!                          ┌────────── it did not fit, and was split ─────────┐
//!                          ▼                                                  │
//!  Input ── spilled ──► NextPartition ──► Loading ────────────────────────────┤
//!    │                  │    ▲                │ it fits       no split helps: │
//!    │                  │    │                ▼               it was sorted   ▼
//!    └── all fits ──────│────│─────────────► Table                         Merging
//!                       │    ├────────────────┘ │ evicted                     │
//!                       ▼    ├── Copying ◄──────┘                             │
//!                      Done  └────────────────────────────────────────────────┘
//! ```
//!
//! For sorted output, `Table` and `Copying` give their groups to the [sort](crate::merge) instead of
//! the cursor, and one `Merging` after the last partition gives them out.
//!
//! # Invariants
//!
//! - A key's state in the table is later than all that the key has in a partition or in the sort,
//!   and is flushed before any later row of the key passes by. So states merge in arrival order.
//! - Every row has passed the combiner's checks before it is spilled.
//!
//! # Locking
//!
//! The whole state is one [operator's cell](crate::operator). Siblings meet only in their
//! [shared partitions](crate::partition::SharedPartitions).

mod aggregator;
pub mod combine;
mod grouping;
mod intake;
mod mode;
mod output;
mod state;

pub use aggregator::{Aggregator, AggregatorBuilder, Groups};
