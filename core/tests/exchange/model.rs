//! Random calls against plain queues.

use spillmap::{Spill, SpillBuilder};
use spillmap_test_support::exchange_model::{Setup, Step, check_with};

fn check_seeds(seeds: u64, spill: fn() -> SpillBuilder) {
    let runs: Vec<_> = (0..seeds)
        .map(|seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let setup = Setup::random(&mut random);
            let mut steps = Vec::new();
            // Readers fall behind and catch up by turns.
            for _ in 0..8 {
                let read_percent = random.u8(..100);
                steps.extend((0..200).map(|_| Step::random(&mut random, read_percent)));
            }
            println!("seed {seed}: {setup:?}");
            check_with(spill(), setup, &steps)
        })
        .collect();
    let mixed = runs.iter().filter(|run| !run.failed && run.from_memory.min(run.from_store) > 0);
    assert!(mixed.count() > runs.len() / 4);
    assert!(runs.iter().any(|run| run.failed) && runs.iter().any(|run| run.blocked));
}

#[test]
fn each_reader_gets_every_byte_once_and_in_order_or_an_error() {
    check_seeds(600, Spill::builder);
}

#[test]
#[cfg(all(feature = "lz4", feature = "encrypt"))]
fn so_it_does_when_blocks_are_compressed_and_encrypted() {
    use spillmap::{Compression, EncryptionKey};
    check_seeds(150, || {
        Spill::builder()
            .compression(Compression::Lz4)
            .key(EncryptionKey::new([1; 32], spillmap_std::entropy))
    });
}
