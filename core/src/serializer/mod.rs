//! Typed values in streams of blocks, for shuffles, broadcasts and caches.
//!
//! A [`SerializerManager`] picks the serializer, the compression and the encryption for each kind
//! of block. A stream that is cut short, reordered or altered is an error, and so is reading it as
//! another type. A reader stops at its stream's last block, so streams can follow one another on a pipe.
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
//! of any of those, `&[u8]`, `&str`, and options and tuples of up to eight compact types. With the
//! `alloc` feature, so are `String` and a `Vec` of numbers, `bool` or `char`. Any other type goes to the
//! manager's default serializer. It implements [`Value`] or, with the `serde` feature, goes in the
//! `Serde` wrapper.

// # How it works
//
//     values   │ v v v v v │ v v v │      one long value       │ v v │     typed, bytes, broadcast
//     groups   │ header ···│ header│ header ···················│ ····│     group
//     blocks   │ 0         │ 1     │ 2        │ 3       │ 4    │ 5 ■ │     block::Stream
//
// A writer encodes values straight into one page, after a header that has their type's tag and
// their count. When the next value does not fit, the page goes to the sink as a *group*. The stream
// cuts it into blocks, compresses and seals each, and marks the last (■). A reader does the reverse,
// and decodes values where they lie in its page. `policy` says which serializer and codec a stream
// gets, and `manager` applies that. `docs/format.md` has the bytes.
//
// # Invariants
//
// - No value spans two groups, so a reader can lend it.
// - A writer has the sink reserve room before it accepts a value, so it can always finish.
// - A reader lends nothing from a block that it has not checked, and says `None` only after the
//   last block. An error that ends the stream is the answer to every later call.
//
// # Locking
//
// None. A writer or a reader has one owner, and a manager never changes.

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
pub(crate) mod varint;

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
pub(crate) use value::Picked;
pub use value::{Decode, Encode, Output, Serializer, SerializerId, TypeTag, Value};
