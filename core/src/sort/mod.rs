//! The sorter, which is the public form of [`merge`](crate::merge)'s external sort.
//!
//! [`Sorter`] and then [`Sorted`] own one operator's cell, which holds the sort. The cursor copies
//! about a block of records out of the cell at a time, so the sort can be spilled while the caller
//! still borrows a record. A map that is pushed takes the place of the sort's buffer until it has
//! been spilled or read.

mod sorter;

pub use sorter::{Sorted, Sorter, SorterBuilder};
