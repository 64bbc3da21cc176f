//! The kinds of join, and the rows that they give.

use crate::block::Frame;

/// Which rows a [`Join`](crate::Join) gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinKind {
    /// Every pair of a probe row and a build row with equal keys.
    Inner,
    /// Those pairs, and alone each probe row that is in none: SQL's `probe LEFT JOIN build`.
    #[doc(alias = "Left")]
    Outer,
    /// Each probe row whose key is on the build side, alone and once.
    Semi,
    /// Each probe row whose key is not on the build side, alone.
    Anti,
}

impl JoinKind {
    /// Whether results have build values. If not, it is enough to keep each build key once.
    #[inline]
    pub(super) fn gives_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Outer)
    }

    /// Whether a probe row is a result by itself.
    #[inline]
    pub(super) fn gives_alone(self, is_matched: bool) -> bool {
        match self {
            Self::Inner => false,
            Self::Semi => is_matched,
            Self::Outer | Self::Anti => !is_matched,
        }
    }
}

/// One result of a [`Join`](crate::Join).
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub(super) key: &'a [u8],
    pub(super) probe: &'a [u8],
    pub(super) build: Option<&'a [u8]>,
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub(super) fn new(probe: Frame<'a>, build: Option<&'a [u8]>) -> Self {
        Self { key: probe.key, probe: probe.value, build }
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// The probe row's value. Inner, outer, semi and anti joins always have one.
    #[inline]
    pub fn probe(&self) -> Option<&'a [u8]> {
        Some(self.probe)
    }

    /// The build row's value, or `None` if the probe row is given alone.
    #[inline]
    pub fn build(&self) -> Option<&'a [u8]> {
        self.build
    }
}
