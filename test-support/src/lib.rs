//! What spillmap's tests and fuzz targets share.

pub mod aggregator_model;
pub mod allocator_suite;
mod any_aggregator;
pub mod buffer_model;
pub mod exchange_model;
mod failing_allocator;
mod failing_store;
mod faults;
mod folds;
pub mod join_model;
mod keys;
pub mod map_model;
mod rig;
mod rival;
pub mod sorter_model;
mod wakes;

pub use failing_allocator::FailingAllocator;
use failing_store::assert_is_from_store;
pub use failing_store::{FailingStore, STORE_ERROR_CODE};
pub use faults::{Faults, Plan};
pub use keys::{Pair, awkward_key, awkward_rows, colliding_hasher};
pub use rig::Rig;
pub use rival::{Rival, Rivals};
pub use wakes::Wakes;

/// Runs the manual's examples as tests.
#[cfg(all(doctest, target_os = "linux"))]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/backends.md")]
#[doc = include_str!("../../docs/embedding.md")]
#[doc = include_str!("../../docs/exchange.md")]
struct Manual;
