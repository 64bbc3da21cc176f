//! Operators of mixed kinds on one pool.

use fastrand::Rng;
use spillmap_test_support::mix_model::{Job, Kind, Mix};

#[test]
fn random_mixes_give_their_answers_keep_their_shares_and_write_a_bounded_amount() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        Mix::random(|bound| random.u32(..bound), 20_000).run();
    }
}

/// Eight operators, whose inputs are a few times `limit`, run alone in it and together in eight
/// times as much.
fn assert_sharing_writes_little_more(limit: usize) {
    let kinds = [Kind::Group, Kind::Sort, Kind::Join, Kind::SortedGroup];
    let job = |kind, bytes_per_key| Job { kind, keys: (limit / bytes_per_key) as u32, repeats: 3 };
    let jobs = [kinds.map(|kind| job(kind, 16)), kinds.map(|kind| job(kind, 40))].concat();
    let run = |jobs: &[Job]| {
        let (limit, jobs) = (limit * jobs.len(), jobs.to_vec());
        Mix { limit, jobs, has_cache: false, turns_per_reclaim: 0, seed: 1 }.run()
    };
    let (alone, together) = (Vec::from_iter(jobs.chunks(1).flat_map(run)), run(&jobs));
    println!("bytes written alone: {alone:?}\nand together: {together:?}");
    assert!(together.iter().sum::<u64>() * 4 <= alone.iter().sum::<u64>() * 5);
}

#[test]
fn eight_operators_in_8_mib_write_little_more_than_alone_in_1_mib_each() {
    assert_sharing_writes_little_more(1 << 20);
}

#[test]
#[ignore = "full size"]
fn eight_operators_in_128_mib_write_little_more_than_alone_in_16_mib_each() {
    assert_sharing_writes_little_more(16 << 20);
}
