//! Operators of every kind and a greedy cache take turns on one pool, and the host reclaims at
//! random moments.
//!
//! Each job checks its own answer, each turn of the cache checks the shares, and the end checks what
//! each job has written.

mod job;

use std::task::{Context, Poll, Waker};

use fastrand::Rng;
pub use job::{Job, Kind};
use spillmap::{Consumer, MemoryConsumer, Page, Pool, Spill, Trigger};

use crate::{FailingStore, Rig};

/// How often a job may write its input, if the host leaves it alone.
const MOST_PASSES: u64 = 3;
const CACHE_PAGE_BYTES: usize = 4 << 10;

/// One run.
#[derive(Clone, Debug)]
pub struct Mix {
    /// The pool's limit.
    pub limit: usize,
    /// The operators.
    pub jobs: Vec<Job>,
    /// Whether a cache takes all that it can after each turn.
    pub has_cache: bool,
    /// The host reclaims after one turn in this many, or never for 0.
    pub turns_per_reclaim: u32,
    /// Chooses the order of the turns, and the reclaims.
    pub seed: u64,
}

impl Mix {
    /// Up to six jobs of up to `most_keys`, with 192 to 512 KiB of the limit for each.
    pub fn random(mut choose: impl FnMut(u32) -> u32, most_keys: u32) -> Self {
        use Kind::*;
        let (count, limit_per_job) = (1 + choose(6), (192 + 64 * choose(6) as usize) << 10);
        let (has_cache, turns_per_reclaim) = (choose(4) > 0, [0, 3, 20, 100][choose(4) as usize]);
        let seed = choose(256).into();
        let job = |_| Job {
            kind: [Group, SortedGroup, Sort, Join, Drain, Exchange][choose(6) as usize],
            keys: 1 + (choose(most_keys) >> choose(4)),
            repeats: 1 + choose(4),
        };
        let jobs = (0..count).map(job).collect();
        Self { limit: count as usize * limit_per_job, jobs, has_cache, turns_per_reclaim, seed }
    }

    /// Runs the jobs to their ends, and returns the bytes that each has written.
    pub fn run(&self) -> Vec<u64> {
        let (pool, spill) = (Pool::builder(self.limit, 1), Spill::builder());
        let rig = Rig::without_waits(pool, spill, FailingStore::default());
        let pool = &rig.pool;
        let cache = pool.register("cache", |_| Ok(Cache(Vec::new()))).unwrap();
        // Each job has a store of its own, which counts what it writes.
        let spill = |_| Spill::builder().plain().build(pool, FailingStore::default()).unwrap();
        let spills = Vec::from_iter(self.jobs.iter().map(spill));
        let most_map_rows = (self.limit / self.jobs.len() / 256) as u32;
        let start = |(job, spill): (&Job, _)| Box::pin(job.run(pool, spill, most_map_rows));
        let mut running = Vec::from_iter(self.jobs.iter().zip(&spills).map(start).enumerate());
        let mut random = Rng::with_seed(self.seed);
        while !running.is_empty() {
            let turn = random.usize(..running.len());
            let (number, job) = &mut running[turn];
            if let Poll::Ready(end) = job.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                end.unwrap_or_else(|error| panic!("job {number}: {error}, in {self:?}"));
                drop(running.swap_remove(turn));
            }
            if self.turns_per_reclaim > 0 && random.u32(..self.turns_per_reclaim) == 0 {
                self.reclaim(pool, 1 << random.u32(..22));
            }
            if self.has_cache {
                self.fill(&cache);
            }
        }
        let written = Vec::from_iter(spills.iter().map(Spill::bytes_written));
        self.jobs.iter().zip(&written).for_each(|(job, &bytes)| self.check_written(job, bytes));
        written
    }

    fn check_written(&self, job: &Job, bytes: u64) {
        // A key takes at most 160 bytes in memory, with its part of an index that is growing. A join
        // has 16 tables, whose newest pages may all be nearly empty.
        let key_bytes = if job.kind == Kind::Join { 512 } else { 160 };
        let least_share = (self.limit - self.jobs.len() * (128 << 10)) / (self.jobs.len() + 1);
        let fits = job.keys as usize * key_bytes <= least_share && job.kind != Kind::Exchange;
        let passes = match (self.turns_per_reclaim, job.kind) {
            (0, _) if fits => 0,
            (_, Kind::Drain | Kind::Exchange) => 1,
            // Each reclaim can cut a run short, and narrow the merge to two runs.
            (1.., Kind::Sort | Kind::SortedGroup) => {
                let reclaims = job.turns() * self.jobs.len() as u32 / self.turns_per_reclaim;
                MOST_PASSES + u64::from((1 + reclaims).ilog2())
            }
            _ => MOST_PASSES,
        };
        let most = passes * (job.input_bytes() + (8 << 10));
        assert!(bytes <= most, "{job:?} wrote {bytes} bytes, not {most}, in {self:?}");
    }

    fn reclaim(&self, pool: &Pool, bytes: usize) {
        let used = pool.used();
        let reclaimed = pool.try_reclaim(bytes);
        assert!(!reclaimed.is_busy, "{reclaimed:?} in {self:?}");
        assert!(pool.used() <= used - reclaimed.freed, "a reclaim took memory, in {self:?}");
    }

    /// Lets the cache grow until it is refused, and checks that it then has its share and no more.
    fn fill(&self, cache: &Consumer<Cache>) {
        let pool = cache.pool();
        let (before, own_before) = (Vec::from_iter(pool.usage()), cache.usage());
        while let Ok(page) = pool.optional_page(CACHE_PAGE_BYTES) {
            cache.lock().0.push(page);
        }
        let own = cache.usage();
        let others = before.iter().zip(pool.usage()).filter(|(_, now)| now.id != own.id);
        for (before, now) in others {
            let was_evicted = now.id != 0 && now.used < before.used;
            assert!(
                !was_evicted || before.spillable >= own_before.used + CACHE_PAGE_BYTES,
                "{before:?} gave way to {own_before:?}, in {self:?}"
            );
            // An operator keeps what its cursor has lent, and the least that it can work with.
            assert!(
                now.spillable <= own.used + 2 * pool.page_size() + (16 << 10),
                "{now:?} did not give way to {own:?}, in {self:?}"
            );
        }
        assert_eq!(pool.usage().map(|usage| usage.used).sum::<usize>(), pool.used());
    }
}

struct Cache(Vec<Page>);

impl MemoryConsumer for Cache {
    fn spill(&mut self, _bytes: usize, _trigger: Trigger) -> usize {
        self.0.pop().map_or(0, |page| page.len())
    }
}
