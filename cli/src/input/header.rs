//! Finds a file's header and its separator, and the columns that names stand for.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    io, iter,
};

use super::{
    head::{Cells, Head, HeadParser},
    separator::USUAL,
};
use crate::{fields::Format, report::quoted};

/// How many lines that are not empty may come before a header that is found by its names.
pub const TITLE_LINES: usize = 100;
/// How many names an error lists.
const LISTED_NAMES: usize = 50;

pub struct Header {
    pub names: Cells,
    /// The separator that gave these names.
    pub separator: Box<[u8]>,
    /// The length of the text up to the end of the header.
    pub len: usize,
}

/// Looks for the header of each file.
pub struct HeaderFinder {
    /// One for each separator that a file may have.
    parsers: Vec<HeadParser>,
}

impl HeaderFinder {
    pub fn new(format: &Format, raw: bool) -> Self {
        let parsers = match format.detects() {
            true => USUAL.iter().map(|usual| HeadParser::new(&[usual.byte], true, raw)).collect(),
            false => vec![HeadParser::new(&format.dialect.separator, format.is_csv(), raw)],
        };
        Self { parsers }
    }

    /// The first row that has all of `names`, or with none the first that is not blank.
    pub fn find<'n>(
        &mut self,
        head: Head,
        names: impl Iterator<Item = &'n str> + Clone,
    ) -> io::Result<Option<Header>> {
        let names: Vec<_> = names.map(|name| folded(name.as_bytes())).collect();
        // A row that is only the name may be a title, so a later row of several columns wins.
        let mut single = None;
        for start in line_starts(head) {
            let mut headers = self.read_at(head, start);
            // A row of separators is blank, though it is one cell under every other separator.
            if headers.iter().any(|header| header.names.is_blank()) {
                continue;
            }
            headers.retain(|header| matches(&header.names, &names) == names.len());
            let most_names = headers.iter().map(|header| header.names.len()).max();
            let mut headers = headers.into_iter().filter(|own| Some(own.names.len()) == most_names);
            match (headers.next(), headers.next()) {
                (None, _) => {}
                (Some(best), _) if best.names.len() == 1 && !names.is_empty() => {
                    single.get_or_insert(best);
                }
                (Some(best), Some(next)) if best.names.len() > 1 => {
                    return Err(io::Error::other(format!(
                        "its header fits the separators {} and {}: choose one with --separator",
                        quoted(&best.separator),
                        quoted(&next.separator)
                    )));
                }
                (best, _) => return Ok(best),
            }
        }
        Ok(single)
    }

    /// The error for a file in which `find` found nothing, or `None` if the file has no rows.
    pub fn explain<'n>(
        &mut self,
        head: Head,
        names: impl Iterator<Item = &'n str> + Clone,
    ) -> Option<io::Error> {
        let wanted: Vec<_> = names.clone().map(|name| folded(name.as_bytes())).collect();
        // The likeliest header has the most of the names, and then the most words.
        let is_word = |name: &&[u8]| folded(name).starts_with(char::is_alphabetic);
        let score = |names: &Cells| (matches(names, &wanted), names.iter().filter(is_word).count());
        let rows = line_starts(head).map(|start| self.read_at(head, start));
        let rows = rows.filter(|headers| !headers.iter().any(|header| header.names.is_blank()));
        let likeliest = rows.flatten().min_by_key(|header| Reverse(score(&header.names)));
        let Some(Header { names: found, .. }) = likeliest else {
            let is_empty = head.is_whole && !head.text.contains(&b'"');
            let cause = "its header does not end: close its quote, or raise --max-line";
            return (!is_empty).then(|| io::Error::other(cause));
        };
        let is_missing = |name: &&str| matches(&found, &[folded(name.as_bytes())]) == 0;
        Some(unknown(names.clone().find(is_missing).unwrap_or_default(), &found))
    }

    /// The row at `start` under each separator.
    fn read_at(&mut self, head: Head, start: usize) -> Vec<Header> {
        let read = |parser: &mut HeadParser| {
            let (names, len) = parser.row(head.after(start))?;
            Some(Header { names, separator: parser.separator().into(), len: start + len })
        };
        self.parsers.iter_mut().filter_map(read).collect()
    }
}

