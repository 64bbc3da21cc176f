//! How rows lie in a run. Everything that buffers, writes or reads rows is generic over this.

use super::Frame;
use crate::{
    bytes::{array_at, put},
    error::{Result, check_width},
};

/// An encoding of rows as frames, which follow one another with no padding.
pub(crate) trait Layout: Send + Sync + 'static {
    /// The width of every key and of every value, if they are fixed.
    const WIDTHS: Option<(usize, usize)>;

    /// Refuses a row that this layout cannot hold.
    #[inline(always)]
    fn check_widths(key: &[u8], value: &[u8]) -> Result<()> {
        let Some((key_width, value_width)) = Self::WIDTHS else { return Ok(()) };
        check_width(key.len(), key_width).and(check_width(value.len(), value_width))
    }

    /// The bytes that come before the key, and how much of the array they are.
    fn header(frame: Frame<'_>) -> ([u8; Frame::MAX_HEADER], usize);

    /// Writes `frame` at the start of `room` and returns its length, if it fits.
    fn write(frame: Frame<'_>, room: &mut [u8]) -> Option<usize>;

    /// The frame at the start of `bytes` and what follows it, if it is there whole.
    fn read(bytes: &[u8]) -> Option<(Frame<'_>, &[u8])>;

    /// The key and the whole length of the frame at the start of `bytes`, if its key is there.
    fn head(bytes: &[u8]) -> Option<(&[u8], usize)>;
}

/// The default row layout: keys and values of any length.
// A short frame starts with the key's length, below 255, and a byte of twice the value's length
// plus `is_flagged`. A long one starts with 255, `is_flagged`, and both lengths as 32 bits.
#[derive(Clone, Copy, Debug)]
pub struct Variable;

const LONG: u8 = 255;
const SHORT_HEADER: usize = 2;

impl Layout for Variable {
    const WIDTHS: Option<(usize, usize)> = None;

    #[inline]
    fn header(Frame { key, value, is_flagged }: Frame<'_>) -> ([u8; Frame::MAX_HEADER], usize) {
        let (mut header, is_flagged) = ([0; Frame::MAX_HEADER], u8::from(is_flagged));
        if (key.len() < usize::from(LONG)) & (value.len() < 128) {
            header[..2].copy_from_slice(&[key.len() as u8, (value.len() as u8) << 1 | is_flagged]);
            return (header, SHORT_HEADER);
        }
        header[..2].copy_from_slice(&[LONG, is_flagged]);
        header[2..6].copy_from_slice(&(key.len() as u32).to_le_bytes());
        header[6..].copy_from_slice(&(value.len() as u32).to_le_bytes());
        (header, Frame::MAX_HEADER)
    }

    #[cfg_attr(not(small_code), inline(always))]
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
        Some((Frame { key, value, is_flagged: second & 1 == 1 }, rest))
    }

    #[inline(always)]
    fn head(bytes: &[u8]) -> Option<(&[u8], usize)> {
        let (&[first, second], rest) = bytes.split_first_chunk()?;
        if first != LONG {
            let key = rest.get(..first.into())?;
            return Some((key, SHORT_HEADER + key.len() + usize::from(second >> 1)));
        }
        let (lengths, rest) = rest.split_at_checked(Frame::MAX_HEADER - SHORT_HEADER)?;
        let length = |at| u32::from_le_bytes(array_at(lengths, at)) as usize;
        let key = rest.get(..length(0))?;
        Some((key, (Frame::MAX_HEADER + key.len()).saturating_add(length(4))))
    }
}

/// The row layout for keys of `KEY` bytes, from 1 to 32, and values or states of `VALUE` bytes.
///
/// Such rows need no lengths and no comparison of bytes, and move in columns, so they are several
/// times faster. An operator's builder chooses it with `fixed_width`. Where widths are known only
/// at run time, pad keys with zeros to one of a few, such as 8, 16 and 32.
#[derive(Clone, Copy, Debug)]
pub struct Fixed<const KEY: usize, const VALUE: usize>;

/// A column of keys, and the column of their values or states.
pub type Columns<'a, const KEY: usize, const VALUE: usize> = (&'a [[u8; KEY]], &'a [[u8; VALUE]]);

impl<const KEY: usize, const VALUE: usize> Layout for Fixed<KEY, VALUE> {
    const WIDTHS: Option<(usize, usize)> = {
        assert!(KEY >= 1 && KEY <= 32, "a fixed-width key has 1 to 32 bytes");
        Some((KEY, VALUE))
    };

    #[inline]
    fn header(_: Frame<'_>) -> ([u8; Frame::MAX_HEADER], usize) {
        ([0; Frame::MAX_HEADER], 0)
    }

    #[inline(always)]
    fn write(frame: Frame<'_>, room: &mut [u8]) -> Option<usize> {
        let (key, value) = room.get_mut(..KEY + VALUE)?.split_at_mut(KEY);
        key.copy_from_slice(frame.key);
        value.copy_from_slice(frame.value);
        Some(KEY + VALUE)
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<(Frame<'_>, &[u8])> {
        let (row, rest) = bytes.split_at_checked(KEY + VALUE)?;
        Some((Frame::new(&row[..KEY], &row[KEY..]), rest))
    }

    #[inline(always)]
    fn head(bytes: &[u8]) -> Option<(&[u8], usize)> {
        Some((bytes.get(..KEY)?, KEY + VALUE))
    }
}

/// A layout whose frames keep [`Frame::is_flagged`].
pub(crate) trait FlagLayout: Layout {
    /// Sets it in the frame at the start of `bytes`.
    fn set_flag(bytes: &mut [u8]);
}

impl FlagLayout for Variable {
    fn set_flag(bytes: &mut [u8]) {
        bytes[1] |= 1;
    }
}

/// Rows of [`Fixed`] widths, each after a byte for its flag.
pub(crate) struct Flagged<const KEY: usize, const VALUE: usize>;

impl<const KEY: usize, const VALUE: usize> Flagged<KEY, VALUE> {
    pub(crate) const BYTES: usize = 1 + KEY + VALUE;
}

impl<const KEY: usize, const VALUE: usize> Layout for Flagged<KEY, VALUE> {
    const WIDTHS: Option<(usize, usize)> = Fixed::<KEY, VALUE>::WIDTHS;

    #[inline]
    fn header(frame: Frame<'_>) -> ([u8; Frame::MAX_HEADER], usize) {
        ([u8::from(frame.is_flagged); Frame::MAX_HEADER], 1)
    }

    #[inline(always)]
    fn write(frame: Frame<'_>, room: &mut [u8]) -> Option<usize> {
        let (flag, room) = room.get_mut(..Self::BYTES)?.split_first_mut()?;
        *flag = u8::from(frame.is_flagged);
        Fixed::<KEY, VALUE>::write(frame, room).map(|_| Self::BYTES)
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<(Frame<'_>, &[u8])> {
        let (row, rest) = bytes.split_at_checked(Self::BYTES)?;
        Some((
            Frame { key: &row[1..][..KEY], value: &row[1 + KEY..], is_flagged: row[0] != 0 },
            rest,
        ))
    }

    #[inline(always)]
    fn head(bytes: &[u8]) -> Option<(&[u8], usize)> {
        Some((bytes.get(1..1 + KEY)?, Self::BYTES))
    }
}

impl<const KEY: usize, const VALUE: usize> FlagLayout for Flagged<KEY, VALUE> {
    fn set_flag(bytes: &mut [u8]) {
        bytes[0] = 1;
    }
}
