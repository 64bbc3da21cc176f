//! Typed values in streams of blocks, for shuffles, broadcasts and caches.
//!
//! A [`SerializerManager`] picks the serializer, the compression and the encryption for each kind
//! of block. A stream that is cut short, reordered or altered is an error, and so is reading it as
//! another type.
//!
//! ```
//! use spillmap::serializer::{BlockId, Compact, SerializerManager};
//! use spillmap_std::Io;
//!
//! let pool = spillmap_std::pool(1 << 20)?;
//! let manager = SerializerManager::builder(Compact).build(&pool)?;
//!
//! let mut file = Vec::new();
//! manager.serialize(&pool, BlockId::shuffle(7), [("fig", 2u64), ("plum", 1)], Io(&mut file))?;
//!
//! let mut reader = manager.reader::<(&str, u64), _>(&pool, BlockId::shuffle(7), &file[..])?;
//! assert_eq!(reader.next_value()?, Some(("fig", 2)));
//! assert_eq!(reader.next_value()?, Some(("plum", 1)));
//! assert_eq!(reader.next_value()?, None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Types
//!
//! The compact types are `bool`, `char`, `f32`, `f64`, integers of 8 to 64 bits, `()`, a [`Slice`]
//! of any of those, `&[u8]`, `&str`, and a pair of compact types. Any other type goes to the
//! manager's default serializer. It implements [`Value`] or, with the `serde` feature, goes in the
//! `Serde` wrapper.

mod broadcast;
mod buffer;
mod bytes;
mod compact;
mod group;
mod manager;
#[cfg(feature = "serde")]
mod nesting;
mod policy;
#[cfg(feature = "serde")]
mod postcard;
mod slice;
mod typed;
mod value;
mod varint;

#[cfg(feature = "serde")]
pub use self::postcard::{Postcard, Serde, SerdeRef};
pub use crate::block::{Sink, Source};
pub use buffer::ChunkedBuffer;
pub use bytes::{ByteReader, ByteWriter};
pub use compact::{Compact, CompactValue};
pub use manager::{SerializerManager, SerializerManagerBuilder};
pub use policy::{BlockId, BlockKind};
pub use slice::{Primitive, Slice};
pub use typed::{Reader, Writer};
pub use value::{Decode, Encode, Output, Serializer, SerializerId, TypeTag, Value};
