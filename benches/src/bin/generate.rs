//! `generate KIND ROWS`: writes a synthetic input to standard output, the same on every machine.
//!
//! The number of possible keys follows `ROWS`, so an input keeps its shape at any size.

use std::error::Error;
use std::io::{self, BufWriter, Write};

use spillmap_benches::{hex_key, mix};

/// Appends row `row` of `rows` to the line.
type Kind = fn(&mut Vec<u8>, u64, u64);

fn main() -> Result<(), Box<dyn Error>> {
    const USAGE: &str = "usage: generate uniform|left|right|hot|long|urls|sales ROWS";
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, rows] = arguments.as_slice() else {
        return Err(USAGE.into());
    };
    let kind: Kind = match kind.as_str() {
        "uniform" => uniform,
        "left" => |line, row, rows| numbered(line, row, 2 * rows),
        "right" => |line, row, rows| numbered(line, rows + row, 2 * rows),
        "hot" => hot,
        "long" => long,
        "urls" => url,
        "sales" => sale,
        _ => return Err(USAGE.into()),
    };
    let rows = rows.parse()?;
    let mut output = BufWriter::with_capacity(1 << 20, io::stdout().lock());
    let mut line = Vec::new();
    for row in 0..rows {
        line.clear();
        kind(&mut line, row, rows);
        line.push(b'\n');
        output.write_all(&line)?;
    }
    Ok(output.flush()?)
}

/// 24-byte keys, drawn evenly from half as many as there are rows.
fn uniform(line: &mut Vec<u8>, row: u64, rows: u64) {
    line.extend(hex_key(mix(row) % rows.div_ceil(2)));
}

/// A uniform key, a tab and the row's number.
fn numbered(line: &mut Vec<u8>, row: u64, rows: u64) {
    uniform(line, row, rows);
    line.push(b'\t');
    line.extend(itoa::Buffer::new().format(row + 1).bytes());
}

/// CSV, whose first row is its header. Customers are drawn evenly from a fifth as many as there are
/// rows, and amounts have two decimals.
fn sale(line: &mut Vec<u8>, row: u64, rows: u64) {
    if row == 0 {
        return line.extend(b"order,date,customer,amount");
    }
    let (customer, other) = (mix(row) % rows.div_ceil(5), mix(!row));
    let (month, day, cents) = (other % 12 + 1, (other >> 8) % 28 + 1, (other >> 16) % 100_000);
    let (units, cents) = (cents / 100, cents % 100);
    line.extend(
        format!("{row},2025-{month:02}-{day:02},C{customer:08},{units}.{cents:02}").bytes(),
    );
}

/// One key in nine rows of ten, at random places among uniform keys.
fn hot(line: &mut Vec<u8>, row: u64, rows: u64) {
    if mix(!row).is_multiple_of(10) {
        uniform(line, row, rows);
    } else {
        line.extend(hex_key(u64::MAX));
    }
}

/// Keys of 256 to 2,047 bytes whose first 128 are equal, drawn evenly from half the rows.
fn long(line: &mut Vec<u8>, row: u64, rows: u64) {
    let seed = mix(mix(row) % rows.div_ceil(2));
    let length = 256 + seed as usize % 1792;
    line.resize(128, b'=');
    for piece in 0..length.div_ceil(24) {
        line.extend(hex_key(seed.wrapping_add(piece as u64)));
    }
    line.truncate(length);
}

/// URLs of varying length. Each power of two of ranks is drawn equally often, which is Zipf's law
/// in steps: a few very common lines, and a tail that is seen once.
fn url(line: &mut Vec<u8>, row: u64, _rows: u64) {
    const HOSTS: [&str; 4] = ["www.example.com", "example.org", "api.example.net", "img.example"];
    const FOLDERS: [&str; 12] = [
        "v2",
        "en",
        "news",
        "users",
        "search",
        "static",
        "archive",
        "products",
        "checkout",
        "thumbnails",
        "notifications",
        "recommendations",
    ];
    let rank = (mix(row) | 1 << 63) >> (32 + mix(!row) % 32);
    let mut choices = mix(rank);
    let mut choose = |options: usize| {
        choices = mix(choices);
        choices as usize % options
    };
    line.extend(b"https://");
    line.extend(HOSTS[choose(HOSTS.len())].bytes());
    for _ in 0..=choose(5) {
        line.push(b'/');
        line.extend(FOLDERS[choose(FOLDERS.len())].bytes());
    }
    line.push(b'/');
    line.extend(itoa::Buffer::new().format(rank).bytes());
    if choose(3) == 0 {
        line.extend(b"?token=");
        line.extend(&hex_key(rank)[choose(16)..]);
    }
}
