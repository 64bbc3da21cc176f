//! How types become bytes. Spills are scratch space, so these encodings may change in any release.
//!
//! A key is encoded so that the order of its bytes is its own, and equal keys have equal bytes. No
//! key is a prefix of another of its type, so fields can follow one another, and inverting every
//! byte reverses the order. A value is encoded to be read fast, and comes back bit for bit.

mod compound;
mod scalar;
#[cfg(feature = "serde")]
mod serde;
mod string;
mod width;

pub(super) use scalar::OrderedBits;
pub(super) use width::{Any, Bytes, Width};

use crate::{
    error::{Error, Result},
    serializer::Output,
};

/// A [type](crate::typed#types) that the operators can hold. It cannot be implemented elsewhere.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Value: Sealed {
    /// The same type, borrowing for `'a`. It is `Self` if the type borrows nothing.
    type Borrowed<'a>;

    /// The length of its encodings, as a key and as a value.
    #[doc(hidden)]
    type Width: Width;

    /// Appends `value`, or gives a code for [`Error::SerializerFailed`].
    #[doc(hidden)]
    fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32>;

    /// Takes a value off the front of `bytes`, unless they are malformed.
    #[doc(hidden)]
    fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>>;
}

/// Keeps other crates from implementing a trait, whose hidden items can then change.
pub(super) trait Sealed {}

/// A [type](crate::typed#types) that can be grouped, sorted and joined on.
pub trait Key: Value {
    /// Appends `key`, with each byte XORed with `mask`, which is 0 or 255.
    #[doc(hidden)]
    fn encode_key(key: &Self::Borrowed<'_>, output: &mut Output<'_>, mask: u8);

    /// Takes a key off the front of `input`, unless that is malformed.
    #[doc(hidden)]
    fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<Self::Borrowed<'a>>;
}

/// The bytes of a key, and as much room for those of its strings that cannot be lent where they lie.
#[derive(Debug)]
pub struct KeyInput<'a> {
    bytes: &'a [u8],
    scratch: &'a mut [u8],
}

/// Only a forged block, or a `Deserialize` that changes its mind, can cause this.
const MALFORMED: Error = Error::BlockCorrupt { reason: "a row is not of its type" };

#[inline(always)]
pub(super) fn read_key<'a, K: Key>(
    bytes: &'a [u8],
    scratch: &'a mut [u8],
) -> Result<K::Borrowed<'a>> {
    K::decode_key(&mut KeyInput { bytes, scratch }, 0).ok_or(MALFORMED)
}

#[inline(always)]
pub(super) fn read_value<V: Value>(mut bytes: &[u8]) -> Result<V::Borrowed<'_>> {
    V::decode(&mut bytes).ok_or(MALFORMED)
}
