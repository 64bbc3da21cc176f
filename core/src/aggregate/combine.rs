//! How an [`Aggregator`](crate::Aggregator) combines the values of equal keys.
//!
//! | Combiner | Value | State |
//! | --- | --- | --- |
//! | [`Count`] | ignored | `u64` |
//! | [`SumU64`], [`MinU64`], [`MaxU64`] | `u64` | `u64` |
//! | [`SumI64`] | `i64` | `i128` |
//! | [`MinI64`], [`MaxI64`] | `i64` | `i64` |
//! | [`First`] | any bytes | the first value |
//! | [`Distinct`] | ignored | empty |
//!
//! Numbers are little-endian on every machine, and these layouts do not change between releases.

pub use super::state::{CombineError, State};

/// The code with which a provided combiner refuses a result that its state cannot hold.
pub const OVERFLOW: u32 = 1;
/// The code with which a provided combiner refuses a value or a state of the wrong length.
pub const WRONG_LENGTH: u32 = 2;

/// Folds the values of one key into a state.
///
/// After a spill a key's rows may be folded into several states, which are then merged in arrival
/// order. So `merge` must be associative, and merging the state of one value must do the same as
/// `update` with that value. It need not be commutative. `init` may also be called only to check a
/// value, so methods should have no other effect.
///
/// Refuse a bad value in `init`, and a bad state in `check_state`: that refuses the row alone.
/// An error from `update` or `merge` [can be final](crate::Aggregator::push), and always is if the
/// method has borrowed the state mutably or changed its length.
///
/// ```
/// use spillmap::combine::{CombineError, Combiner, State};
///
/// /// The state is a sum and a count.
/// struct Mean;
///
/// impl Combiner for Mean {
///     fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
///         state.resize(16)?;
///         self.update(state, value)
///     }
///
///     fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
///         let value = u32::from_le_bytes(value.try_into().or(Err(CombineError::new(100)))?);
///         self.merge(state, [u64::from(value), 1].map(u64::to_le_bytes).as_flattened())
///     }
///
///     fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
///         for (total, more) in state.as_chunks_mut().0.iter_mut().zip(later.as_chunks().0) {
///             *total = (u64::from_le_bytes(*total) + u64::from_le_bytes(*more)).to_le_bytes();
///         }
///         Ok(())
///     }
/// }
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
/// let mut means = spillmap::Aggregator::new(&pool, &spill, Mean)?;
/// means.push(b"fig", &3u32.to_le_bytes())?;
/// means.push(b"fig", &4u32.to_le_bytes())?;
/// let expected = [7u64, 2].map(u64::to_le_bytes);
/// assert_eq!(means.finish()?.next_record()?, Some((&b"fig"[..], expected.as_flattened())));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Combiner: Send + 'static {
    /// Makes the empty `state` that of one value.
    ///
    /// # Errors
    ///
    /// To refuse the value.
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError>;

    /// Folds a later value into `state`.
    ///
    /// # Errors
    ///
    /// To refuse the value or the result.
    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError>;

    /// Folds the state of later values into `state`.
    ///
    /// # Errors
    ///
    /// To refuse that state or the result.
    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError>;

    /// Checks a state that is given to [`push_state`](crate::Aggregator::push_state). The default
    /// accepts any. A key's first state is kept without a call of `merge`, so only this can refuse it.
    ///
    /// # Errors
    ///
    /// To refuse the state.
    fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
        let _ = state;
        Ok(())
    }
}

#[inline(always)]
fn array<const N: usize>(bytes: &[u8]) -> Result<[u8; N], CombineError> {
    bytes.try_into().or(Err(CombineError::new(WRONG_LENGTH)))
}

