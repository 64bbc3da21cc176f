//! How rows lie in a run. Everything that buffers, writes or reads rows is generic over this.

use super::Frame;
use crate::bytes::{array_at, put};

/// An encoding of rows as frames, which follow one another with no padding.
pub(crate) trait Layout: Send + Sync + 'static {
    /// The bytes that come before the key, and how much of the array they are.
    fn header(frame: Frame<'_>) -> ([u8; Frame::MAX_HEADER], usize);

    /// Writes `frame` at the start of `room` and returns its length, if it fits.
    fn write(frame: Frame<'_>, room: &mut [u8]) -> Option<usize>;

    /// The frame at the start of `bytes` and what follows it, if it is there whole.
    fn read(bytes: &[u8]) -> Option<(Frame<'_>, &[u8])>;
}

/// The default row layout: keys and values of any length.
// A short frame starts with the key's length, below 255, and a byte of twice the value's length
// plus `is_state`. A long one starts with 255, `is_state`, and both lengths as 32 bits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Variable;

const LONG: u8 = 255;
const SHORT_HEADER: usize = 2;

impl Layout for Variable {
    #[inline]
    fn header(Frame { key, value, is_state }: Frame<'_>) -> ([u8; Frame::MAX_HEADER], usize) {
        let (mut header, is_state) = ([0; Frame::MAX_HEADER], u8::from(is_state));
        if (key.len() < usize::from(LONG)) & (value.len() < 128) {
            header[..2].copy_from_slice(&[key.len() as u8, (value.len() as u8) << 1 | is_state]);
            return (header, SHORT_HEADER);
        }
        header[..2].copy_from_slice(&[LONG, is_state]);
        header[2..6].copy_from_slice(&(key.len() as u32).to_le_bytes());
        header[6..].copy_from_slice(&(value.len() as u32).to_le_bytes());
        (header, Frame::MAX_HEADER)
    }

    #[inline(always)]
    fn write(frame: Frame<'_>, room: &mut [u8]) -> Option<usize> {
        let (header, header_len) = Self::header(frame);
        let len = header_len + frame.record_bytes();
        let room = room.get_mut(..len)?;
        let room = match header_len {
            SHORT_HEADER => put(room, &header[..SHORT_HEADER]),
            _ => put(room, &header),
        };
        put(put(room, frame.key), frame.value);
        Some(len)
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<(Frame<'_>, &[u8])> {
        let (&[first, second], mut rest) = bytes.split_first_chunk()?;
        let (mut key_len, mut value_len) = (usize::from(first), usize::from(second >> 1));
        if first == LONG {
            let lengths;
            (lengths, rest) = rest.split_at_checked(Frame::MAX_HEADER - SHORT_HEADER)?;
            key_len = u32::from_le_bytes(array_at(lengths, 0)) as usize;
            value_len = u32::from_le_bytes(array_at(lengths, 4)) as usize;
        }
        let (key, rest) = rest.split_at_checked(key_len)?;
        let (value, rest) = rest.split_at_checked(value_len)?;
        Some((Frame { key, value, is_state: second & 1 == 1 }, rest))
    }
}
