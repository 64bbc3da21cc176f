//! The kinds of join, and the rows that they give.

use crate::block::Frame;

/// Which rows a [`Join`](crate::Join) gives. Each kind is named by the side that it keeps.
///
/// A probe row and a build row *match* if their keys are equal, and the pair passes the
/// [filter](crate::JoinBuilder::filter) if there is one. A row that is given *alone* comes once,
/// without a row of the other side.
///
/// A build row that is given alone comes at its first match or, if it has none, after the last probe
/// has ended. To know which have matched, such a join keeps a bit for every eight bytes of its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinKind {
    /// Every pair that matches.
    Inner,
    /// Those pairs, and alone each probe row that is in none: SQL's `probe LEFT JOIN build`.
    #[doc(alias = "Left")]
    ProbeOuter,
    /// Those pairs, and alone each build row that is in none: SQL's `probe RIGHT JOIN build`.
    #[doc(alias = "Right")]
    BuildOuter,
    /// Those pairs, and alone each row of either side that is in none.
    FullOuter,
    /// Each probe row that has a match, alone.
    ProbeSemi,
    /// Each probe row that has no match, alone.
    ProbeAnti,
    /// Each probe row alone, and [whether it has a match](Row::is_matched).
    ProbeMark,
    /// Each build row that has a match, alone.
    BuildSemi,
    /// Each build row that has no match, alone.
    BuildAnti,
    /// Each build row alone, and [whether it has a match](Row::is_matched).
    BuildMark,
}

/// Which of one side's rows are results by themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alone {
    None,
    Matched,
    Unmatched,
    All,
}

impl Alone {
    #[inline]
    pub(super) fn gives(self, is_matched: bool) -> bool {
        self == Self::All || self == if is_matched { Self::Matched } else { Self::Unmatched }
    }
}

/// What the tables must keep of the build rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeps {
    /// Each key once.
    Keys,
    Values,
    /// The values, and a [mark](super::marks) for each.
    Marks,
}

/// Which results a kind of join gives, and what its tables must keep for them.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) gives_pairs: bool,
    pub(super) probe: Alone,
    pub(super) build: Alone,
    pub(super) keeps: Keeps,
}

impl Rules {
    pub(super) fn new(kind: JoinKind, has_filter: bool) -> Self {
        let (gives_pairs, probe, build) = match kind {
            JoinKind::Inner => (true, Alone::None, Alone::None),
            JoinKind::ProbeOuter => (true, Alone::Unmatched, Alone::None),
            JoinKind::BuildOuter => (true, Alone::None, Alone::Unmatched),
            JoinKind::FullOuter => (true, Alone::Unmatched, Alone::Unmatched),
            JoinKind::ProbeSemi => (false, Alone::Matched, Alone::None),
            JoinKind::ProbeAnti => (false, Alone::Unmatched, Alone::None),
            JoinKind::ProbeMark => (false, Alone::All, Alone::None),
            JoinKind::BuildSemi => (false, Alone::None, Alone::Matched),
            JoinKind::BuildAnti => (false, Alone::None, Alone::Unmatched),
            JoinKind::BuildMark => (false, Alone::None, Alone::All),
        };
        let keeps = match build {
            Alone::None if gives_pairs || has_filter => Keeps::Values,
            Alone::None => Keeps::Keys,
            _ => Keeps::Marks,
        };
        Self { gives_pairs, probe, build, keeps }
    }

    /// The rules of a nested loop in which build rows take the place of probe rows.
    pub(super) fn swapped(self) -> Self {
        Self { gives_pairs: false, probe: self.build, build: Alone::None, keeps: Keeps::Values }
    }

    /// Whether build rows can be results by themselves.
    #[inline]
    pub(super) fn has_marks(self) -> bool {
        self.keeps == Keeps::Marks
    }
}

/// One result of a [`Join`](crate::Join): a pair, or a row of either side alone.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub(super) key: &'a [u8],
    pub(super) probe: Option<&'a [u8]>,
    pub(super) build: Option<&'a [u8]>,
    pub(super) is_matched: bool,
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub(super) fn of_probe(probe: Frame<'a>, build: Option<&'a [u8]>, is_matched: bool) -> Self {
        Self { key: probe.key, probe: Some(probe.value), build, is_matched }
    }

    #[inline(always)]
    pub(super) fn of_build(build: Frame<'a>, is_matched: bool) -> Self {
        Self { key: build.key, probe: None, build: Some(build.value), is_matched }
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// The probe row's value, or `None` if a build row is given alone.
    #[inline]
    pub fn probe(&self) -> Option<&'a [u8]> {
        self.probe
    }

    /// The build row's value, or `None` if a probe row is given alone.
    #[inline]
    pub fn build(&self) -> Option<&'a [u8]> {
        self.build
    }

    /// Whether it is a pair, or a row that has a match. This is a mark join's mark.
    #[inline]
    pub fn is_matched(&self) -> bool {
        self.is_matched
    }
}
