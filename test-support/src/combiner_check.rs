//! The laws that make a [`Combiner`]'s answer independent of where the spills fall.

use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use spillmap::{
    Error,
    combine::{CombineError, Combiner, OVERFLOW, State},
};

use crate::Case;

/// The longest key and state together in the kit's checks.
pub(crate) const MAX_RECORD_BYTES: usize = 4096;

/// Checks `combiner` on sequences of `values`, which should be a few varied ones that it accepts.
///
/// - Folding a sequence in parts and merging those, in any grouping, gives the same state as
///   folding it whole. A spill can fall between any two rows.
/// - `check_state` accepts every state that the combiner makes.
/// - A state that is cut short or too long is refused by `check_state` or else does no harm. Where
///   all states have one length, it must be refused.
/// - An aggregator that is made to spill gives the same states.
///
/// Sequences that overflow, or whose state passes 4 KiB, are left out.
///
/// # Panics
///
/// At the first broken law, naming the values. Also if the combiner accepts none of `values`.
pub fn check_combiner(combiner: impl Combiner, values: impl IntoIterator<Item: AsRef<[u8]>>) {
    let folder = Folder(&combiner);
    let mut values: Vec<_> = values.into_iter().map(|value| value.as_ref().to_vec()).collect();
    values.retain(|value| folder.fold(&[value]).is_ok());
    assert!(!values.is_empty(), "the combiner accepts none of the values");

    let random = &mut Rng::with_seed(1);
    let mut states = Vec::new();
    for round in 0..1000 {
        // Short sequences come first, since they make the clearest report.
        let sequence: Vec<_> =
            (0..1 + round / 100).map(|_| &values[random.usize(..values.len())]).collect();
        folder.check_groupings(&sequence, random);
        states.extend(folder.fold(&sequence));
    }
    // Values of other lengths show whether the length of a state follows that of a value.
    let others = (0..40).filter_map(|len| folder.fold(&[vec![1; len]]).ok());
    let has_one_length = others.chain(states.iter().cloned()).all(|s| s.len() == states[0].len());
    for state in states.iter().step_by(50) {
        folder.check_malformed(state, &values[0], has_one_length);
    }

    Case::of_values(&values).aggregate(combiner);
}

/// Runs a combiner on states outside any aggregator.
pub(crate) struct Folder<'a>(pub(crate) &'a dyn Combiner);

/// Applies `change` to a copy of `state`.
fn changed(
    state: &[u8],
    change: impl FnOnce(&mut State<'_>) -> Result<(), CombineError>,
) -> Result<Vec<u8>, CombineError> {
    let mut buffer = [0xdb; MAX_RECORD_BYTES];
    let mut copy = State::new(&mut buffer);
    copy.set(state)?;
    change(&mut copy)?;
    Ok(copy.to_vec())
}

impl Folder<'_> {
    /// The state of `values`, of which there is at least one.
    pub(crate) fn fold(&self, values: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, CombineError> {
        changed(&[], |state| {
            self.0.init(state, values[0].as_ref())?;
            values[1..].iter().try_for_each(|value| self.0.update(state, value.as_ref()))
        })
    }

    /// Panics if some random way to fold `values` in parts differs from folding them whole.
    pub(crate) fn check_groupings(&self, values: &[impl AsRef<[u8]>], random: &mut Rng) {
        let values: Vec<_> = values.iter().map(AsRef::as_ref).collect();
        let Ok(whole) = self.fold(&values) else { return };
        if let Err(error) = self.0.check_state(&whole) {
            panic!("`check_state` refuses {whole:?}, the state of {values:?}: {error}");
        }
        for _ in 0..4 {
            match self.fold_in_parts(&values, random) {
                Ok((parts, how)) => assert!(
                    parts == whole,
                    "the answer depends on where the spills fall: `merge` must be associative, and \
                     agree with `update`\n  whole: {values:?} gives {whole:?}\n  in parts: {how} \
                     gives {parts:?}"
                ),
                Err(error) => assert!(
                    is_about_size(error),
                    "{values:?} are accepted whole, but refused in parts: {error}"
                ),
            }
        }
    }

    /// The state, and how it was grouped.
    fn fold_in_parts(
        &self,
        values: &[&[u8]],
        random: &mut Rng,
    ) -> Result<(Vec<u8>, String), CombineError> {
        if values.len() == 1 || random.u8(..4) == 0 {
            return Ok((self.fold(values)?, format!("{values:?}")));
        }
        let (earlier, later) = values.split_at(random.usize(1..values.len()));
        let (earlier, first) = self.fold_in_parts(earlier, random)?;
        let (later, second) = self.fold_in_parts(later, random)?;
        let merged = changed(&earlier, |state| self.0.merge(state, &later))?;
        Ok((merged, format!("merge({first}, {second})")))
    }

    fn check_malformed(&self, good: &[u8], value: &[u8], has_one_length: bool) {
        let lengths =
            [0, good.len() / 2, good.len().saturating_sub(1), good.len() + 1, 2 * good.len()];
        for len in lengths.into_iter().filter(|&len| len != good.len()) {
            let mut bad = good.to_vec();
            bad.resize(len, 0);
            if self.0.check_state(&bad).is_err() {
                continue;
            }
            assert!(
                !has_one_length,
                "`check_state` accepts a state of {len} bytes, though every state has {}",
                good.len()
            );
            let survived = panic::catch_unwind(AssertUnwindSafe(|| {
                let _ = changed(good, |state| self.0.merge(state, &bad));
                let _ = changed(&bad, |state| self.0.merge(state, good));
                let _ = changed(&bad, |state| self.0.update(state, value));
            }));
            assert!(
                survived.is_ok(),
                "`check_state` accepts {bad:?}, on which the combiner panics"
            );
        }
    }
}

/// Whether a result was too large, which may depend on the grouping.
fn is_about_size(error: CombineError) -> bool {
    error == CombineError::new(OVERFLOW) || matches!(error.into(), Error::WrongWidth { .. })
}
