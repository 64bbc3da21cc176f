//! Sorted runs, and their one k-way merge.

mod buffer;
mod external;
mod in_table;
mod merger;
mod order;
mod quicksort;

pub(crate) use buffer::SortBuffer;
pub(crate) use external::ExternalSort;
pub(crate) use order::Order;
