//! Reads a cell as a number, as people write them: `-1.5`, `1,5`, `1,234.50`, `1.234,50`, `2e-3`.
//!
//! A cell is read once with a point as its decimal mark and once with a comma. Most spellings allow
//! only one reading, or give one number. The exception is `1,234` or `1.234`, which is a number only
//! if the column's [`Marks`] say what that character is for.

use std::fmt;

use super::{Decimal, MAX_DIGITS, MAX_SCALE};

/// What may stand between thousands, beside the point or the comma that is not the decimal mark.
/// A plain space may not, as it also stands between two numbers.
const OTHER_GROUPERS: [char; 4] = ['\'', '’', '\u{a0}', '\u{202f}'];
const MARKS: [char; 2] = ['.', ','];

#[derive(Clone, Copy, Debug)]
pub enum BadNumber {
    NotANumber,
    Ambiguous,
    TooLong,
}

impl fmt::Display for BadNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotANumber => f.write_str("is not a number: correct it, or empty the cell"),
            Self::Ambiguous => f.write_str(
                "could have a decimal mark or a thousands separator: pass --decimal point or \
                 --decimal comma",
            ),
            Self::TooLong => {
                write!(f, "has over {MAX_DIGITS} digits or an exponent beyond {MAX_SCALE}")
            }
        }
    }
}

/// A column's decimal mark when a cell is spelled as `1.234`, and when it is spelled as `1,234`.
/// `None` if that spelling is ambiguous in the column.
#[derive(Clone, Copy)]
pub struct Marks([Option<char>; 2]);

impl Marks {
    pub fn given(decimal_mark: u8) -> Self {
        Self([Some(decimal_mark.into()); 2])
    }

    #[inline]
    fn decimal_mark(self, seen: char) -> Option<char> {
        self.0[usize::from(seen == ',')]
    }
}

/// What a point and a comma have been used for, in those cells of a column that read only one way.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    as_decimal_mark: [bool; 2],
    for_thousands: [bool; 2],
}

impl Evidence {
    pub fn add(&mut self, cell: &[u8]) {
        let Ok(text) = str::from_utf8(cell) else { return };
        let mark = match MARKS.map(|mark| read(text.trim(), mark)) {
            [Ok(_), Err(_)] => 0,
            [Err(_), Ok(_)] => 1,
            _ => return,
        };
        self.as_decimal_mark[mark] |= text.contains(MARKS[mark]);
        self.for_thousands[1 - mark] |= text.contains(MARKS[1 - mark]);
    }

    /// With no evidence, `usual` is taken for the decimal mark, and the other mark is ambiguous.
    pub fn marks(self, usual: char) -> Marks {
        Marks([0, 1].map(|seen| match (self.as_decimal_mark[seen], self.for_thousands[seen]) {
            (true, false) => Some(MARKS[seen]),
            (false, true) => Some(MARKS[1 - seen]),
            (false, false) if MARKS[seen] == usual && !self.as_decimal_mark[1 - seen] => {
                Some(usual)
            }
            _ => None,
        }))
    }
}

/// The number in `cell`, or `None` if it is empty.
#[inline(always)]
pub fn parse(cell: &[u8], marks: Marks) -> Result<Option<Decimal>, BadNumber> {
    match parse_plain(cell, marks) {
        Some(number) => Ok(Some(number)),
        None => parse_any(cell, marks),
    }
}

/// The usual case, quickly: few digits, perhaps with a minus sign and a decimal mark.
#[inline(always)]
fn parse_plain(cell: &[u8], marks: Marks) -> Option<Decimal> {
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    if !(1..=18).contains(&unsigned.len()) {
        return None;
    }
    let (mut digits, mut scale) = (0_i64, 0);
    for (at, &byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' | b',' if scale == 0 => {
                scale = unsigned.len() - 1 - at;
                if scale == 0 || scale == 3 && marks.decimal_mark(byte.into()) != Some(byte.into())
                {
                    return None;
                }
            }
            _ => return None,
        }
    }
    let digits = if unsigned.len() < cell.len() { -digits } else { digits };
    Some(Decimal { digits: digits.into(), scale: scale as i16 })
}

#[inline(never)]
fn parse_any(cell: &[u8], marks: Marks) -> Result<Option<Decimal>, BadNumber> {
    let text = str::from_utf8(cell).or(Err(BadNumber::NotANumber))?.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let Some(seen) = text.chars().find(|character| MARKS.contains(character)) else {
        return read(text, '.').map(Some);
    };
    match MARKS.map(|mark| read(text, mark)) {
        [Ok(_), Ok(_)] => read(text, marks.decimal_mark(seen).ok_or(BadNumber::Ambiguous)?),
        [Err(BadNumber::NotANumber), other] | [other, _] => other,
    }
    .map(Some)
}

/// Reads `text` with `mark` as its decimal mark.
fn read(text: &str, mark: char) -> Result<Decimal, BadNumber> {
    let is_negative = text.starts_with(['-', '−']);
    let text = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (text, exponent) = match text.split_once(['e', 'E']) {
        Some((text, exponent)) => (text, Some(exponent.parse().or(Err(BadNumber::NotANumber))?)),
        None => (text, None::<i64>),
    };
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let is_number = (is_digits(whole) || exponent.is_none() && is_in_thousands(whole, mark))
        && is_digits(fraction)
        && whole.len() + fraction.len() > 0;
    if !is_number {
        return Err(BadNumber::NotANumber);
    }

    let fraction = fraction.trim_end_matches('0');
    let append =
        |digits: i128, digit: u8| digits.checked_mul(10)?.checked_add((digit - b'0').into());
    let digits =
        whole.bytes().filter(u8::is_ascii_digit).chain(fraction.bytes()).try_fold(0, append);
    let scale = (fraction.len() as i64).saturating_sub(exponent.unwrap_or(0));
    let number = digits
        .filter(|_| scale.unsigned_abs() <= MAX_SCALE as u64)
        .and_then(|digits| Decimal::new(if is_negative { -digits } else { digits }, scale as i16));
    number.ok_or(BadNumber::TooLong)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `whole` is groups of three digits after a first group, with one character between them.
fn is_in_thousands(whole: &str, decimal_mark: char) -> bool {
    let Some(grouper) = whole.chars().find(|character| !character.is_ascii_digit()) else {
        return false;
    };
    let mut groups = whole.split(grouper);
    grouper != decimal_mark
        && (MARKS.contains(&grouper) || OTHER_GROUPERS.contains(&grouper))
        && groups
            .next()
            .is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && is_digits(group))
}
