//! Columns of `u64` keys in several shapes, the same on every machine.

use crate::mix;

/// The names of the shapes.
pub const SHAPES: [&str; 8] = [
    "even-1k",
    "even-1m",
    "even-10m",
    "skewed",
    "sequential",
    "clustered",
    "nearly-sorted",
    "low-bits",
];

/// `rows` keys of a shape. The number of possible keys follows `rows`, and the shapes are named for
/// what it is at 20M rows.
pub fn key_column(name: &str, rows: u64) -> Option<impl Iterator<Item = u64>> {
    let Shape { ids, id_of, key_of } = shape(name, rows)?;
    Some((0..rows).map(move |row| key_of(id_of(row, ids))))
}

/// A join's build side for those keys: each at most once, for half of the possible keys, but no more
/// than a quarter of `rows`.
pub fn build_column(name: &str, rows: u64) -> Option<impl Iterator<Item = u64>> {
    let Shape { ids, key_of, .. } = shape(name, rows)?;
    let step = (4 * ids / rows.max(1)).max(2);
    Some((0..ids / step).map(move |row| key_of(row * step)))
}

/// Each row draws an id, and each id stands for one key.
struct Shape {
    ids: u64,
    /// Takes the row's number and the number of ids.
    id_of: fn(u64, u64) -> u64,
    key_of: fn(u64) -> u64,
}

/// How far a nearly sorted key may be from its place.
const JITTER: u64 = 1000;

fn shape(name: &str, rows: u64) -> Option<Shape> {
    let evenly = |row, ids| mix(row) % ids;
    // Below 2^62, so that signed and unsigned columns agree.
    let random = |id| mix(id + (1 << 40)) >> 2;
    let shape = |ids: u64, id_of, key_of| Some(Shape { ids: ids.max(2), id_of, key_of });
    match name {
        "even-1k" => shape(1000, evenly, random),
        "even-1m" => shape(rows / 20, evenly, random),
        "even-10m" => shape(rows / 2, evenly, random),
        // Each power of two of ids is drawn equally often, which is Zipf's law in steps.
        "skewed" => shape(rows / 2, |row, ids| (mix(row) % ids) >> (mix(!row) % bits(ids)), random),
        "sequential" => shape(rows, |row, _| row, |id| id),
        // Equal keys lie together, as the items of an order do.
        "clustered" => shape(rows / 8, |row, _| row / 8, random),
        // Timestamps in microseconds that arrive a little out of order.
        "nearly-sorted" => shape(
            rows + JITTER,
            |row, _| row + mix(row) % JITTER,
            |id| 1_700_000_000_000_000 + id * 250,
        ),
        "low-bits" => shape(rows / 20, evenly, |id| id << 32),
        _ => None,
    }
}

fn bits(number: u64) -> u64 {
    u64::from(number.ilog2()) + 1
}
