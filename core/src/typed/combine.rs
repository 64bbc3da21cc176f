//! Combiners of typed values, and the adapter that makes one a [`Combiner`] of their encodings.

use core::marker::PhantomData;

use super::encoding::{OrderedBits, Sealed, Value, Width};
use crate::{
    aggregate::{CombineError, Combiner, State},
    error::{OVERFLOW, WRONG_LENGTH},
    serializer::Output,
};

type Borrowed<'a, T> = <T as Value>::Borrowed<'a>;

const MALFORMED: CombineError = CombineError::new(WRONG_LENGTH);

/// A combiner of values of type `V`, for a [typed aggregator](crate::typed::Aggregator). The
/// [module](crate::combine) lists them, and [`reduce`] makes one of a function.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Combine<V: Value>: Sealed + Clone + Send + 'static {
    /// A group's result.
    type Output: Value;

    /// What it keeps for a group. Folding never changes its length.
    #[doc(hidden)]
    type State: Value;

    /// The state of one value.
    #[doc(hidden)]
    fn start<'a>(value: V::Borrowed<'a>) -> Borrowed<'a, Self::State>;

    /// Folds `later` into the state at the front of `states`, and takes that off.
    #[doc(hidden)]
    fn fold(
        &self,
        states: &mut &mut [u8],
        later: Borrowed<'_, Self::State>,
    ) -> Result<(), CombineError>;

    #[doc(hidden)]
    fn output<'a>(state: Borrowed<'a, Self::State>) -> Borrowed<'a, Self::Output>;
}

/// Counts rows, in a `u64`. Give it empty values or `()`, which are the cheapest to spill. Given an
/// `Option` as a typed value, it counts the `Some`s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count;

/// Adds numbers. Overflow is an error.
///
/// Unsigned integers give a `u64`, or a `u128` for that type. Signed ones give an `i128`, since
/// whether a narrower sum overflows on the way would depend on where it was spilled. Floats give an
/// `f64`, and their rounding errors are summed too, so that the spills barely matter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum;

/// The mean of numbers, as an `f64`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mean;

/// Keeps the least number. NaN is the greatest, as it is among keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Min;

/// Keeps the greatest number. NaN is the greatest, as it is among keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Max;

/// Keeps the first value.
#[derive(Clone, Copy, Debug, Default)]
pub struct First;

/// Keeps each key once, with no state. Give it empty values or `()`, which are the cheapest to spill.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distinct;

impl Sealed for Count {}
impl Sealed for Sum {}
impl Sealed for Mean {}
impl Sealed for Min {}
impl Sealed for Max {}
impl Sealed for First {}
impl Sealed for Distinct {}
impl<F> Sealed for Reduce<F> {}

/// Takes a state of a fixed size off the front of `states`.
#[inline(always)]
fn take_state<'a, S: Value>(states: &mut &'a mut [u8]) -> Result<&'a mut [u8], CombineError> {
    let width = const { S::Width::BYTES.expect("a state has a fixed size of at most 64 bytes") };
    states.split_off_mut(..width).ok_or(MALFORMED)
}

/// Replaces the state of a fixed size at the front of `states`. `fold` gives `None` on overflow.
#[inline(always)]
fn replace<S: for<'a> Value<Borrowed<'a> = S>>(
    states: &mut &mut [u8],
    fold: impl FnOnce(S) -> Option<S>,
) -> Result<(), CombineError> {
    let room = take_state::<S>(states)?;
    let state =
        fold(S::decode(&mut &*room).ok_or(MALFORMED)?).ok_or(CombineError::new(OVERFLOW))?;
    S::encode(&state, &mut Output::new(room)).or(Err(MALFORMED))
}

