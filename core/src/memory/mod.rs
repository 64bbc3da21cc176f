//! Memory under a limit: the pool, its consumers, and the containers that are charged to it.
//!
//! A [`Pool`] is a handle of one *account*. All accounts of a pool share a root, whose *ledger* has
//! the limit, the total in use and the list of consumers. A *consumer* is a value that can free
//! memory when it is asked to, and it has an account of its own.
//!
//! ```text
//!  Pool ──► account ──┐   ┌ root ───────────────────────┐
//!                     ├──►│ allocator, options          │
//!  Pool ──► account ──┘   │ ledger: limit, used, newest │
//!   ▲                     └───────────────────────│─────┘
//!   └── cell: lock, value ◄──── cell ◄──── cell ◄─┘
//!        ▲
//!        └── Consumer, the owner's handle
//! ```
//!
//! A *request* charges its bytes to the ledger, and only then allocates them. If they do not fit, it
//! *reclaims*: it picks a consumer, the *victim*, and runs that one's `spill` on its own stack. A
//! victim that is locked is noted as owing the bytes, and spills when it is next locked.
//!
//! | File | Decides |
//! | --- | --- |
//! | [`share`] | How much each consumer may keep |
//! | [`victim`] | Who gives way, and whether anybody can |
//! | [`request`] | When a request is granted, waits or is refused |
//! | [`reclaim`] | The same for the host, which wants memory back |
//! | [`tasks`] | Which tasks must not start a reclaim |
//!
//! # Invariants
//!
//! - Bytes are charged before they are allocated, and uncharged after they are freed. So the
//!   allocator never holds more than the ledger says, and no grant takes that over the limit.
//! - Reclaims of different tasks overlap, but none nests: a task that is inside `spill` or the store
//!   asks nobody to spill.
//! - A cell is in the list from its registration until its owner drops it.
//!
//! # Locking
//!
//! - The [`HostLock`] guards the ledger. Its sections never nest, and run no allocator, store or
//!   callback. A request that fits takes one short section, and one that does not walks the list.
//! - Each cell has a lock around its value, which is held during I/O. A reclaim only tries it, so two
//!   consumers that ask for each other's memory cannot deadlock. The owner waits for it.

mod account;
mod allocation;
mod backend;
#[cfg(feature = "lz4")]
mod blank;
mod boxed;
mod builder;
mod consumer;
mod gaps;
mod host_allocator;
mod ledger;
mod lock;
mod page_table;
mod pointer;
mod pool;
mod prepaid;
mod reclaim;
mod region;
mod request;
mod reservation;
mod share;
mod shared;
pub(crate) mod sync;
mod tasks;
mod try_lock;
mod usage;
mod vec;
mod victim;
mod wakers;

pub use allocation::Page;
pub(crate) use allocation::{Plain, cast_mut};
pub use backend::{Backend, IntoAllocator, Refusal, set_backend_finder};
#[cfg(feature = "lz4")]
pub(crate) use blank::{Blank, BlankBox};
pub(crate) use boxed::{Boxed, Vacant};
pub use builder::PoolBuilder;
pub(crate) use builder::check_page_size;
pub use consumer::{Consumer, ConsumerGuard, MemoryConsumer, Trigger};
pub use host_allocator::HostAllocator;
pub(crate) use lock::Guarded;
pub use lock::{HostLock, SpinLock};
pub(crate) use page_table::{Address, PageTable};
pub use pool::Pool;
pub(crate) use pool::PoolLock;
pub use reclaim::Reclaimed;
pub use region::Region;
pub(crate) use request::Request;
pub use reservation::Reservation;
pub(crate) use shared::Shared;
pub(crate) use try_lock::TryLock;
pub(crate) use usage::NamedAccount;
pub use usage::Usage;
pub(crate) use vec::PoolVec;
pub(crate) use wakers::Wakers;
