//! How an aggregator combines the values of equal keys.
//!
//! A [typed aggregator](crate::typed::Aggregator) takes one of these, or a tuple of them:
//!
//! | Combiner | Value | Result |
//! | --- | --- | --- |
//! | [`Count`] | `()` | `u64` |
//! | [`Sum`] | An integer or a float | `u64`, `i128` or `f64` |
//! | [`Min`], [`Max`] | An integer or a float | The same type |
//! | [`Mean`] | An integer or a float | `f64` |
//! | [`First`] | Any | The first value |
//! | [`Distinct`] | `()` | `()` |
//! | [`reduce`] | Any of a fixed size | The same type |
//!
//! For cells that may be empty, give `Sum`, `Min`, `Max` and `Mean` an `Option`. As in SQL, they skip
//! `None`, and give `None` for a group that has no number. `Count` counts the `Some`s. For the least
//! of some strings, use [`reduce`] on arrays if they have one length, as dates do, or else [`merge_with`].
//!
//! An [`Aggregator`](crate::Aggregator) of bytes takes one of these, or your own [`Combiner`]:
//!
//! | Combiner | Value | State |
//! | --- | --- | --- |
//! | [`Count`] | ignored | `u64` |
//! | [`SumU64`], [`MinU64`], [`MaxU64`] | `u64` | `u64` |
//! | [`SumI64`] | `i64` | `i128` |
//! | [`MinI64`], [`MaxI64`] | `i64` | `i64` |
//! | [`First`] | any bytes | the first value |
//! | [`Distinct`] | ignored | empty |
//! | [`merge_with`] | a state | any bytes |
//!
//! Their numbers are little-endian on every machine, and these layouts do not change between releases.

use crate::typed::combine::Encoded;
pub use crate::{
    aggregate::{CombineError, Combiner, State},
    error::{OVERFLOW, WRONG_LENGTH},
    typed::combine::{Combine, Count, Distinct, First, Max, Mean, Min, Reduce, Sum, reduce},
};

/// Makes `$name` the typed combiner of encoded values. `$bytes` picks what it reads of a value.
macro_rules! of_bytes {
    ($name:ident: $typed:ident of $type:ty, |$value:pat_param| $bytes:expr) => {
        impl Combiner for $name {
            #[inline(always)]
            fn init(&self, state: &mut State<'_>, $value: &[u8]) -> Result<(), CombineError> {
                Encoded::<_, $type>::new($typed).init(state, $bytes)
            }

            #[inline(always)]
            fn update(&self, state: &mut State<'_>, $value: &[u8]) -> Result<(), CombineError> {
                Encoded::<_, $type>::new($typed).update(state, $bytes)
            }

            #[inline(always)]
            fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
                Encoded::<_, $type>::new($typed).merge(state, later)
            }

            fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
                Encoded::<_, $type>::new($typed).check_state(state)
            }
        }
    };
    ($($name:ident: $typed:ident of $type:ty),*) => {$(
        #[doc = concat!("[`", stringify!($typed), "`] for values that are each a little-endian `", stringify!($type), "`.")]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        of_bytes!($name: $typed of $type, |value| value);
    )*};
}

of_bytes!(Count: Count of (), |_| &[]);
of_bytes!(Distinct: Distinct of (), |_| &[]);
of_bytes!(SumU64: Sum of u64, MinU64: Min of u64, MaxU64: Max of u64);
of_bytes!(SumI64: Sum of i64, MinI64: Min of i64, MaxI64: Max of i64);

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
