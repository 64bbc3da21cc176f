//! The typed operators and the typed shuffle, against plain models.

mod combiners;
mod operators;
mod order;
mod shuffle;
mod spill_map;

const KIB: usize = 1 << 10;

/// A short string of few letters, among them those that a key escapes.
fn awkward_text(random: &mut fastrand::Rng) -> String {
    let letters = ['\0', '\u{1}', '\u{2}', 'a', 'ÿ', char::MAX];
    (0..random.usize(..5)).map(|_| letters[random.usize(..letters.len())]).collect()
}
