//! Races `SpillMap` against `Map` on entries that fit in memory.

use std::{array, time::Instant};

use spillmap::{Map, SpillMap};
use spillmap_benches::{median, mix, verdict};

use crate::work::{MEMORY_BYTES, Result, bytes_of};

const TARGET: f64 = 0.8;
const ROUNDS: usize = 21;
const CALLS: u64 = 1_000_000;
const PASSES: [&str; 3] = ["`insert_if_absent`", "`get`", "`get_batch`"];

/// Seconds for each of the [`PASSES`].
type Times = [f64; 3];

/// Times the passes over `$keys`, of which `$distinct` differ. A macro, since the two maps share
/// the names of their lookups but no trait.
macro_rules! passes {
    ($keys:ident, $distinct:ident, $insert:expr, $get:expr, $get_batch:expr) => {{
        let count = |call: &mut dyn FnMut() -> usize, expected| {
            let start = Instant::now();
            assert_eq!(call(), expected);
            start.elapsed().as_secs_f64()
        };
        [
            count(&mut || $keys.iter().map(|key| &key[..]).filter($insert).count(), $distinct),
            count(&mut || $keys.iter().map(|key| &key[..]).filter($get).count(), $keys.len()),
            count(&mut $get_batch, $keys.len()),
        ]
    }};
}

/// Makes a closure that gives a new map's [`Times`].
macro_rules! spill_map {
    ($builder:expr, $keys:ident, $distinct:ident) => {
        || -> Result<Times> {
            let mut map = $builder.build()?;
            let times = passes!(
                $keys,
                $distinct,
                |key| map.insert_if_absent(key, b"").unwrap(),
                |key| map.get(key).unwrap().is_some(),
                || {
                    let mut hits = 0;
                    map.get_batch(&$keys, |_, value| hits += usize::from(value.is_some())).unwrap();
                    hits
                }
            );
            assert_eq!(map.usage().bytes_spilled, 0);
            Ok(times)
        }
    };
}

pub fn race() -> Result<()> {
    println!("| Keys | Call | `Map`, ns | `SpillMap`, ns | Times as fast |");
    println!("| --- | --- | --- | --- | --- |");
    let pool = spillmap_std::pool(MEMORY_BYTES)?;
    let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
    let builder = || SpillMap::builder(&pool, &spill);
    for ids in [10_000, 250_000] {
        let (keys, distinct) = draw::<8>(ids);
        let ours = spill_map!(builder().fixed_width::<8, 0>(), keys, distinct);
        rows(&format!("{ids} `u64`, fixed width"), &keys, distinct, ours)?;
    }
    for ids in [10_000, 120_000] {
        let (keys, distinct) = draw::<60>(ids);
        let ours = spill_map!(builder(), keys, distinct);
        rows(&format!("{ids} of 60 bytes"), &keys, distinct, ours)?;
    }
    Ok(())
}

/// Keys that are drawn evenly from `ids` different ones, and how many of them differ.
fn draw<const KEY: usize>(ids: u64) -> (Vec<[u8; KEY]>, usize) {
    let keys = Vec::from_iter((0..CALLS).map(|call| bytes_of(mix(!call) % ids)));
    let distinct = std::collections::HashSet::<_>::from_iter(&keys).len();
    (keys, distinct)
}

fn rows<const KEY: usize>(
    name: &str,
    keys: &[[u8; KEY]],
    distinct: usize,
    ours: impl Fn() -> Result<Times>,
) -> Result<()> {
    let pool = spillmap_std::pool(MEMORY_BYTES)?;
    let plain = || -> Result<Times> {
        let mut map = Map::new(&pool)?;
        Ok(passes!(
            keys,
            distinct,
            |key| {
                let before = map.key_count();
                map.get_or_insert(key, b"").unwrap();
                map.key_count() > before
            },
            |key| map.get(key).is_some(),
            || {
                let mut hits = 0;
                map.get_batch(keys, |_, value| hits += usize::from(value.is_some()));
                hits
            }
        ))
    };
    let rounds = (0..ROUNDS).map(|_| Ok([plain()?, ours()?])).collect::<Result<Vec<_>>>()?;
    for (pass, call) in PASSES.into_iter().enumerate() {
        let [plain, ours] = array::from_fn(|who| {
            median(rounds.iter().map(|round| round[who][pass])) * 1e9 / CALLS as f64
        });
        let ratio = median(rounds.iter().map(|[plain, ours]| plain[pass] / ours[pass]));
        println!("| {name} | {call} | {plain:.1} | {ours:.1} | {} |", verdict(ratio, Some(TARGET)));
    }
    Ok(())
}
