//! Everything that leaves memory: the block format, the store, and runs of rows in it.
//!
//! ```text
//!  row ─ Layout ─► frame ─ RunWriter ─► payload ─ Coder ─► block ─ Tape ─► extent of the store
//! ```
//!
//! - A *frame* is a row's bytes. Frames follow one another, and may span blocks.
//! - A *block* is a header, a payload that may be compressed, and a checksum or an authentication
//!   tag. `docs/format.md` gives its bytes.
//! - A *tape* is one operator's space. It looks contiguous, but is a list of extents of the store,
//!   which the [`Spill`] hands out.
//! - A *run* is a chain of blocks on a tape. Each block names the position of the next, so hundreds
//!   of runs can grow on one tape at once, and each is found again from three numbers.
//! - [`Slots`] are blocks at fixed distances on a tape of their own, so any one can be read.
//!
//! # Invariants
//!
//! - No byte of a payload is used before its block has been checked, with its stream and its place
//!   in that stream. So a block that is altered, stale or misplaced is an error.
//! - Writing and reading allocate nothing, so they work inside a reclaim.
//!
//! # Locking
//!
//! The spill's list of extents is under the host's lock, which is never held during I/O. Everything
//! else here belongs to one operator.

mod chain;
#[cfg(feature = "encrypt")]
mod cipher;
mod codec;
mod coder;
mod compression;
mod format;
mod frame;
mod frame_buffer;
mod layout;
mod lease;
#[cfg(feature = "lz4")]
mod lz4;
mod queues;
mod run;
mod secrecy;
mod slots;
mod space;
mod spill;
mod stack;
mod store;
mod stream;
mod tape;

pub(crate) use chain::{ChainReader, Run};
#[cfg(feature = "encrypt")]
pub use cipher::EncryptionKey;
pub(crate) use codec::{Codec, CodecOptions};
pub(crate) use coder::Coder;
pub use compression::Compression;
pub(crate) use frame::Frame;
pub(crate) use frame_buffer::FrameBuffer;
pub use layout::{Columns, Fixed, Variable};
pub(crate) use layout::{FlagLayout, Flagged, Layout};
pub(crate) use queues::Queues;
pub(crate) use run::{Output, RunReader, RunWriter};
pub(crate) use secrecy::Secrecy;
pub(crate) use slots::{Slots, Window};
pub use spill::{Spill, SpillBuilder};
pub(crate) use stack::{Resume, RunStack, Top};
pub use store::{Exclusive, ExclusiveStore, SpillStore, StoreError, StoreId, StoreLayout};
pub(crate) use stream::Stream;
pub use stream::{Sink, Source};
pub(crate) use tape::Tape;
