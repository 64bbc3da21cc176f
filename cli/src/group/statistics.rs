//! The combiner of `--sum`, `--min`, `--max` and `--mean`.
//!
//! A row's value has a number for each statistic. Most numbers are short, and values are what spills:
//!
//! ```text
//! empty cell   │ EMPTY │
//! short number │ scale │ digits: i32 │
//! any other    │ LONG  │ a slot      │
//! ```
//!
//! A state is the count of rows, and then a slot for each statistic. That of a mean is followed by
//! its count of numbers. A slot of zeros holds no number, so a new state is all zeros:
//!
//! ```text
//! slot         │ scale + SCALE_BIAS: i16 │ digits: i128 │
//! ```

use std::sync::Arc;

use spillmap::combine::{CombineError, Combiner, OVERFLOW, State};

use crate::{arena::Arena, args::Statistic, number::Decimal};

const EMPTY: u8 = u8::MAX;
const LONG: u8 = u8::MAX - 1;
const SCALE_BIAS: i16 = 1 << 14;
const SLOT_BYTES: usize = size_of::<i16>() + size_of::<i128>();
const COUNT_BYTES: usize = size_of::<u64>();

type Slot = [u8; SLOT_BYTES];

#[derive(Clone)]
pub struct Statistics {
    list: Arc<[Statistic]>,
    state_bytes: usize,
}

impl Statistics {
    pub fn new(list: &[Statistic]) -> Self {
        let means = list.iter().filter(|&&statistic| statistic == Statistic::Mean).count();
        Self { list: list.into(), state_bytes: (1 + means) * COUNT_BYTES + list.len() * SLOT_BYTES }
    }

    pub fn iter(&self) -> impl Iterator<Item = Statistic> {
        self.list.iter().copied()
    }

    /// Adds the next statistic's number to a row's value.
    #[inline(always)]
    pub fn push_value(number: Option<Decimal>, value: &mut Arena) {
        let Some(number) = number else { return value.push(&[EMPTY]) };
        if let (Ok(scale @ ..LONG), Ok(digits)) =
            (number.scale.try_into(), number.digits.try_into())
        {
            let [a, b, c, d] = i32::to_le_bytes(digits);
            value.push(&[scale, a, b, c, d]);
        } else {
            value.push(&[LONG]);
            value.push(&slot_of(number));
        }
    }

    /// A state's count of rows, and its slots. The state of the library's `Count` has none.
    #[inline(always)]
    pub fn split(mut state: &[u8]) -> (u64, &[u8]) {
        (u64::from_le_bytes(*next(&mut state)), state)
    }

    /// Each statistic of a group. With no numbers the sum is 0, and the others are `None`.
    #[inline]
    pub fn results(&self, mut slots: &[u8]) -> impl Iterator<Item = Option<Decimal>> {
        self.iter().map(move |statistic| {
            let number = number_in(next(&mut slots));
            match statistic {
                Statistic::Sum => Some(number.unwrap_or_default()),
                Statistic::Min | Statistic::Max => number,
                Statistic::Mean => {
                    let count = u64::from_le_bytes(*next(&mut slots));
                    number.map(|sum| sum.divided_by(count))
                }
            }
        })
    }
}

impl Combiner for Statistics {
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        state.resize(self.state_bytes)?;
        self.update(state, value)
    }

    #[inline(never)] // It would crowd the aggregator's loops for the other jobs.
    fn update(&self, state: &mut State<'_>, mut value: &[u8]) -> Result<(), CombineError> {
        let mut state = &mut **state;
        add(next_mut(&mut state), 1);
        for statistic in self.iter() {
            let number = match *next(&mut value) {
                [EMPTY] => None,
                [LONG] => number_in(next(&mut value)),
                [scale] => Some(Decimal {
                    digits: i32::from_le_bytes(*next(&mut value)).into(),
                    scale: scale.into(),
                }),
            };
            fold(statistic, next_mut(&mut state), number)?;
            if statistic == Statistic::Mean {
                add(next_mut(&mut state), number.is_some().into());
            }
        }
        Ok(())
    }

    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        let (mut state, (count, mut later)) = (&mut **state, Self::split(later));
        add(next_mut(&mut state), count);
        for statistic in self.iter() {
            fold(statistic, next_mut(&mut state), number_in(next(&mut later)))?;
            if statistic == Statistic::Mean {
                add(next_mut(&mut state), u64::from_le_bytes(*next(&mut later)));
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn fold(
    statistic: Statistic,
    slot: &mut Slot,
    number: Option<Decimal>,
) -> Result<(), CombineError> {
    let Some(number) = number else { return Ok(()) };
    *slot = slot_of(match (number_in(slot), statistic) {
        (Some(sum), Statistic::Sum | Statistic::Mean) => {
            sum.checked_add(number).ok_or(CombineError::new(OVERFLOW))?
        }
        (Some(least), Statistic::Min) if least.compare(number).is_le() => least,
        (Some(greatest), Statistic::Max) if greatest.compare(number).is_ge() => greatest,
        _ => number,
    });
    Ok(())
}

#[inline(always)]
fn add(count: &mut [u8; COUNT_BYTES], more: u64) {
    *count = (u64::from_le_bytes(*count) + more).to_le_bytes();
}

#[inline(always)]
fn slot_of(number: Decimal) -> Slot {
    let mut slot = [0; _];
    slot[..2].copy_from_slice(&(number.scale + SCALE_BIAS).to_le_bytes());
    slot[2..].copy_from_slice(&number.digits.to_le_bytes());
    slot
}

#[inline(always)]
fn number_in(slot: &Slot) -> Option<Decimal> {
    let [low, high, digits @ ..] = *slot;
    let biased = i16::from_le_bytes([low, high]);
    (biased != 0)
        .then(|| Decimal { digits: i128::from_le_bytes(digits), scale: biased - SCALE_BIAS })
}

/// Takes the first `N` of `bytes`.
#[inline(always)]
fn next<'a, const N: usize>(bytes: &mut &'a [u8]) -> &'a [u8; N] {
    bytes.split_off(..N).and_then(<[u8]>::first_chunk).expect("this file wrote the bytes")
}

#[inline(always)]
fn next_mut<'a, const N: usize>(bytes: &mut &'a mut [u8]) -> &'a mut [u8; N] {
    bytes.split_off_mut(..N).and_then(<[u8]>::first_chunk_mut).expect("this file wrote the bytes")
}