/// Implements [`Combine`] from how a value becomes a state, two are folded, and one becomes a result.
macro_rules! combine {
    ($name:ty: $value:ty => $state:ty => $output:ty, $start:expr, $fold:expr, $finish:expr) => {
        impl Combine<$value> for $name {
            type Output = $output;
            type State = $state;

            #[inline(always)]
            fn start<'a>(value: Borrowed<'a, $value>) -> Borrowed<'a, $state> {
                let start: fn($value) -> $state = $start;
                start(value)
            }

            #[inline(always)]
            fn fold(
                &self,
                states: &mut &mut [u8],
                later: Borrowed<'_, $state>,
            ) -> Result<(), CombineError> {
                let fold: fn($state, $state) -> Option<$state> = $fold;
                replace(states, |state| fold(state, later))
            }

            #[inline(always)]
            fn output<'a>(state: Borrowed<'a, $state>) -> Borrowed<'a, $output> {
                let finish: fn($state) -> $output = $finish;
                finish(state)
            }
        }
    };
}

combine!(Count: () => u64 => u64, |()| 1, u64::checked_add, |count| count);
combine!(Distinct: () => () => (), |()| (), |(), ()| Some(()), |()| ());

macro_rules! extremes {
    ($($type:ty),*) => {$(
        combine!(
            Min: $type => $type => $type,
            |value| value,
            |old, new| Some(if new.to_ordered() < old.to_ordered() { new } else { old }),
            |least| least
        );
        combine!(
            Max: $type => $type => $type,
            |value| value,
            |old, new| Some(if new.to_ordered() > old.to_ordered() { new } else { old }),
            |greatest| greatest
        );
    )*};
}

/// A mean's sum is the widest, so that it overflows only if the values are that wide too.
macro_rules! integers {
    ($sum:ty, $widest:ty: $($type:ty),*) => {$(
        extremes!($type);
        combine!(Sum: $type => $sum => $sum, |value| value as $sum, <$sum>::checked_add, |sum| sum);
        combine!(
            Mean: $type => ($widest, u64) => f64,
            |value| (value as $widest, 1),
            |old, new| old.0.checked_add(new.0).zip(old.1.checked_add(new.1)),
            |(sum, count)| sum as f64 / count as f64
        );
    )*};
}

integers!(u64, u128: u8, u16, u32, u64, usize);
integers!(u128, u128: u128);
integers!(i128, i128: i8, i16, i32, i64, isize, i128);

/// A sum of floats, and the sum of what its additions have rounded away.
type Compensated = (f64, f64);

#[inline(always)]
fn add((a, a_error): Compensated, (b, b_error): Compensated) -> Compensated {
    // Knuth's two-sum, which finds the exact error with no branch.
    let sum = a + b;
    let b_part = sum - a;
    (sum, a_error + b_error + ((a - (sum - b_part)) + (b - b_part)))
}

#[inline(always)]
fn total((sum, error): Compensated) -> f64 {
    // The error of an infinite sum is NaN.
    if error.is_finite() { sum + error } else { sum }
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        extremes!($type);
        combine!(Sum: $type => Compensated => f64, |value| (value.into(), 0.0), |old, new| Some(add(old, new)), total);
        combine!(
            Mean: $type => (Compensated, u64) => f64,
            |value| ((value.into(), 0.0), 1),
            |old, new| Some((add(old.0, new.0), old.1.checked_add(new.1)?)),
            |(sum, count)| total(sum) / count as f64
        );
    )*};
}

floats!(f32, f64);

/// Counts the values that are there, as SQL's `count(column)` does.
impl<V: Value> Combine<Option<V>> for Count {
    type Output = u64;
    type State = u64;

    #[inline(always)]
    fn start<'a>(value: Borrowed<'a, Option<V>>) -> Borrowed<'a, u64> {
        value.is_some().into()
    }

    #[inline(always)]
    fn fold(&self, states: &mut &mut [u8], later: u64) -> Result<(), CombineError> {
        Combine::<()>::fold(self, states, later)
    }

    #[inline(always)]
    fn output<'a>(count: Borrowed<'a, u64>) -> Borrowed<'a, u64> {
        count
    }
}

