//! Strings and byte strings. As a value, one is its length and its bytes.
//!
//! As a key it ends with a 0, so that it comes before any longer string that starts the same. Its
//! own bytes 0 and 1 are escaped, as 1 1 and 1 2.

#[cfg(feature = "alloc")]
use alloc::{string::String, vec::Vec};

use super::{Any, Key, KeyInput, Sealed, Value};
use crate::serializer::{Output, varint};

const END: u8 = 0;
const ESCAPE: u8 = 1;

#[inline(always)]
fn encode_key(string: &[u8], output: &mut Output<'_>, mask: u8) {
    // With no early exit, this loop is vectorized.
    if string.iter().fold(u8::MAX, |least, &byte| least.min(byte)) > ESCAPE && mask == 0 {
        output.write(string);
    } else {
        escape(string, output, mask);
    }
    output.write(&[END ^ mask]);
}

#[inline(never)]
fn escape(string: &[u8], output: &mut Output<'_>, mask: u8) {
    for &byte in string {
        if byte > ESCAPE {
            output.write(&[byte ^ mask]);
        } else {
            output.write(&[ESCAPE ^ mask, (byte + 1) ^ mask]);
        }
    }
}

#[inline(always)]
fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<&'a [u8]> {
    let len = input.bytes.iter().position(|&byte| byte ^ mask <= ESCAPE)?;
    if let (string, [END, rest @ ..]) = input.bytes.split_at(len)
        && mask == 0
    {
        input.bytes = rest;
        return Some(string);
    }
    unescape(input, mask)
}

#[inline(never)]
fn unescape<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<&'a [u8]> {
    let mut len = 0;
    loop {
        let byte = match input.bytes.split_off_first()? ^ mask {
            END => return input.scratch.split_off_mut(..len).map(|string| &*string),
            ESCAPE => (input.bytes.split_off_first()? ^ mask).checked_sub(1)?,
            byte => byte,
        };
        *input.scratch.get_mut(len)? = byte;
        len += 1;
    }
}

#[inline(always)]
fn binary(bytes: &[u8]) -> Option<&[u8]> {
    Some(bytes)
}

#[inline(always)]
fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok()
}

macro_rules! string_value {
    ($type:ty => $borrowed:ty, $from_bytes:expr) => {
        impl Sealed for $type {}

        impl Value for $type {
            type Borrowed<'a> = $borrowed;
            type Width = Any;

            #[inline(always)]
            fn encode(value: &Self::Borrowed<'_>, output: &mut Output<'_>) -> Result<(), u32> {
                varint::write_len(value.len(), output);
                output.write(value.as_ref());
                Ok(())
            }

            #[inline(always)]
            fn decode<'a>(bytes: &mut &'a [u8]) -> Option<Self::Borrowed<'a>> {
                let len = varint::read_len(bytes)?;
                bytes.split_off(..len).and_then($from_bytes)
            }
        }
    };
}

macro_rules! string_key {
    ($type:ty, $from_bytes:expr) => {
        impl Key for $type {
            #[inline(always)]
            fn encode_key(key: &Self::Borrowed<'_>, output: &mut Output<'_>, mask: u8) {
                encode_key(key.as_ref(), output, mask);
            }

            #[inline(always)]
            fn decode_key<'a>(input: &mut KeyInput<'a>, mask: u8) -> Option<Self::Borrowed<'a>> {
                decode_key(input, mask).and_then($from_bytes)
            }
        }
    };
}

string_value!(&[u8] => &'a [u8], binary);
string_key!(&[u8], binary);
string_value!(&str => &'a str, text);
string_key!(&str, text);
#[cfg(feature = "alloc")]
string_value!(String => String, |bytes| text(bytes).map(String::from));
#[cfg(feature = "alloc")]
string_key!(String, |bytes| text(bytes).map(String::from));
#[cfg(feature = "alloc")]
string_key!(Vec<u8>, |bytes| binary(bytes).map(Vec::from));
