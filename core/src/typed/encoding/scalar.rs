//! Types of a fixed size. A number is little-endian as a value. As a key it is an unsigned number
//! with the same order, big-endian.

use super::{Bytes, Key, KeyInput, Sealed, Value, Width};
use crate::serializer::Output;

#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let array;
    (array, *bytes) = bytes.split_first_chunk()?;
    Some(*array)
}

/// A number that maps to an unsigned one in the order of its keys.
pub(crate) trait OrderedBits: Sized {
    type Bits: Ord;

    fn to_ordered(self) -> Self::Bits;
    fn from_ordered(bits: Self::Bits) -> Option<Self>;
}

/// Implements the traits for a type that is stored as `$bits`, from the two maps and their inverses.
macro_rules! scalar {
    ($type:ty, $bits:ty, $to_bits:expr, $from_bits:expr, $to_ordered:expr, $from_ordered:expr) => {
        impl OrderedBits for $type {
            type Bits = $bits;

            #[inline(always)]
            fn to_ordered(self) -> $bits {
                $to_ordered(self)
            }

            #[inline(always)]
            fn from_ordered(bits: $bits) -> Option<Self> {
                $from_ordered(bits)
            }
        }

        impl Sealed for $type {}

        impl Value for $type {
            type Borrowed<'a> = Self;
            type Width = Bytes<{ size_of::<$bits>() }>;

            #[inline(always)]
            fn encode(value: &Self, output: &mut Output<'_>) -> Result<(), u32> {
                output.write(&<$bits>::to_le_bytes($to_bits(*value)));
                Ok(())
            }

            #[inline(always)]
            fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
                $from_bits(<$bits>::from_le_bytes(take(bytes)?))
            }
        }

        impl Key for $type {
            #[inline(always)]
            fn encode_key(key: &Self, output: &mut Output<'_>, mask: u8) {
                let bits = key.to_ordered();
                output.write(&if mask == 0 { bits } else { !bits }.to_be_bytes());
            }

            #[inline(always)]
            fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<Self::Borrowed<'a>> {
                let bits = <$bits>::from_be_bytes(take(&mut input.bytes)?);
                Self::from_ordered(if mask == 0 { bits } else { !bits })
            }
        }
    };
}

macro_rules! unsigned {
    ($($type:ty as $bits:ty),*) => {$(
        scalar!(
            $type,
            $bits,
            |value| value as $bits,
            |bits: $bits| bits.try_into().ok(),
            |key| key as $bits,
            |bits: $bits| bits.try_into().ok()
        );
    )*};
}

/// Flipping the sign bit puts the negative numbers first.
macro_rules! signed {
    ($($type:ty as $bits:ty),*) => {$(
        scalar!(
            $type,
            $bits,
            <$type>::cast_unsigned,
            |bits: $bits| Some(bits.cast_signed()),
            |key: $type| (key ^ <$type>::MIN).cast_unsigned(),
            |bits: $bits| Some(bits.cast_signed() ^ <$type>::MIN)
        );
    )*};
}

/// A float's bits rise with its magnitude. So negative ones are inverted, and the others get the
/// top bit. It takes no floating-point instruction.
macro_rules! float {
    ($($type:ty as $bits:ty),*) => {$(
        scalar!(
            $type,
            $bits,
            <$type>::to_bits,
            |bits| Some(<$type>::from_bits(bits)),
            |key: $type| {
                const SIGN: $bits = !(<$bits>::MAX >> 1);
                match key.to_bits() {
                    bits if bits & !SIGN > <$type>::INFINITY.to_bits() => <$type>::NAN.to_bits() | SIGN,
                    bits if bits > SIGN => !bits,
                    bits => bits | SIGN,
                }
            },
            |bits: $bits| {
                const SIGN: $bits = !(<$bits>::MAX >> 1);
                Some(<$type>::from_bits(if bits >= SIGN { bits ^ SIGN } else { !bits }))
            }
        );
    )*};
}

unsigned!(u8 as u8, u16 as u16, u32 as u32, u64 as u64, u128 as u128, usize as usize, char as u32);
signed!(i8 as u8, i16 as u16, i32 as u32, i64 as u64, i128 as u128, isize as usize);
float!(f32 as u32, f64 as u64);
scalar!(bool, u8, u8::from, |bits: u8| bits.try_into().ok(), u8::from, |bits: u8| bits
    .try_into()
    .ok());

impl<const N: usize> Sealed for [u8; N] {}

impl<const N: usize> Value for [u8; N]
where
    Bytes<N>: Width,
{
    type Borrowed<'a> = Self;
    type Width = Bytes<N>;

    #[inline(always)]
    fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
        output.write(value);
        Ok(())
    }

    #[inline(always)]
    fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
        take(bytes)
    }
}

impl<const N: usize> Key for [u8; N]
where
    Bytes<N>: Width,
{
    #[inline(always)]
    fn encode_key(key: &Self::Borrowed<'_>, output: &mut Output<'_>, mask: u8) {
        output.write(&key.map(|byte| byte ^ mask));
    }

    #[inline(always)]
    fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<Self::Borrowed<'a>> {
        Some(take(&mut input.bytes)?.map(|byte| byte ^ mask))
    }
}
