//! Everything that leaves memory: the block format, the store, and runs of records in it.

mod chain;
#[cfg(feature = "encrypt")]
mod cipher;
mod codec;
mod coder;
mod compression;
mod format;
mod frame;
mod lease;
#[cfg(feature = "lz4")]
mod lz4;
mod partition;
mod queues;
mod run;
mod secrecy;
mod sizing;
mod spill;
mod stack;
mod store;
mod stream;
mod tape;

pub(crate) use chain::Run;
#[cfg(feature = "encrypt")]
pub use cipher::EncryptionKey;
pub(crate) use codec::{Codec, CodecOptions};
pub(crate) use coder::Coder;
pub use compression::Compression;
pub(crate) use frame::{Frame, FrameBuffer};
pub(crate) use partition::Partitioner;
pub(crate) use queues::Queues;
pub(crate) use run::{Output, RunReader};
pub(crate) use secrecy::Secrecy;
pub(crate) use sizing::{MAX_RECORD_BYTES, Sizing};
pub use spill::{Spill, SpillBuilder};
pub(crate) use stack::{NewRun, RunStack};
pub use store::{Exclusive, ExclusiveStore, SpillStore, StoreError, StoreId, StoreLayout};
pub(crate) use stream::Stream;
pub use stream::{Sink, Source};
pub(crate) use tape::Tape;
