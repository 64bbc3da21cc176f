//! The results that a join has given, and the nested loop that says what they should be.

use std::collections::BTreeMap;

use spillmap::JoinKind::{self, *};

use super::Options;
use crate::Pair;

/// Each key's build values, in the order of their pushes.
pub(super) type Build = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

/// One result: its key, its probe value, its build value, and whether it is matched.
pub(super) type Found<'a> = (&'a [u8], Option<&'a [u8]>, Option<&'a [u8]>, bool);

/// The filter of [`Options::filter`]: it passes about one pair in `odds + 1`, and is not symmetric.
pub(super) fn passes(odds: u8, key: &[u8], probe: &[u8], build: &[u8]) -> bool {
    let mix = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let bytes = [key, probe, &[0xff], build].into_iter().flat_map(|part| part.iter().take(64));
    (bytes.fold(1, mix) >> 8).is_multiple_of(u32::from(odds) + 1)
}

/// The results of one probe row: their build values, and whether they are matched.
type Results = Vec<(Option<Vec<u8>>, bool)>;

/// What one probe, or all that finish together, have been sent and have given.
#[derive(Default)]
pub(super) struct Answers {
    /// How often each row was sent, and its results.
    probe_rows: BTreeMap<Pair, (usize, Results)>,
    build_rows: Vec<(Vec<u8>, Vec<u8>, bool)>,
}

impl Answers {
    pub(super) fn expect(&mut self, probe_row: &Pair) {
        self.probe_rows.entry(probe_row.clone()).or_default().0 += 1;
    }

    pub(super) fn record(&mut self, (key, probe, build, is_matched): Found<'_>) {
        let (key, build) = (key.to_vec(), build.map(<[u8]>::to_vec));
        match probe {
            Some(probe) => {
                let sent = self.probe_rows.get_mut(&(key, probe.to_vec()));
                sent.expect("a row that was never sent").1.push((build, is_matched));
            }
            None => self.build_rows.push((key, build.expect("a row of neither side"), is_matched)),
        }
    }

    /// Compares them with a nested loop over each key's rows. A probe row's pairs must be in the
    /// order of `build` if that `is_ordered`.
    pub(super) fn check(mut self, options: Options, build: &Build, is_ordered: bool) {
        let kind = options.kind;
        let mut matched: BTreeMap<_, _> =
            build.iter().map(|(key, values)| (key, vec![false; values.len()])).collect();
        for ((key, probe), (times, given)) in &mut self.probe_rows {
            let mut expected = Results::new();
            for (number, value) in build.get(key).into_iter().flatten().enumerate() {
                if options.filter.is_none_or(|odds| passes(odds, key, probe, value)) {
                    expected.push((Some(value.clone()), true));
                    matched.get_mut(key).unwrap()[number] = true;
                }
            }
            let is_matched = !expected.is_empty();
            if !matches!(kind, Inner | ProbeOuter | BuildOuter | FullOuter) {
                expected.clear();
            }
            if gives_probe_row(kind, is_matched) {
                expected.push((None, is_matched));
            }
            let mut expected: Results = (0..*times).flat_map(|_| expected.clone()).collect();
            // The results of equal rows may interleave.
            if *times > 1 || !is_ordered {
                given.sort_unstable();
                expected.sort_unstable();
            }
            assert_eq!(given.len(), expected.len(), "results for the key {key:?}");
            assert!(*given == expected, "wrong values, or in the wrong order, for {key:?}");
        }

        let mut expected = Vec::new();
        for (key, values) in build {
            let rows = values.iter().zip(&matched[key]);
            let given = rows.filter(|(_, is_matched)| gives_build_row(kind, **is_matched));
            expected.extend(given.map(|(value, &mark)| (key.clone(), value.clone(), mark)));
        }
        expected.sort_unstable();
        self.build_rows.sort_unstable();
        assert_eq!(self.build_rows.len(), expected.len(), "build rows that are given alone");
        assert!(self.build_rows == expected, "the wrong build rows are given alone");
    }
}

fn gives_probe_row(kind: JoinKind, is_matched: bool) -> bool {
    match kind {
        ProbeOuter | FullOuter | ProbeAnti => !is_matched,
        ProbeSemi => is_matched,
        _ => kind == ProbeMark,
    }
}

pub(super) fn gives_build_row(kind: JoinKind, is_matched: bool) -> bool {
    match kind {
        BuildOuter | FullOuter | BuildAnti => !is_matched,
        BuildSemi => is_matched,
        _ => kind == BuildMark,
    }
}