/// Lets combiners of numbers skip `None`, as SQL's skip `NULL`.
macro_rules! optional {
    ($($name:ty),*) => {$(
        impl<V: Value + OrderedBits> Combine<Option<V>> for $name
        where
            Self: Combine<V>,
        {
            type Output = Option<<Self as Combine<V>>::Output>;
            type State = Option<<Self as Combine<V>>::State>;

            #[inline(always)]
            fn start<'a>(value: Borrowed<'a, Option<V>>) -> Borrowed<'a, Self::State> {
                value.map(<Self as Combine<V>>::start)
            }

            #[inline(always)]
            fn fold(&self, states: &mut &mut [u8], later: Borrowed<'_, Self::State>) -> Result<(), CombineError> {
                fold_optional::<V, Self>(self, states, later)
            }

            #[inline(always)]
            fn output<'a>(state: Borrowed<'a, Self::State>) -> Borrowed<'a, Self::Output> {
                state.map(<Self as Combine<V>>::output)
            }
        }
    )*};
}

optional!(Sum, Mean, Min, Max);

#[inline(always)]
fn fold_optional<V: Value, C: Combine<V>>(
    combiner: &C,
    states: &mut &mut [u8],
    later: Option<Borrowed<'_, C::State>>,
) -> Result<(), CombineError> {
    let room = take_state::<Option<C::State>>(states)?;
    let has_earlier = bool::decode(&mut &*room).ok_or(MALFORMED)?;
    match later {
        None => Ok(()),
        Some(later) if has_earlier => combiner.fold(&mut &mut room[size_of::<bool>()..], later),
        first => Option::<C::State>::encode(&first, &mut Output::new(room)).or(Err(MALFORMED)),
    }
}

impl<V: Value> Combine<V> for First {
    type Output = V;
    type State = V;

    #[inline(always)]
    fn start<'a>(value: V::Borrowed<'a>) -> V::Borrowed<'a> {
        value
    }

    #[inline(always)]
    fn fold(&self, states: &mut &mut [u8], _: V::Borrowed<'_>) -> Result<(), CombineError> {
        let mut rest = &**states;
        V::decode(&mut rest).ok_or(MALFORMED)?;
        let len = states.len() - rest.len();
        states.split_off_mut(..len).map(drop).ok_or(MALFORMED)
    }

    #[inline(always)]
    fn output<'a>(state: V::Borrowed<'a>) -> V::Borrowed<'a> {
        state
    }
}

/// A typed combiner from an associative function of an earlier and a later value. Their type has a
/// fixed size of at most 64 bytes, or the program does not compile.
///
/// ```
/// use spillmap::{combine::reduce, typed::Aggregator};
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut flags = Aggregator::<char, u8, _>::new(&pool, &spill, reduce(|old: u8, new| old | new))?;
/// flags.push_batch([('a', 1), ('a', 4)])?;
/// assert_eq!(flags.finish()?.next_record()?, Some(('a', 5)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn reduce<V, F: Fn(V, V) -> V + Clone + Send + 'static>(function: F) -> Reduce<F> {
    Reduce(function)
}

/// The combiner that [`reduce`] makes.
#[derive(Clone, Copy)]
pub struct Reduce<F>(F);

impl<V, F> Combine<V> for Reduce<F>
where
    V: for<'a> Value<Borrowed<'a> = V>,
    F: Fn(V, V) -> V + Clone + Send + 'static,
{
    type Output = V;
    type State = V;

    #[inline(always)]
    fn start<'a>(value: V::Borrowed<'a>) -> V::Borrowed<'a> {
        value
    }

    #[inline(always)]
    fn fold(&self, states: &mut &mut [u8], later: V::Borrowed<'_>) -> Result<(), CombineError> {
        replace(states, |state| Some(self.0(state, later)))
    }

    #[inline(always)]
    fn output<'a>(state: V::Borrowed<'a>) -> V::Borrowed<'a> {
        state
    }
}

