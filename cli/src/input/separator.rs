//! The separator of fields: where it is in a row, and whether a file seems to use another.

use std::io;

use memchr::memmem::Finder;

use super::{csv::separators_in, decode::refusal, lines::Lines};

/// How many of a file's first rows must agree that it has another separator.
const SAMPLE_ROWS: usize = 100;
/// The usual separators, with their names and flags. A comma comes last, as numbers have it too.
const USUAL: [(u8, &str, &str); 4] = [
    (b'\t', "a tab", r"'\t'"),
    (b';', "a semicolon", "';'"),
    (b'|', "a bar", "'|'"),
    (b',', "a comma", "','"),
];

pub struct Separator<'a> {
    finder: Finder<'a>,
    /// The separator, if it means CSV.
    pub csv: Option<u8>,
    is_default: bool,
}

impl<'a> Separator<'a> {
    /// The separator that was given, else a tab.
    pub fn new(given: Option<&'a [u8]>, raw: bool) -> Self {
        let csv = match given {
            Some(&[byte @ (b',' | b';')]) if !raw => Some(byte),
            _ => None,
        };
        Self { finder: Finder::new(given.unwrap_or(b"\t")), csv, is_default: given.is_none() }
    }

    pub fn bytes(&self) -> &[u8] {
        self.finder.needle()
    }

    /// Where the first field of `row` ends, if another follows.
    #[inline]
    pub fn find(&self, row: &[u8]) -> Option<usize> {
        match self.csv {
            Some(byte) if row.starts_with(b"\"") => separators_in(row, byte).next(),
            _ => self.finder.find(row),
        }
    }

    /// How many separators `row` has.
    pub fn count(&self, row: &[u8]) -> usize {
        match self.csv {
            Some(byte) => separators_in(row, byte).count(),
            None => self.finder.find_iter(row).count(),
        }
    }
}

/// Refuses files whose fields have another separator, since each row would pass for one key.
pub struct SeparatorCheck<'a> {
    separator: &'a Separator<'a>,
    /// Keys such as names have spaces too, so those count only if a second file has them.
    has_seen_spaces: bool,
}

impl<'a> SeparatorCheck<'a> {
    pub fn new(separator: &'a Separator<'a>) -> Self {
        Self { separator, has_seen_spaces: false }
    }

    /// Looks at the first lines of a file, before any CSV is parsed.
    pub fn check(&mut self, lines: Lines<'_>) -> io::Result<()> {
        let first = sample(lines.clone()).next();
        let first = self.separator.csv.map_or(first, |_| sample(lines.clone().csv_rows()).next());
        if first.is_none_or(|row| self.separator.find(row).is_some()) {
            return Ok(());
        }
        // Read as CSV, a quoted comma separates nothing, and a quoted line break starts no row.
        let is_in_each_row = |byte| {
            sample(lines.clone().csv_rows()).all(|row| separators_in(row, byte).next().is_some())
        };
        let is_in_each_line = |byte| {
            self.separator.csv.is_none() && sample(lines.clone()).all(|line| line.contains(&byte))
        };
        let usual = USUAL.iter().find(|usual| is_in_each_row(usual.0));
        let (name, flag) = match usual.or(USUAL.iter().find(|usual| is_in_each_line(usual.0))) {
            Some(&(_, name, flag)) => (name, flag),
            None if !self.separator.is_default || !is_in_each_line(b' ') => return Ok(()),
            None if self.has_seen_spaces => ("a space, as do the other file's", "' '"),
            None => {
                self.has_seen_spaces = true;
                return Ok(());
            }
        };
        Err(refusal(format!(
            "its first row lacks the separator {:?}, and each of its first rows has {name}: use \
             --separator {flag}",
            String::from_utf8_lossy(self.separator.bytes()),
        )))
    }
}

fn sample<'l>(rows: impl Iterator<Item = &'l [u8]>) -> impl Iterator<Item = &'l [u8]> {
    rows.filter(|row| !row.is_empty()).take(SAMPLE_ROWS)
}
