//! The user's filter on pairs, and what it is shown.

use core::{iter::FusedIterator, ops::Range};

use crate::{
    error::{Error, Result},
    memory::{Pool, Shared},
};

/// A probe row and a build row with equal keys, as a [filter](crate::JoinBuilder::filter) sees them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pair<'a> {
    /// The key of both.
    pub key: &'a [u8],
    /// The probe row's value.
    pub probe: &'a [u8],
    /// The build row's value.
    pub build: &'a [u8],
}

/// The pairs that a [batch filter](crate::JoinBuilder::batch_filter) is asked about.
#[derive(Clone)]
pub struct Pairs<'a> {
    left: Range<usize>,
    pair_at: &'a dyn Fn(usize) -> Pair<'a>,
}

impl<'a> Iterator for Pairs<'a> {
    type Item = Pair<'a>;

    #[inline]
    fn next(&mut self) -> Option<Pair<'a>> {
        self.left.next().map(self.pair_at)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

impl ExactSizeIterator for Pairs<'_> {}
impl FusedIterator for Pairs<'_> {}

opaque_debug!(Pairs<'a>);

type Test = dyn Fn(Pairs<'_>, &mut [bool]) -> Result<(), u32> + Send + Sync;

/// A filter of any type. It is called once for a batch, so a join need not be generic over it.
pub(super) struct Filter(Shared<Test>);

impl Filter {
    pub(super) fn new(
        pool: &Pool,
        test: impl Fn(Pairs<'_>, &mut [bool]) -> Result<(), u32> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self(Shared::new(test, pool)?.project(|test| test as &Test)))
    }

    /// Sets each of `matches` to whether the pair of that number passes.
    pub(super) fn apply<'a>(
        &self,
        pair_at: &'a dyn Fn(usize) -> Pair<'a>,
        matches: &mut [bool],
    ) -> Result<()> {
        let pairs = Pairs { left: 0..matches.len(), pair_at };
        (self.0)(pairs, matches).map_err(|code| Error::FilterFailed { code })
    }
}

opaque_debug!(Filter);
