//! Seeded inputs, and the answers worked out the plain way.

use std::{cmp::Reverse, collections::BTreeMap};

use fastrand::Rng;

/// Lines of many lengths and of all bytes but CR and one of the byte order mark's, with counts
/// from one to thousands.
pub fn text(seed: u64, rows: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    let mut text = Vec::new();
    for _ in 0..rows {
        let keys = [8, 1000, rows as u64, rows as u64][rng.usize(..4)];
        let mut key = Rng::with_seed(rng.u64(..keys));
        let len = if key.u8(..) == 0 { key.usize(..400) } else { key.usize(..40) };
        let bytes = (0..len).map(|_| key.u8(..));
        text.extend(bytes.filter(|byte| !b"\r\n\xbb".contains(byte)).chain([b'\n']));
    }
    // So that no seed puts a NUL in the first KiB.
    [&[b'='; 1024][..], b"\n", &text].concat()
}

/// Rows for a join: repeated keys, a heavy one, empty keys and rests, and lines that are all key.
pub fn table(seed: u64, rows: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    let row = |number| match (rng.usize(..rows), rng.u8(..20)) {
        _ if number % (rows / 20) == 0 => format!("heavy\t{number}\n"),
        _ if number % (rows / 3) == 1 => format!("\t{number}\n"),
        (key, 0) => format!("key-{key}\n"),
        (key, 1) => format!("key-{key}\t\n"),
        (key, _) => format!("key-{key}\t{number}\tof table {seed}\n"),
    };
    (0..rows).map(row).collect::<String>().into_bytes()
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line))
}

/// The distinct lines in byte order, with their counts.
pub fn groups(text: &[u8]) -> Vec<(&[u8], u64)> {
    let mut counts = BTreeMap::new();
    lines(text).for_each(|line| *counts.entry(line).or_insert(0) += 1);
    counts.into_iter().collect()
}

pub fn by_count(mut groups: Vec<(&[u8], u64)>) -> Vec<(&[u8], u64)> {
    groups.sort_by_key(|&(line, count)| (Reverse(count), line));
    groups
}

pub fn counted(groups: &[(&[u8], u64)]) -> Vec<u8> {
    let print =
        |(line, count): &(&[u8], u64)| [format!("{count}\t").as_bytes(), line, b"\n"].concat();
    groups.iter().flat_map(print).collect()
}

pub fn distinct(groups: &[(&[u8], u64)]) -> Vec<u8> {
    groups.iter().flat_map(|&(line, _)| [line, b"\n"].concat()).collect()
}

pub fn joined(kind: &str, left: &[u8], right: &[u8]) -> Vec<u8> {
    fn fields(line: &[u8]) -> (&[u8], &[u8]) {
        let mut fields = line.splitn(2, |&byte| byte == b'\t');
        (fields.next().unwrap(), fields.next().unwrap_or_default())
    }
    let by_key = |text| {
        let mut rests = BTreeMap::<_, Vec<_>>::new();
        lines(text).map(fields).for_each(|(key, rest)| rests.entry(key).or_default().push(rest));
        let tabs = |rest: &&[u8]| rest.iter().filter(|&&byte| byte == b'\t').count();
        let padding = vec![b'\t'; rests.values().flatten().map(tabs).max().unwrap_or(0)];
        (rests, padding)
    };
    let ((lefts, no_left), (rights, no_right)) = (by_key(left), by_key(right));
    let pair =
        |key: &[u8], left: &[u8], right: &[u8]| [key, b"\t", left, b"\t", right, b"\n"].concat();
    let mut output = Vec::new();
    for line in lines(left) {
        let (key, rest) = fields(line);
        match (kind, rights.get(key)) {
            ("semi", Some(_)) | ("anti", None) => output.extend([line, b"\n"].concat()),
            ("semi" | "anti", _) => {}
            (_, Some(others)) => output.extend(others.iter().flat_map(|o| pair(key, rest, o))),
            ("left" | "full", None) => output.extend(pair(key, rest, &no_right)),
            _ => {}
        }
    }
    for (key, rest) in lines(right).map(fields) {
        if matches!(kind, "right" | "full") && !lefts.contains_key(key) {
            output.extend(pair(key, &no_left, rest));
        }
    }
    output
}

/// A cell as RFC 4180 spells it, with quotes where they are needed or `always`.
pub fn spell(cell: &str, always: bool) -> String {
    let is_quoted = always || cell.contains([',', '"', '\r', '\n']);
    if is_quoted { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.into() }
}

/// A line of CSV, quoted only where it must be.
pub fn csv_line(cells: &[&str]) -> String {
    cells.iter().map(|cell| spell(cell, false)).collect::<Vec<_>>().join(",") + "\n"
}
