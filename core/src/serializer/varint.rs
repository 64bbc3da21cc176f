//! Integers in one to nine bytes. The first byte tells the length, so no loop reads or writes them.
//!
//! A number of up to 7 n bits takes n bytes, for n up to 8: it is shifted left by n, with bit n - 1
//! set below it. A larger one is a zero byte and then its own eight.

use super::value::Output;

#[inline(always)]
pub(super) fn write(number: u64, output: &mut Output<'_>) {
    let len = (number | 1).ilog2() as usize / 7 + 1;
    if len > 8 {
        output.write(&[0]);
        return output.write(&number.to_le_bytes());
    }
    let word = ((number << 1 | 1) << (len - 1)).to_le_bytes();
    match output.buffer.get_mut(output.position..).and_then(|room| room.first_chunk_mut()) {
        Some(room) => (*room, output.position) = (word, output.position + len),
        None => output.write(&word[..len]),
    }
}

#[inline(always)]
pub(super) fn read(bytes: &mut &[u8]) -> Option<u64> {
    let (&first, rest) = bytes.split_first()?;
    // A predicted branch lets the next read start before this byte has been loaded.
    if first & 1 == 1 {
        *bytes = rest;
        return Some(u64::from(first >> 1));
    }
    if first == 0 {
        let word;
        (word, *bytes) = rest.split_first_chunk()?;
        return Some(u64::from_le_bytes(*word));
    }
    let len = first.trailing_zeros() as usize + 1;
    let word = bytes.first_chunk().copied().unwrap_or_else(|| padded(bytes));
    *bytes = bytes.get(len..)?;
    Some(u64::from_le_bytes(word) << (64 - 8 * len) >> (64 - 7 * len))
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 8] {
    core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// As `write`, for a length. Most take one byte, so a branch for those pays.
#[inline(always)]
pub(crate) fn write_len(len: usize, output: &mut Output<'_>) {
    if len < 128 { output.write(&[(len as u8) << 1 | 1]) } else { write(len as u64, output) }
}

#[inline(always)]
pub(crate) fn read_len(bytes: &mut &[u8]) -> Option<usize> {
    read(bytes)?.try_into().ok()
}

/// Interleaves negative and positive numbers, so that those near zero stay short.
#[inline(always)]
pub(super) fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63).cast_unsigned()
}

#[inline(always)]
pub(super) fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}
