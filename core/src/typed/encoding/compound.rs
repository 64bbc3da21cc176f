//! Types that are made of others.

use core::cmp::Reverse;

use super::{Bytes, Key, KeyInput, Sealed, Value, Width};
use crate::serializer::Output;

/// The sum of the widths of some types.
macro_rules! sum {
    () => { Bytes<0> };
    ($first:ident $($rest:ident)*) => { <$first::Width as Width>::Plus<sum!($($rest)*)> };
}

/// A tuple is its fields, end to end.
macro_rules! tuple {
    ($($field:ident $number:tt)*) => {
        impl<$($field),*> Sealed for ($($field,)*) {}

        #[allow(unused_variables)] // For `()`.
        impl<$($field: Value),*> Value for ($($field,)*) {
            type Borrowed<'a> = ($($field::Borrowed<'a>,)*);
            type Width = sum!($($field)*);

            #[inline(always)]
            fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
                $($field::encode(&value.$number, output)?;)*
                Ok(())
            }

            #[inline(always)]
            fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
                Some(($($field::decode(bytes)?,)*))
            }
        }

        #[allow(unused_variables)]
        impl<$($field: Key),*> Key for ($($field,)*) {
            #[inline(always)]
            fn encode_key(key: &Self::Borrowed<'_>, output: &mut Output<'_>, mask: u8) {
                $($field::encode_key(&key.$number, output, mask);)*
            }

            #[inline(always)]
            fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<Self::Borrowed<'a>> {
                Some(($($field::decode_key(input, mask)?,)*))
            }
        }
    };
}

tuple!();
tuple!(A 0);
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);

impl<T> Sealed for Reverse<T> {}
impl<T> Sealed for Option<T> {}
#[cfg(feature = "alloc")]
impl<T> Sealed for alloc::vec::Vec<T> {}

impl<T: Value> Value for Reverse<T> {
    type Borrowed<'a> = Reverse<T::Borrowed<'a>>;
    type Width = T::Width;

    #[inline(always)]
    fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
        T::encode(&value.0, output)
    }

    #[inline(always)]
    fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
        T::decode(bytes).map(Reverse)
    }
}

impl<T: Key> Key for Reverse<T> {
    #[inline(always)]
    fn encode_key(key: &Self::Borrowed<'_>, output: &mut Output<'_>, mask: u8) {
        T::encode_key(&key.0, output, !mask);
    }

    #[inline(always)]
    fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<Self::Borrowed<'a>> {
        T::decode_key(input, !mask).map(Reverse)
    }
}

/// An option is whether it is `Some`, and then its value. `None` is padded, so that an option of a
/// type of a fixed size has one too.
impl<T: Value> Value for Option<T> {
    type Borrowed<'a> = Option<T::Borrowed<'a>>;
    type Width = <T::Width as Width>::Next;

    #[inline(always)]
    fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
        bool::encode(&value.is_some(), output)?;
        match value {
            Some(value) => T::encode(value, output)?,
            None => output.write(T::Width::ZEROS.as_ref()),
        }
        Ok(())
    }

    #[inline(always)]
    fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
        match bool::decode(bytes)? {
            true => T::decode(bytes).map(Some),
            false => bytes.split_off(..T::Width::BYTES.unwrap_or(0)).map(|_| None),
        }
    }
}

impl<T: Key> Key for Option<T> {
    #[inline(always)]
    fn encode_key(key: &Self::Borrowed<'_>, output: &mut Output<'_>, mask: u8) {
        bool::encode_key(&key.is_some(), output, mask);
        match key {
            Some(key) => T::encode_key(key, output, mask),
            None => output.write(T::Width::ZEROS.as_ref()),
        }
    }

    #[inline(always)]
    fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<Self::Borrowed<'a>> {
        match bool::decode_key(input, mask)? {
            true => T::decode_key(input, mask).map(Some),
            false => input.bytes.split_off(..T::Width::BYTES.unwrap_or(0)).map(|_| None),
        }
    }
}

/// A vector is its length and its elements.
#[cfg(feature = "alloc")]
impl<T: Value> Value for alloc::vec::Vec<T> {
    type Borrowed<'a> = alloc::vec::Vec<T::Borrowed<'a>>;
    type Width = super::Any;

    fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
        crate::serializer::varint::write_len(value.len(), output);
        value.iter().try_for_each(|element| T::encode(element, output))
    }

    fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
        // Only the bytes that are left bound a length that has been read.
        const { assert!(!matches!(T::Width::BYTES, Some(0)), "a vector's elements need a size") };
        let len = crate::serializer::varint::read_len(bytes)?;
        let mut elements = alloc::vec::Vec::with_capacity(len.min(bytes.len()));
        for _ in 0..len {
            elements.push(T::decode(bytes)?);
        }
        Some(elements)
    }
}
