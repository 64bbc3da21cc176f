//! The sorter, which is the public form of [`merge`](crate::merge)'s external sort.
//!
//! [`Sorter`] and then [`Sorted`] own one operator's cell, which holds the sort. The cursor copies
//! about a block of records out of the cell at a time, so the sort can be spilled while the caller
//! still borrows a record.
//!
//! A map that is pushed is sorted in place, and kept beside the sort as its newest rows. If nothing
//! else comes, it is read from there. Otherwise it is written as a run.
//!
//! Siblings are separate sorters until their cursors are merged, which `merge/siblings` does.
//!
//! # Invariants
//!
//! While there is a map, the sort has no rows in memory. While one is read, the sort is empty.

mod builder;
mod by_key;
mod sorted;
mod sorter;
mod sorting;

pub use builder::SorterBuilder;
pub use by_key::{ByKey, KeyValues};
pub use sorted::Sorted;
pub use sorter::Sorter;