/// Where a header may start.
pub fn line_starts(head: Head) -> impl Iterator<Item = usize> {
    let mut end = 0;
    let lines = iter::from_fn(move || {
        let start = end;
        end += head.after(start).line_len()?;
        Some(start..end)
    });
    let lines = lines.filter(move |line| !head.text[line.clone()].trim_ascii().is_empty());
    lines.map(|line| line.start).take(TITLE_LINES + 1)
}

/// A name as it is compared: without its case and the spaces around it.
fn folded(name: &[u8]) -> String {
    String::from_utf8_lossy(name).trim().to_lowercase()
}

/// How many of the folded names `wanted` are among `names`.
fn matches(names: &Cells, wanted: &[String]) -> usize {
    wanted.iter().filter(|wanted| names.iter().any(|name| folded(name) == **wanted)).count()
}

fn unknown(name: &str, names: &Cells) -> io::Error {
    let mut list: Vec<_> = names.iter().take(LISTED_NAMES).map(quoted).collect();
    if names.len() > LISTED_NAMES {
        list.push(format!("and {} more", names.len() - LISTED_NAMES));
    }
    let advice = match names.iter().all(|name| str::from_utf8(name).is_ok()) {
        true => "",
        false => "; it is not UTF-8, so give its --encoding",
    };
    let (name, list) = (quoted(name.as_bytes()), list.join(", "));
    io::Error::other(format!("no column is named {name}: the names are {list}{advice}"))
}

/// The column that `name` stands for. Among names that differ only in case or spaces, the closest.
pub fn column_named(name: &str, names: &Cells) -> io::Result<usize> {
    type IsSame<'a> = &'a dyn Fn(&[u8]) -> bool;
    let tests: [IsSame; 3] = [
        &|other| other == name.as_bytes(),
        &|other| other.trim_ascii() == name.trim().as_bytes(),
        &|other| folded(other) == folded(name.as_bytes()),
    ];
    for is_same in tests {
        let mut columns = names.iter().enumerate().filter(|(_, other)| is_same(other));
        match (columns.next(), columns.next()) {
            (None, _) => {}
            (Some((column, _)), None) => return Ok(column),
            (Some((one, first)), Some((other, second))) => {
                let (name, first, second) =
                    (quoted(name.as_bytes()), quoted(first), quoted(second));
                return Err(io::Error::other(format!(
                    "the name {name} is ambiguous: column {} is {first} and column {} is {second}; \
                     give its exact spelling, or its number with --header",
                    one + 1,
                    other + 1,
                )));
            }
        }
    }
    Err(unknown(name, names))
}

/// For each column of the `first` file, the column of that name in a `later` one. Names that are
/// spelled alike pair up first, and repeated names in their order.
pub fn pair_columns(first: &Cells, later: &Cells) -> Vec<Option<usize>> {
    let (mut pairs, mut is_paired) = (vec![None; first.len()], vec![false; later.len()]);
    type Spelling = fn(&[u8]) -> Vec<u8>;
    let spellings: [Spelling; 2] = [<[u8]>::to_vec, |name| folded(name).into()];
    for spelling in spellings {
        let mut columns = HashMap::<_, VecDeque<_>>::new();
        for (column, name) in later.iter().enumerate().filter(|&(column, _)| !is_paired[column]) {
            columns.entry(spelling(name)).or_default().push_back(column);
        }
        for (pair, name) in pairs.iter_mut().zip(first.iter()).filter(|(pair, _)| pair.is_none()) {
            *pair = columns.get_mut(&spelling(name)).and_then(VecDeque::pop_front);
            pair.inspect(|&column| is_paired[column] = true);
        }
    }
    pairs
}
