//! Seeded runs against the models, at every budget, on every store and under every codec.

use std::ops::Range;

use crate::subject::{Maker, Subject, minimum, random_rig};

/// Runs each seed with `extra` bytes over the named minimum. Most runs must spill.
fn agrees(make: Maker, seeds: Range<u64>, rows: usize, extra: usize) {
    let (runs, mut spilled) = (seeds.end - seeds.start, 0);
    for seed in seeds {
        let max_record_bytes = [0, 9, 40, 300, 300, 2000, 20_000][seed as usize % 7];
        let subject = make(seed, rows, max_record_bytes);
        let limit = minimum(&subject, seed) + extra;
        println!("seed {seed}, limit {limit}");
        let rig = random_rig(seed, limit);
        match subject.check(&rig) {
            // Blocks double with the limit, so a limit just past a doubling names a higher minimum.
            Err(spillmap::Error::PoolTooSmall { .. }) if extra > 0 => continue,
            result => assert_eq!(result, Ok(())),
        }
        assert!(rig.pool.peak() <= limit);
        spilled += u64::from(rig.spill.bytes_written() > 0);
    }
    assert!(spilled > runs / 2, "only {spilled} of {runs} runs spilled");
}

#[test]
fn an_aggregator_finishes_at_the_named_minimum() {
    agrees(Subject::aggregator, 0..130, 2000, 0);
}

#[test]
fn an_aggregator_agrees_with_the_model_in_a_small_pool() {
    agrees(Subject::aggregator, 1000..1130, 4000, 40 << 10);
}

#[test]
fn siblings_agree_with_the_model_where_several_fit() {
    agrees(Subject::aggregator, 2000..2050, 12_000, 250 << 10);
}

#[test]
fn an_aggregator_agrees_with_the_model_with_a_table_beyond_the_cache() {
    agrees(Subject::aggregator, 3000..3008, 100_000, 2 << 20);
}

#[test]
fn a_fixed_width_aggregator_agrees_with_the_model_at_every_budget() {
    agrees(Subject::fixed_aggregator, 0..54, 2000, 0);
    agrees(Subject::fixed_aggregator, 1000..1036, 12_000, 100 << 10);
    agrees(Subject::fixed_aggregator, 3000..3004, 200_000, 1 << 20);
}

#[test]
fn a_sorter_finishes_at_the_named_minimum() {
    agrees(Subject::sorter, 0..100, 2000, 0);
}

#[test]
fn a_sorter_agrees_with_a_stable_sort_in_a_small_pool() {
    agrees(Subject::sorter, 1000..1100, 4000, 40 << 10);
}

#[test]
fn sorters_agree_with_a_stable_sort_where_several_siblings_fit() {
    agrees(Subject::sorter, 3000..3048, 12_000, 200 << 10);
}

#[test]
fn a_sorter_agrees_with_a_stable_sort_in_a_large_pool() {
    agrees(Subject::sorter, 2000..2014, 40_000, 1 << 20);
}

#[test]
#[ignore = "takes minutes"]
fn both_agree_with_their_models_over_many_seeds() {
    for make in [Subject::aggregator, Subject::fixed_aggregator, Subject::sorter] {
        agrees(make, 10_000..13_000, 2000, 0);
        agrees(make, 20_000..23_000, 4000, 40 << 10);
        agrees(make, 30_000..31_000, 12_000, 250 << 10);
        agrees(make, 40_000..40_028, 600_000, 12 << 20);
    }
}
