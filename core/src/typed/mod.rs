//! The operators, for keys and values that are Rust types.
//!
//! ```
//! use std::cmp::Reverse;
//! use spillmap::{combine::{Count, Sum}, typed::{Aggregator, Sorter}};
//!
//! let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
//! let mut sales = Aggregator::<&str, ((), f64), _>::new(&pool, &spill, (Count, Sum))?;
//! for (fruit, price) in [("fig", 2.0), ("pear", 1.5), ("plum", 0.5), ("pear", 1.0)] {
//!     sales.push(fruit, ((), price))?;
//! }
//!
//! let mut best = Sorter::<Reverse<f64>, (&str, u64)>::builder(&pool, &spill).limit(2).build()?;
//! let mut groups = sales.finish()?;
//! while let Some((fruit, (count, total))) = groups.next_record()? {
//!     best.push(Reverse(total), (fruit, count))?;
//! }
//! assert_eq!(best.finish()?.next_record()?, Some((Reverse(2.5), ("pear", 2))));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Types
//!
//! | [`Key`] and [`Value`] | Order as a key |
//! | --- | --- |
//! | Integers, `bool`, `char`, `()`, `[u8; N]` up to 64 bytes | As `Ord` |
//! | `f32`, `f64` | By number. The two zeros are one key, and all NaNs are one, after infinity. |
//! | `&str`, `&[u8]`; with `alloc`, `String` and `Vec<u8>` | As `Ord` |
//! | `Option`, and tuples of up to eight | As `Ord` |
//! | [`Reverse`](core::cmp::Reverse) | Descending |
//!
//! A value can also be any serde type in `serializer::Serde` or `SerdeRef`, with the `serde` feature,
//! and a `Vec` of values, with `alloc`. For a key of your own type, use a tuple of its fields, and
//! `as u8` for an enum.
//!
//! A cursor lends `&str` and `&[u8]` until its next call, so rows of those types need no allocation.
//! Read it with `while let`: it is an [`Iterator`] only if no type borrows, and otherwise a `for` loop
//! fails with "one type is more general than the other".
//!
//! Keys of up to 32 bytes with values of up to 64, all of types of a fixed size, take the faster
//! [`Fixed`](crate::Fixed) layout by themselves.
//!
//! # Batches
//!
//! An operator's `push` gathers about 16 KiB of rows before it passes them on, so a loop from one operator's cursor
//! to another's `push` runs in batches. A row that is too long, or cannot be serialized, is refused by
//! its own call and leaves no trace. Any other error, such as an overflow, can come from a later call.
//! Every call after that returns it too.

// # How it works
//
// | File | Job |
// | --- | --- |
// | `encoding` | A type's bytes as a key and as a value, and its width |
// | `layout` | The row layout that a pair of widths gets, and its fastest way in |
// | `stage` | Encoded rows on their way to an operator |
// | `combine` | Combiners of typed values, which the numeric byte combiners use too |
// | `shared` | The methods that all builders, and all cursors, have in common |
// | The others | One operator each |
//
// There are no locks here, and no state that can be spilled.

mod aggregator;
pub(crate) mod combine;
mod encoding;
mod join;
mod joined;
mod layout;
mod shared;
mod sorter;
mod spill_map;
mod stage;

pub use aggregator::{Aggregator, AggregatorBuilder, Groups};
pub use encoding::{Key, Value};
pub use join::{Join, JoinBuilder};
pub use joined::{Joined, Row, Slot};
pub use sorter::{Sorted, Sorter, SorterBuilder};
pub use spill_map::{Entries, SpillMap, SpillMapBuilder};
