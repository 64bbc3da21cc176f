//! The pool and its consumers, through their public calls.

mod accounts;
mod figures;
mod misbehaviour;
mod mixes;
mod overlap;
mod shares;
mod victims;

use std::sync::{Arc, Mutex};

use spillmap::{Consumer, MemoryConsumer, Page, Pool, PoolBuilder, Reservation, Spill, Trigger};
use spillmap_test_support::{FailingStore, Rig};

const KIB: usize = 1 << 10;

fn rig(pool: PoolBuilder) -> Rig {
    Rig::with(pool, Spill::builder(), FailingStore::default())
}

/// A consumer whose `spill` is a closure over its pages.
struct Holder {
    pages: Vec<Page>,
    spill: Box<Spiller>,
}

type Spiller = dyn FnMut(&mut Vec<Page>, Trigger) -> usize + Send;

impl MemoryConsumer for Holder {
    fn spill(&mut self, _bytes: usize, trigger: Trigger) -> usize {
        (self.spill)(&mut self.pages, trigger)
    }
}

/// Registers a consumer that holds pages of the given KiB.
fn holder(
    pool: &Pool,
    name: &'static str,
    kib: &[usize],
    spill: impl FnMut(&mut Vec<Page>, Trigger) -> usize + Send + 'static,
) -> Consumer<Holder> {
    let make = |pool: &Pool| {
        let pages = kib.iter().map(|kib| pool.page(kib * KIB)).collect::<Result<_, _>>()?;
        Ok(Holder { pages, spill: Box::new(spill) })
    };
    pool.register(name, make).unwrap()
}

fn free_one(pages: &mut Vec<Page>, _: Trigger) -> usize {
    pages.pop().map_or(0, |page| page.len())
}

/// Leaves exactly `kib` free under the limit.
fn leave_free(pool: &Pool, kib: usize) {
    pool.set_limit(pool.used() + kib * KIB);
}

/// Who was asked to spill, and by whom.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<(&'static str, Trigger)>>>);

impl Log {
    /// A consumer that frees a page at each call, which is logged.
    fn holder(&self, pool: &Pool, name: &'static str, kib: &[usize]) -> Consumer<Holder> {
        let log = self.clone();
        holder(pool, name, kib, move |pages, trigger| {
            log.0.lock().unwrap().push((name, trigger));
            free_one(pages, trigger)
        })
    }

    fn names(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().iter().map(|(name, _)| *name).collect()
    }
}

const _: () = {
    const fn shared<T: Send + Sync + 'static>() {}
    shared::<Pool>();
    shared::<Spill>();
    shared::<Page>();
    shared::<Reservation>();
    // Its value is only `Send`.
    shared::<Consumer<Holder>>();
};
