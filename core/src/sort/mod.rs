//! The sorter, which is the public form of [`merge`](crate::merge)'s external sort.

mod sorter;

pub use sorter::{Sorted, Sorter, SorterBuilder};
