//! Exact decimal numbers: their arithmetic, their order and how they are printed.

mod parse;

use std::cmp::Ordering;

use crate::arena::Arena;
pub use parse::{BadNumber, Evidence, Marks, parse};

/// The most digits of a number or a sum, leaving out zeros that only place the point.
pub const MAX_DIGITS: u32 = 38;
/// The most places by which the point may be moved. Any `f64` can be spelled within it.
const MAX_SCALE: i16 = 400;
/// A mean that does not end has at least this many digits, and this many more places than its sum.
const MEAN_DIGITS: u32 = 16;
const MEAN_PLACES: i16 = 6;

const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; _];
    let mut power = 1;
    while power < powers.len() {
        powers[power] = powers[power - 1] * 10;
        power += 1;
    }
    powers
};

/// `digits` divided by ten to the power of `scale`. `digits` has at most [`MAX_DIGITS`] of them.
#[derive(Clone, Copy, Default)]
pub struct Decimal {
    pub digits: i128,
    pub scale: i16,
}

impl Decimal {
    /// The most that [`write`](Self::write) writes. A mean of up to 2^64 numbers has at most 20
    /// more zeros after its mark than they have.
    pub const MAX_TEXT_BYTES: usize = "-0.".len() + MAX_SCALE as usize + 20 + MAX_DIGITS as usize;
    /// The length of an [`ordered`](Self::ordered) number.
    pub const ORDERED_BYTES: usize = 18;

    #[inline]
    fn new(digits: i128, scale: i16) -> Option<Self> {
        let fits = digits.unsigned_abs() < POWERS_OF_TEN[MAX_DIGITS as usize] as u128;
        fits.then_some(Self { digits, scale })
    }

    /// `None` if the sum has too many digits.
    #[inline]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        Self::new(self.digits_at(scale)?.checked_add(other.digits_at(scale)?)?, scale)
    }

    /// The digits of the same number at a scale that is no smaller, if they fit.
    #[inline]
    fn digits_at(self, scale: i16) -> Option<i128> {
        match scale - self.scale {
            places if places == 0 || self.digits == 0 => Some(self.digits),
            places => self.digits.checked_mul(*POWERS_OF_TEN.get(places as usize)?),
        }
    }

    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        match (self.digits_at(scale), other.digits_at(scale)) {
            (Some(digits), Some(others)) => digits.cmp(&others),
            // The one that overflows is the further from zero.
            (None, _) => self.digits.cmp(&0),
            (_, None) => 0.cmp(&other.digits),
        }
    }

    /// The mean of `count` numbers with this sum. Where it does not end, a half rounds away from 0.
    pub fn divided_by(self, count: u64) -> Self {
        let (sum, count) = (self.trimmed(), i128::from(count));
        let (mut digits, mut rest) = (sum.digits.abs() / count, sum.digits.abs() % count);
        let mut scale = sum.scale;
        let has_under = |digits, limit: u32| digits < POWERS_OF_TEN[limit as usize - 1];
        while rest > 0
            && has_under(digits, MAX_DIGITS)
            && (has_under(digits, MEAN_DIGITS) || scale < sum.scale + MEAN_PLACES)
        {
            (digits, rest, scale) = (digits * 10 + rest * 10 / count, rest * 10 % count, scale + 1);
        }
        Self { digits: (digits + i128::from(2 * rest >= count)) * sum.digits.signum(), scale }
    }

    /// The same number with no zeros at the end of its fraction.
    fn trimmed(mut self) -> Self {
        while self.scale > 0 && self.digits % 10 == 0 {
            (self.digits, self.scale) = (self.digits / 10, self.scale - 1);
        }
        self
    }

    /// Bytes that order as the numbers do: the sign and the exponent, then the digits, left-aligned.
    /// They are never all zeros or all ones, so either of those can stand for an empty cell.
    #[inline]
    pub fn ordered(self) -> [u8; Self::ORDERED_BYTES] {
        const ZERO: i32 = 0x8000;
        const ONE: i32 = 0x4000;
        let (size, digits) = match self.digits.unsigned_abs().checked_ilog10() {
            None => (0, 0),
            Some(log) => (
                (ONE + log as i32 - i32::from(self.scale)) * self.digits.signum() as i32,
                self.digits * POWERS_OF_TEN[(MAX_DIGITS - 1 - log) as usize],
            ),
        };
        let mut bytes = [0; _];
        bytes[..2].copy_from_slice(&((ZERO + size) as u16).to_be_bytes());
        bytes[2..].copy_from_slice(&digits.to_be_bytes());
        bytes
    }

    /// Writes it with no exponent and no zeros at the end of its fraction, and with `mark`.
    pub fn write(self, mark: u8, out: &mut Arena) {
        let zeros = |out: &mut Arena, count| (0..count).for_each(|_| out.push(b"0"));
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(self.digits.unsigned_abs()) {
            Ok(0) => return out.push(b"0"),
            Ok(short) => buffer.format(short),
            Err(_) => buffer.format(self.digits.unsigned_abs()),
        };
        let places = self.scale.max(0) as usize;
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        let significant = fraction.trim_end_matches('0');
        if self.digits < 0 {
            out.push(b"-");
        }
        out.push(if whole.is_empty() { b"0" } else { whole.as_bytes() });
        zeros(out, (-self.scale).max(0) as usize);
        if !significant.is_empty() {
            out.push(&[mark]);
            zeros(out, places - fraction.len());
            out.push(significant.as_bytes());
        }
    }
}
