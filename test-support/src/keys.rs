//! Keys, values and hashes that are awkward for a table or a sort.

use fastrand::Rng;

/// A key and its value.
pub type Pair = (Vec<u8>, Vec<u8>);

/// The key of a number. Key 0 is empty. Neighbours are prefixes of each other or differ only in
/// trailing zeros, some start with the highest bytes, and some share a long prefix.
pub fn awkward_key(number: usize, max_bytes: usize) -> Vec<u8> {
    let stem = number / 4;
    let mut key = match stem % 32 {
        1 => vec![0xff; stem / 32 % 12],
        2 => b"a shared prefix ".repeat(max_bytes / 32),
        // Each length sets only a few keys apart, so a radix sort meets ties at many levels.
        3 => b"level".repeat(stem / 32 % 24),
        _ => Vec::new(),
    };
    key.extend(stem.to_string().trim_start_matches('0').bytes());
    key.resize((key.len() + number % 4).min(max_bytes), 0);
    key
}

/// `count` rows in phases of fresh, repeated and heavy keys. Each value starts with its row's
/// number. A few rows have exactly `max_record_bytes`, and a few have one byte more.
pub fn awkward_rows(random: &mut Rng, count: usize, max_record_bytes: usize) -> Vec<Pair> {
    let mut keys = 0..1;
    let row = |number: usize| {
        if number.is_multiple_of(count / 4 + 1) {
            let start = random.usize(..=count) * random.usize(..2);
            keys =
                start..start + [count / 50, count / 3, count * 2, count * 2][random.usize(..4)] + 1;
        }
        let key = if random.u8(..30) == 0 { 0 } else { random.usize(keys.clone()) };
        let key = awkward_key(key, max_record_bytes);
        let longest = max_record_bytes - key.len();
        let len = match random.usize(..300) {
            0 => longest + 1,
            1 => longest,
            2 => random.usize(..=longest),
            _ => random.usize(..24),
        };
        (key, number.to_le_bytes().into_iter().cycle().take(len).collect())
    };
    (0..count).map(row).collect()
}

/// A hasher that gives at most `hashes` different hashes, and at least one.
pub fn colliding_hasher(hashes: u8) -> impl Fn(&[u8]) -> u64 + Copy + Send + Sync + 'static {
    move |key| key.iter().map(|&byte| u64::from(byte)).sum::<u64>() % u64::from(hashes.max(1))
}
