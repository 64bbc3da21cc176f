//! Holds the operators to the smallest regions that `docs/embedding.md` states. With `--nocapture`
//! it prints the next size down at which each fails.

use std::mem::MaybeUninit;

use spillmap::{
    Compression, Error, Exclusive, ExclusiveStore, Pool, Region, Spill, SpillMap, StoreError,
    StoreLayout,
};
use spillmap_example_jobs::{Job, block_on, key};

/// The store's sectors, the compression, and the KiB for each of [`JOBS`].
const STATED: [(usize, Compression, [usize; 4]); 3] = [
    (512, Compression::None, [30, 19, 35, 98]),
    (512, Compression::Lz4, [49, 38, 73, 98]),
    (4096, Compression::None, [94, 56, 99, 117]),
];

type Run = fn(&Pool, &Spill) -> Result<(), Error>;

const KEYS: u64 = 8192;
const JOBS: [(&str, Run); 4] = [
    ("Aggregator", |pool, spill| block_on(Job::Count.run::<16>(pool, spill, KEYS), || {})),
    ("Sorter", |pool, spill| block_on(Job::Sort.run::<16>(pool, spill, KEYS), || {})),
    ("Join", |pool, spill| block_on(Job::Join.run::<16>(pool, spill, KEYS), || {})),
    ("SpillMap", look_up),
];

fn look_up(pool: &Pool, spill: &Spill) -> Result<(), Error> {
    let mut map = SpillMap::new(pool, spill)?;
    (0..KEYS).try_for_each(|number| map.insert(&key::<16>(number), &number.to_le_bytes()))?;
    for number in 0..KEYS {
        assert_eq!(map.get(&key::<16>(number))?, Some(&number.to_le_bytes()[..]));
    }
    Ok(())
}

struct Disk {
    bytes: Vec<u8>,
    sector_bytes: usize,
}

impl ExclusiveStore for Disk {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn layout(&self) -> StoreLayout {
        StoreLayout::new().sector_size(self.sector_bytes).capacity(self.bytes.len() as u64)
    }
}

fn run(job: Run, kib: usize, sector_bytes: usize, compression: Compression) -> Result<(), Error> {
    let region = Region::new(vec![MaybeUninit::uninit(); kib << 10].leak());
    let pool = Pool::builder(region.pool_limit(), 1).build(region)?;
    let disk = Exclusive::new(&pool, Disk { bytes: vec![0; 16 << 20], sector_bytes });
    let spill = Spill::builder().compression(compression).build(&pool, disk)?;
    job(&pool, &spill)?;
    assert!(spill.bytes_written() > 0);
    Ok(())
}

#[test]
fn each_operator_spills_and_finishes_in_its_stated_region() {
    for (sector_bytes, compression, stated) in STATED {
        for ((name, job), stated_kib) in JOBS.into_iter().zip(stated) {
            let run = |kib| run(job, kib, sector_bytes, compression);
            assert_eq!(run(stated_kib), Ok(()), "{name} in {stated_kib} KiB");
            let too_small = (1..stated_kib).rfind(|&kib| run(kib).is_err());
            println!(
                "{name}, sectors of {sector_bytes}, {compression:?}: fails at {too_small:?} KiB"
            );
        }
    }
}
