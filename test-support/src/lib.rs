//! Tests and fuzz drivers for the parts that you plug into [spillmap].
//!
//! | Your part | In a test | In a fuzz target |
//! | --- | --- | --- |
//! | Allocator | [`check_allocator`] | [`Case::allocator`] |
//! | Store | [`check_store`] | [`Case::store`] |
//! | Combiner | [`check_combiner`] | [`Case::aggregate`] |
//! | Order | [`Case::from_seed`], then `sort` | [`Case::sort`] |
//!
//! ```
//! use spillmap_test_support::{check_allocator, check_combiner, check_store};
//!
//! check_allocator(spillmap_std::Heap);
//! check_store(spillmap_std::FileStore::new(spillmap_std::spill_folder())?);
//! check_combiner(spillmap::combine::SumU64, [0, 1, 7, 1 << 40].map(u64::to_le_bytes));
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Each panics with what it found. To see how your own program meets a failure, run it on a
//! [`FailingAllocator`] and a [`FailingStore`].

// The hidden items are the models and rigs of spillmap's own tests, and are not a stable API.
#[doc(hidden)]
pub mod aggregator_model;
#[doc(hidden)]
pub mod allocator_suite;
mod any_aggregator;
#[doc(hidden)]
pub mod buffer_model;
mod case;
mod combiner_check;
#[doc(hidden)]
pub mod exchange_model;
mod failing_allocator;
mod failing_store;
mod faults;
mod folds;
#[doc(hidden)]
pub mod join_model;
mod keys;
#[doc(hidden)]
pub mod map_model;
#[doc(hidden)]
pub mod mix_model;
mod read_ahead;
mod rig;
mod rival;
#[doc(hidden)]
pub mod sorter_model;
#[doc(hidden)]
pub mod spill_map_model;
mod store_check;
mod wakes;

pub use allocator_suite::check_allocator;
pub use case::Case;
pub use combiner_check::check_combiner;
pub use failing_allocator::FailingAllocator;
use failing_store::assert_is_from_store;
pub use failing_store::{FailingStore, STORE_ERROR_CODE};
pub use faults::{Faults, Plan};
#[doc(hidden)]
pub use keys::{Pair, awkward_key, awkward_rows, colliding_hasher};
#[doc(hidden)]
pub use rig::Rig;
#[doc(hidden)]
pub use rival::{Rival, Rivals};
pub use store_check::check_store;
#[doc(hidden)]
pub use wakes::Wakes;
