//! Grouping: in one table while that fits, then by partitions, and by sorting as a last resort.
//!
//! While rows come in, each is folded into its group in a hash table (`intake.rs`, with `variable.rs`
//! or `fixed.rs` for the row layout). When the pool asks for its memory, the table's states are
//! flushed to [partitions](crate::partition), and it starts to grow again. When it cannot grow, it
//! becomes a small front that keeps frequent keys off the store, and other rows pass it by, until
//! there is much more room (`mode.rs`).
//!
//! The cursor then groups one partition at a time, a block in each piece of work (`output.rs`):
//!
//! ```text
//!  Input ── nothing was spilled ────────────────────┐
//!    │                                              ▼
//!    └──► NextPartition ──► Loading ── it fits ──► Table ── evicted ──► Copying
//!           │    ▲            │ it does not         │                     │
//!           ▼    │            ├──► Splitting ──┐    │                     │
//!          Done  │            │                │    │                     │
//!                │            └──► Sorting ──► Merging   (if no split helps)
//!                └─────────────────────────────┴────┴─────────────────────┘
//! ```
//!
//! A partition that does not fit is read again from its start, so no step has to flush a table. For
//! sorted output, `Table` gives its groups to `Sorting` instead of the cursor, and one `Merging` after
//! the last partition gives them out (`sorted.rs`).
//!
//! # Invariants
//!
//! - A key's state in the table is later than all that the key has in its partition,
//!   and is flushed before any later row of the key passes by. So states merge in arrival order.
//! - Every row has passed the combiner's checks before it is spilled.
//!
//! # Locking
//!
//! The whole state is one [operator's cell](crate::operator). Siblings meet only in their
//! [shared partitions](crate::partition::SharedPartitions), and where their sorted cursors are
//! merged (`merge/siblings`).

mod aggregator;
mod builder;
mod columns;
mod combiner;
mod fixed;
mod grouping;
mod groups;
mod intake;
mod mode;
mod output;
mod sorted;
mod state;
mod table;
mod variable;

pub use aggregator::Aggregator;
pub use builder::AggregatorBuilder;
pub use combiner::Combiner;
pub use groups::Groups;
pub use state::{CombineError, State};

/// A row layout that an aggregator takes, for the layers that are generic over it.
#[expect(private_bounds, reason = "the layout's methods stay in this module")]
pub(crate) trait AggregatorLayout: intake::Fold {}

impl<L: intake::Fold> AggregatorLayout for L {}
