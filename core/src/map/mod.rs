//! The append-only hash map, and the table under it that the operators share.

mod batch;
mod builder;
mod drain;
mod entry;
mod geometry;
mod hasher;
mod index;
#[allow(clippy::module_inception)]
mod map;
mod records;
mod table;

pub(crate) use batch::{Stopped, pipeline};
pub use builder::MapBuilder;
pub use drain::Drain;
pub use entry::{Entry, Values};
pub use hasher::{DefaultHasher, HashedKey, KeyHasher};
pub use map::{Map, Metrics};
pub(crate) use records::{Records, ValueCursor};
pub(crate) use table::{Glance, Place, Table};
