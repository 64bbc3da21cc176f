//! Operators of all kinds and a greedy cache share one pool, with reclaims at random moments.

use arbitrary::{Arbitrary, Result, Unstructured};
use spillmap_test_support::mix_model::Mix;

/// The input.
#[derive(Debug)]
pub struct Case(Mix);

impl Arbitrary<'_> for Case {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        Ok(Self(Mix::random(|bound| input.int_in_range(0..=bound - 1).unwrap_or(0), 4096)))
    }
}

impl Case {
    /// Runs it.
    pub fn run(&self) {
        self.0.run();
    }
}
