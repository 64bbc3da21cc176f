//! The work that every contender does. Each function times it, and panics at a wrong answer.

use std::{array, error::Error, mem, time::Instant};

use spillmap_benches::mix;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// spillmap's limit, and each database's cache.
pub const MEMORY_BYTES: usize = 16 << 20;
pub const VALUE_BYTES: usize = 100;

const CALLS: u64 = 8_000_000;
/// Drawing `CALLS` times from this many keys gives 3.5M different ones.
const POSSIBLE_KEYS: u64 = 4_070_000;
const BATCH_KEYS: usize = 1 << 16;
const ENTRIES: u64 = 10_000_000;
const LOOKUPS: u64 = 2_000_000;

/// A key and the empty value of a set.
pub type Member<const KEY: usize> = ([u8; KEY], [u8; 0]);

/// Bytes that look random. Different ids give different first words.
#[inline]
pub fn bytes_of<const N: usize>(id: u64) -> [u8; N] {
    let (mut bytes, word) = ([0; N], mix(id).to_be_bytes());
    bytes.chunks_mut(8).for_each(|chunk| chunk.copy_from_slice(&word[..chunk.len()]));
    bytes
}

/// Seconds for `insert_if_absent`, which returns whether its key is new. With `sorts_batches` it
/// gets each batch in the order of its keys, which is a database's best way to take one.
pub fn deduplicate<const KEY: usize>(
    sorts_batches: bool,
    mut insert_if_absent: impl FnMut(&[u8; KEY]) -> Result<bool>,
) -> Result<f64> {
    let mut order = Vec::new();
    deduplicate_batches(if sorts_batches { BATCH_KEYS } else { 1 }, |batch, are_new| {
        order.clear();
        order.extend(0..batch.len());
        order.sort_by_key(|&position| u64::from_be_bytes(array::from_fn(|i| batch[position].0[i])));
        for &position in &order {
            are_new[position] = insert_if_absent(&batch[position].0)?;
        }
        Ok(())
    })
}

/// As [`deduplicate`], for a contender that takes a whole batch and fills in which keys are new.
pub fn deduplicate_whole_batches<const KEY: usize>(
    insert_if_absent: impl FnMut(&[Member<KEY>], &mut [bool]) -> Result<()>,
) -> Result<f64> {
    deduplicate_batches(BATCH_KEYS, insert_if_absent)
}

fn deduplicate_batches<const KEY: usize>(
    batch_keys: usize,
    mut insert_if_absent: impl FnMut(&[Member<KEY>], &mut [bool]) -> Result<()>,
) -> Result<f64> {
    let id = |call: u64| mix(!call) % POSSIBLE_KEYS;
    let (mut batch, mut are_new) = (Vec::with_capacity(batch_keys), vec![false; batch_keys]);
    let add = |digest: u64, is_new: bool| digest.wrapping_mul(3).wrapping_add(is_new.into());
    let (start, mut digest) = (Instant::now(), 0);
    for first in (0..CALLS).step_by(batch_keys) {
        batch.clear();
        let calls = first..CALLS.min(first + batch_keys as u64);
        batch.extend(calls.map(|call| (bytes_of(id(call)), [])));
        insert_if_absent(&batch, &mut are_new)?;
        digest = are_new[..batch.len()].iter().copied().fold(digest, add);
    }
    let seconds = start.elapsed().as_secs_f64();

    let mut seen = vec![0u8; POSSIBLE_KEYS.div_ceil(8) as usize];
    let right_answers = (0..CALLS).map(id).map(|id| {
        let (byte, bit) = (&mut seen[id as usize / 8], 1 << (id % 8));
        mem::replace(byte, *byte | bit) & bit == 0
    });
    assert_eq!(digest, right_answers.fold(0, add), "an answer is wrong");
    Ok(seconds)
}

/// Even keys that rise with `id`, spread over the positive values of an `i64`.
fn entry_key(id: u64) -> u64 {
    let stride = (1 << 62) / ENTRIES;
    2 * (id * stride + mix(id) % stride)
}

/// Inserts the entries for [`look_up`] in the order of their keys, which packs a database best.
pub fn load(mut insert: impl FnMut(u64, &[u8; VALUE_BYTES]) -> Result<()>) -> Result<()> {
    (0..ENTRIES).try_for_each(|id| insert(entry_key(id), &bytes_of(id)))
}

/// Seconds for hits, and for misses. `get` gives its second argument the value, if there is one.
pub fn look_up(mut get: impl FnMut(u64, &mut dyn FnMut(&[u8])) -> Result<()>) -> Result<Vec<f64>> {
    let mut pass = |is_hit: bool| {
        let start = Instant::now();
        for call in 0..LOOKUPS {
            let (id, mut is_right) = (mix(!call) % ENTRIES, None);
            let check = &mut |value: &[u8]| is_right = Some(value == bytes_of::<VALUE_BYTES>(id));
            get(entry_key(id) + u64::from(!is_hit), check)?;
            assert_eq!(is_right, is_hit.then_some(true), "entry {id}");
        }
        Ok(start.elapsed().as_secs_f64())
    };
    [pass(true), pass(false)].into_iter().collect()
}
