//! Memory under a limit: the pool, its consumers, and the containers that are charged to it.

mod allocation;
mod backend;
#[cfg(feature = "lz4")]
mod blank;
mod boxed;
pub(crate) mod bytes;
mod consumer;
mod cpu;
mod ledger;
mod lock;
mod operator;
mod page_table;
mod pool;
mod reclaim;
mod region;
mod shared;
pub(crate) mod sync;
mod try_lock;
mod vec;

pub use allocation::Page;
pub(crate) use allocation::Plain;
pub use backend::{Backend, set_backend_finder};
#[cfg(feature = "lz4")]
pub(crate) use blank::{Blank, BlankBox};
pub(crate) use boxed::Boxed;
pub use consumer::{Consumer, ConsumerGuard, MemoryConsumer, Trigger};
pub(crate) use cpu::{positions, prefetch};
pub(crate) use lock::Guarded;
pub use lock::{HostLock, SpinLock};
pub(crate) use operator::{Failure, Operator, Spillable};
pub(crate) use page_table::{Address, PageTable};
pub(crate) use pool::{Demand, PoolLock, check_page_size};
pub use pool::{Pool, PoolBuilder, Reservation, Usage};
pub use region::Region;
pub(crate) use shared::{Room, Shared};
pub(crate) use try_lock::TryLock;
pub(crate) use vec::PoolVec;