/// Defines a combiner whose state is one number: how a value becomes one, and how two are folded.
macro_rules! numeric {
    ($(#[$doc:meta])* $name:ident: $number:ty, |$value:pat_param| $lift:expr, $fold:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        impl Combiner for $name {
            #[inline(always)]
            fn init(&self, state: &mut State<'_>, $value: &[u8]) -> Result<(), CombineError> {
                state.set(&<$number>::to_le_bytes($lift))
            }

            #[inline(always)]
            fn update(&self, state: &mut State<'_>, $value: &[u8]) -> Result<(), CombineError> {
                self.merge(state, &<$number>::to_le_bytes($lift))
            }

            #[inline(always)]
            fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
                let fold: fn($number, $number) -> Option<$number> = $fold;
                let result = fold(<$number>::from_le_bytes(array(state)?), <$number>::from_le_bytes(array(later)?));
                let result = result.ok_or(CombineError::new(OVERFLOW))?;
                state.copy_from_slice(&result.to_le_bytes());
                Ok(())
            }

            fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
                array::<{ size_of::<$number>() }>(state).map(drop)
            }
        }
    };
}

numeric! {
    /// Counts rows. Give it empty values, which are the cheapest to spill.
    Count: u64, |_| 1, u64::checked_add
}
numeric! {
    /// Adds `u64` values. Overflow is an error.
    SumU64: u64, |value| u64::from_le_bytes(array(value)?), u64::checked_add
}
numeric! {
    /// Adds `i64` values in an `i128`, since whether a narrower sum overflows on the way would
    /// depend on where it was spilled. Overflow of that is an error.
    SumI64: i128, |value| i64::from_le_bytes(array(value)?).into(), i128::checked_add
}
numeric! {
    /// Keeps the least `u64`.
    MinU64: u64, |value| u64::from_le_bytes(array(value)?), |a, b| Some(a.min(b))
}
numeric! {
    /// Keeps the greatest `u64`.
    MaxU64: u64, |value| u64::from_le_bytes(array(value)?), |a, b| Some(a.max(b))
}
numeric! {
    /// Keeps the least `i64`.
    MinI64: i64, |value| i64::from_le_bytes(array(value)?), |a, b| Some(a.min(b))
}
numeric! {
    /// Keeps the greatest `i64`.
    MaxI64: i64, |value| i64::from_le_bytes(array(value)?), |a, b| Some(a.max(b))
}

/// Keeps the first value.
#[derive(Clone, Copy, Debug, Default)]
pub struct First;

impl Combiner for First {
    #[inline]
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        state.set(value)
    }

    #[inline]
    fn update(&self, _: &mut State<'_>, _: &[u8]) -> Result<(), CombineError> {
        Ok(())
    }

    #[inline]
    fn merge(&self, _: &mut State<'_>, _: &[u8]) -> Result<(), CombineError> {
        Ok(())
    }
}

/// Keeps each key once, with no state. Give it empty values, which are the cheapest to spill.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distinct;

impl Combiner for Distinct {
    #[inline]
    fn init(&self, _: &mut State<'_>, _: &[u8]) -> Result<(), CombineError> {
        Ok(())
    }

    #[inline]
    fn update(&self, _: &mut State<'_>, _: &[u8]) -> Result<(), CombineError> {
        Ok(())
    }

    #[inline]
    fn merge(&self, _: &mut State<'_>, _: &[u8]) -> Result<(), CombineError> {
        Ok(())
    }

    fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
        array::<0>(state).map(drop)
    }
}

/// A combiner whose values are already states, from an associative function that merges two.
///
/// A state is one record, so a list that is built this way fails once it outgrows
/// `max_record_bytes`. For lists of any length use [`Sorted::by_key`](crate::Sorted::by_key), as
/// `std-backend/examples/inverted_index.rs` does.
///
/// ```
/// let concatenate = spillmap::combine::merge_with(|state, later| state.extend(later));
/// # let _: &dyn spillmap::combine::Combiner = &concatenate;
/// ```
pub fn merge_with<F>(merge: F) -> MergeWith<F>
where
    F: Fn(&mut State<'_>, &[u8]) -> Result<(), CombineError> + Send + 'static,
{
    MergeWith(merge)
}

/// The combiner that [`merge_with`] makes.
#[derive(Clone, Copy)]
pub struct MergeWith<F>(F);

impl<F> Combiner for MergeWith<F>
where
    F: Fn(&mut State<'_>, &[u8]) -> Result<(), CombineError> + Send + 'static,
{
    #[inline]
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        state.set(value)
    }

    #[inline]
    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        (self.0)(state, value)
    }

    #[inline]
    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        (self.0)(state, later)
    }
}

opaque_debug!(MergeWith<F>);
