//! The hash join.
//!
//! The build side is one table, which probes share, until memory runs short. From then on both
//! sides go to the store in partitions, and each probe joins its own at the end.

mod build;
mod builder;
mod cursor;
#[allow(clippy::module_inception)]
mod join;
mod kind;
mod window;
mod worker;

pub use build::JoinHasher;
pub use builder::JoinBuilder;
pub use cursor::{Answer, Joined, Matches, Remaining};
pub use join::{Join, Probe};
pub use kind::{JoinKind, Row};
