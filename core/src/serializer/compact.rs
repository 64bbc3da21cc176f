//! The built-in serializer, and the scalars and strings that it knows.

use super::{
    slice::{Fixed, Primitive, Slice, slice_tag},
    value::{BuiltIn, Decode, Encode, Output, Serializer, SerializerId, TypeTag, Value},
    varint::{self, unzigzag, zigzag},
};

/// The built-in serializer of the [compact types](super#types).
///
/// A manager picks it by itself. Name it as the default where there are no other types.
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "KryoSerializer")]
pub struct Compact;

/// One of the [compact types](super#types).
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait CompactValue: Value + BuiltIn {}

impl<T: Value + BuiltIn> CompactValue for T {}
impl<T: Primitive> BuiltIn for Slice<'_, T> {}

impl Serializer for Compact {
    const ID: SerializerId = SerializerId::COMPACT;
}

impl<T: CompactValue> Encode<T> for Compact {
    #[inline(always)]
    fn encode(&self, value: &T::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
        T::write_compact(value, output);
        Ok(())
    }
}

impl<T: CompactValue> Decode<T> for Compact {
    #[inline(always)]
    fn decode<'a>(&self, bytes: &mut &'a [u8]) -> Option<T::Borrowed<'a>> {
        T::read_compact(bytes)
    }
}

macro_rules! compact {
    ($type:ty => $borrowed:ty, $tag:expr, $write:expr, $read:expr) => {
        impl BuiltIn for $type {}

        impl Value for $type {
            type Borrowed<'a> = $borrowed;
            const IS_COMPACT: bool = true;

            fn tag() -> TypeTag {
                $tag
            }

            #[inline(always)]
            fn write_compact(value: &Self::Borrowed<'_>, output: &mut Output<'_>) {
                $write(value, output);
            }

            #[inline(always)]
            fn read_compact<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
                $read(bytes)
            }
        }
    };
    ($write:ident, $read:ident: $($type:ty),*) => {
        $(compact!($type => $type, TypeTag(<$type>::NUMBER), $write, $read);)*
    };
}

compact!(write_fixed, read_fixed: (), bool, u8, i8, f32, f64);
compact!(write_unsigned, read_unsigned: u16, u32, u64);
compact!(write_unsigned, read_char: char);
compact!(write_signed, read_signed: i16, i32, i64);
compact!(&[u8] => &'a [u8], slice_tag::<u8>(), write_bytes, read_bytes);
compact!(&str => &'a str, TypeTag(14), write_bytes, read_str);

/// The owned types, which a stream holds as it does the borrowed ones.
#[cfg(feature = "alloc")]
mod owned {
    use alloc::{string::String, vec::Vec};

    use super::*;

    compact!(String => String, TypeTag(14), write_bytes, |bytes| read_str(bytes).map(String::from));
    compact!(Vec<u8> => Vec<u8>, slice_tag::<u8>(), write_bytes, |bytes| read_bytes(bytes).map(Vec::from));

    /// Postcard writes these vectors and their slices differently, so their tags differ.
    macro_rules! vectors {
        ($($type:ty),*) => {$(
            compact!(
                Vec<$type> => Vec<$type>,
                TypeTag(64 + <$type>::NUMBER),
                |vector: &Vec<$type>, output| Slice::<$type>::write_compact(&Slice::new(vector), output),
                |bytes| Slice::<$type>::read_compact(bytes).map(|slice| slice.iter().collect())
            );
        )*};
    }

    vectors!(u16, u32, u64, i8, i16, i32, i64, f32, f64, bool, char);
}

#[inline(always)]
fn write_fixed<T: Fixed>(&value: &T, output: &mut Output<'_>) {
    if let Some(room) = output.take(size_of::<T>()) {
        value.store(room);
    }
}

#[inline(always)]
fn read_fixed<T: Fixed>(bytes: &mut &[u8]) -> Option<T> {
    T::load(bytes.split_off(..size_of::<T>())?)
}

#[inline(always)]
fn write_unsigned(&value: &(impl Copy + Into<u64>), output: &mut Output<'_>) {
    varint::write(value.into(), output);
}

#[inline(always)]
fn read_unsigned<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Option<T> {
    varint::read(bytes)?.try_into().ok()
}

#[inline(always)]
fn write_signed(&value: &(impl Copy + Into<i64>), output: &mut Output<'_>) {
    varint::write(zigzag(value.into()), output);
}

#[inline(always)]
fn read_signed<T: TryFrom<i64>>(bytes: &mut &[u8]) -> Option<T> {
    unzigzag(varint::read(bytes)?).try_into().ok()
}

#[inline(always)]
fn read_char(bytes: &mut &[u8]) -> Option<char> {
    char::from_u32(read_unsigned(bytes)?)
}

#[inline(always)]
fn write_bytes(value: impl AsRef<[u8]>, output: &mut Output<'_>) {
    varint::write_len(value.as_ref().len(), output);
    output.write(value.as_ref());
}

#[inline(always)]
fn read_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = varint::read_len(bytes)?;
    bytes.split_off(..len)
}

#[inline(always)]
fn read_str<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(read_bytes(bytes)?).ok()
}
