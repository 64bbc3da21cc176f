//! `digest counts|sums|lines FILE`: sums up an answer, so that two can be compared without sorting them.
//!
//! Prints the number of lines, the number of rows that they stand for, a hash that ignores their
//! order and one that does not. `counts` reads both `spillmap count` and `uniq -c`. `sums` reads
//! CSV of a count, a sum and a key, and takes its header for one row.

use std::error::Error;
use std::fs::File;

use spillmap_benches::{for_each_line, mix};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default)]
struct Digest {
    lines: u64,
    rows: u64,
    unordered: u64,
    ordered: u64,
}

impl Digest {
    fn add(&mut self, count: u64, key: &[u8]) {
        let hash = mix(xxh3_64(key) ^ mix(count));
        self.lines += 1;
        self.rows = self.rows.saturating_add(count);
        self.unordered = self.unordered.wrapping_add(hash);
        self.ordered = mix(self.ordered ^ hash);
    }
}

/// Splits padding, a count, one tab or space, and the key.
fn split_count(line: &[u8]) -> Option<(u64, &[u8])> {
    let line = line.trim_ascii_start();
    let separator = line.iter().position(|byte| matches!(byte, b'\t' | b' '))?;
    let count = str::from_utf8(&line[..separator]).ok()?.parse().ok()?;
    Some((count, &line[separator + 1..]))
}

/// Splits a count from a sum and a key. The sum loses the zeros at the end of its fraction.
fn split_sum(line: &[u8]) -> Option<(u64, Vec<u8>)> {
    let (count, rest) = str::from_utf8(line).ok()?.split_once(',')?;
    let (mut sum, key) = rest.split_once(',')?;
    if sum.contains('.') {
        sum = sum.trim_end_matches('0').trim_end_matches('.');
    }
    Some((if count == "count" { 1 } else { count.parse().ok()? }, format!("{sum},{key}").into()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (format, path) = match arguments.as_slice() {
        [format, path] if ["counts", "sums", "lines"].contains(&&**format) => (&**format, path),
        _ => return Err("usage: digest counts|sums|lines FILE".into()),
    };
    let mut digest = Digest::default();
    let mut malformed = 0_u64;
    for_each_line(File::open(path)?, |line| {
        let added = match format {
            "counts" => split_count(line).map(|(count, key)| digest.add(count, key)),
            "sums" => split_sum(line).map(|(count, rest)| digest.add(count, &rest)),
            _ => {
                digest.add(1, line);
                Some(())
            }
        };
        malformed += u64::from(added.is_none());
    })?;
    if malformed > 0 {
        return Err(format!("{malformed} lines of {path} do not start with a count").into());
    }
    println!("{} {} {} {}", digest.lines, digest.rows, digest.unordered, digest.ordered);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hashes(lines: &[&str]) -> (u64, u64) {
        let mut digest = Digest::default();
        for line in lines {
            let (count, key) = split_count(line.as_bytes()).unwrap();
            digest.add(count, key);
        }
        (digest.unordered, digest.ordered)
    }

    #[test]
    fn the_format_does_not_matter() {
        assert_eq!(hashes(&["2\t a b", "1\t"]), hashes(&["      2  a b", "      1 "]));
    }

    #[test]
    fn sums_are_equal_by_their_values() {
        assert_eq!(split_sum(b"2,10.00,a"), split_sum(b"2,10,a"));
        assert_ne!(split_sum(b"2,10,a"), split_sum(b"2,1,a"));
    }

    #[test]
    fn order_changes_only_the_ordered_hash() {
        let (forward, backward) = (hashes(&["2\ta", "1\tb"]), hashes(&["1\tb", "2\ta"]));
        assert_eq!(forward.0, backward.0);
        assert_ne!(forward.1, backward.1);
    }

    #[test]
    fn swapped_counts_are_another_answer() {
        assert_ne!(hashes(&["2\ta", "1\tb"]).0, hashes(&["1\ta", "2\tb"]).0);
    }
}