opaque_debug!(Reduce<F>);

macro_rules! tuple {
    ($($combiner:ident $value:ident $number:tt)*) => {
        impl<$($value: Value, $combiner: Combine<$value>),*> Combine<($($value,)*)> for ($($combiner,)*) {
            type Output = ($($combiner::Output,)*);
            type State = ($($combiner::State,)*);

            #[inline(always)]
            fn start<'a>(value: Borrowed<'a, ($($value,)*)>) -> Borrowed<'a, Self::State> {
                ($($combiner::start(value.$number),)*)
            }

            #[inline(always)]
            fn fold(&self, states: &mut &mut [u8], later: Borrowed<'_, Self::State>) -> Result<(), CombineError> {
                $(self.$number.fold(states, later.$number)?;)*
                Ok(())
            }

            #[inline(always)]
            fn output<'a>(state: Borrowed<'a, Self::State>) -> Borrowed<'a, Self::Output> {
                ($($combiner::output(state.$number),)*)
            }
        }
    };
}

tuple!(A S 0 B T 1);
tuple!(A S 0 B T 1 C U 2);
tuple!(A S 0 B T 1 C U 2 D V 3);
tuple!(A S 0 B T 1 C U 2 D V 3 E W 4);
tuple!(A S 0 B T 1 C U 2 D V 3 E W 4 F X 5);
tuple!(A S 0 B T 1 C U 2 D V 3 E W 4 F X 5 G Y 6);
tuple!(A S 0 B T 1 C U 2 D V 3 E W 4 F X 5 G Y 6 H Z 7);

/// A typed combiner, as one of encoded values and states.
pub(crate) struct Encoded<C, V>(C, PhantomData<fn(V)>);

impl<C: Clone, V> Clone for Encoded<C, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<V: Value, C: Combine<V>> Encoded<C, V> {
    const STATE_BYTES: Option<usize> = <C::State as Value>::Width::BYTES;

    pub(crate) const fn new(combiner: C) -> Self {
        Self(combiner, PhantomData)
    }

    /// A state of a fixed size is folded in a copy, so that a refusal leaves no trace.
    #[inline(always)]
    fn fold(
        &self,
        state: &mut State<'_>,
        later: Borrowed<'_, C::State>,
    ) -> Result<(), CombineError> {
        let Some(width) = Self::STATE_BYTES else { return self.0.fold(&mut &mut **state, later) };
        if state.len() != width {
            return Err(MALFORMED);
        }
        let mut copy = <C::State as Value>::Width::ZEROS;
        copy.as_mut().copy_from_slice(state);
        self.0.fold(&mut copy.as_mut(), later)?;
        state.copy_from_slice(copy.as_ref());
        Ok(())
    }
}

#[inline(always)]
fn decode_whole<V: Value>(mut bytes: &[u8]) -> Result<V::Borrowed<'_>, CombineError> {
    V::decode(&mut bytes).filter(|_| bytes.is_empty()).ok_or(MALFORMED)
}

impl<V: Value + 'static, C: Combine<V>> Combiner for Encoded<C, V> {
    #[inline(always)]
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        let first = C::start(decode_whole::<V>(value)?);
        let encode = |room: &mut [u8]| {
            let mut output = Output::new(room);
            C::State::encode(&first, &mut output).map(|()| output.len()).or(Err(MALFORMED))
        };
        if Self::STATE_BYTES.is_some() {
            let mut room = <C::State as Value>::Width::ZEROS;
            encode(room.as_mut())?;
            return state.set(room.as_ref());
        }
        state.resize(encode(&mut [])?)?;
        encode(state).map(drop)
    }

    #[inline(always)]
    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        self.fold(state, C::start(decode_whole::<V>(value)?))
    }

    #[inline(always)]
    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        self.fold(state, decode_whole::<C::State>(later)?)
    }

    fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
        decode_whole::<C::State>(state).map(drop)
    }
}
