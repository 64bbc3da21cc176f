//! What an aggregator needs of its user: how the values of one key are folded.

use super::state::{CombineError, State};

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
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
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
