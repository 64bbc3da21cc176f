//! Memory under a limit: the pool, its consumers, and the containers that are charged to it.

mod allocation;
mod backend;
#[cfg(feature = "lz4")]
mod blank;
mod boxed;
mod consumer;
mod ledger;
mod lock;
mod page_table;
mod pool;
mod prepaid;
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
pub(crate) use lock::Guarded;
pub use lock::{HostLock, SpinLock};
pub(crate) use page_table::{Address, PageTable};
pub use pool::{Pool, PoolBuilder, Reservation, Usage};
pub(crate) use pool::{PoolLock, Request, check_page_size};
pub use region::Region;
pub(crate) use shared::{Shared, Uninit};
pub(crate) use try_lock::TryLock;
pub(crate) use vec::PoolVec;
