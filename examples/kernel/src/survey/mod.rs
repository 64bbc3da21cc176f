//! Holds spillmap to the bound on its stack that `docs/embedding.md` states.
//!
//! Each kind of call is measured by painting, with LZ4 and over a store that only copies. The
//! deepest case is a request for memory that makes another operator spill, and any call can meet
//! any victim. So a rival notes how deep each call is when it asks, and the deepest spill of any
//! operator is added to that.

mod calls;
mod ram_disk;
mod rival;

use core::sync::atomic::{AtomicU8, Ordering};
use heapless::LinearMap;
use spillmap::serializer::Postcard;
use spillmap::{Compression, EncryptionKey, Error, Pool, Region, SerializerManager, Spill};

use crate::machine::interrupts::MaskInterrupts;
use crate::machine::{print_line, stack};
use ram_disk::RamDisk;
use rival::Rival;

const PROMISED_BYTES: usize = 4 << 10;
/// The calls whose names start with one of these have a wider bound.
const DEEPER_CALLS: [&str; 3] = ["merged", "typed", "SpillMap"];
const DEEPER_BYTES: usize = 5 << 10;
/// Small, so that little data takes an operator through all of its stages.
const LIMIT: usize = 256 << 10;
/// Painting is slow, so this many steps of a loop are measured together.
const STEPS: usize = 64;

fn count_calls(bytes: &mut [u8]) -> Result<(), i32> {
    static CALLS: AtomicU8 = AtomicU8::new(0);
    bytes.fill(CALLS.fetch_add(1, Ordering::Relaxed));
    Ok(())
}

/// Prints the depth of each call. Returns the greatest without encryption.
pub fn run(region: &'static Region<MaskInterrupts>) -> Result<usize, Error> {
    let plain = Depths::of_all_calls(region, None)?;
    // Nothing secret is written, so a fixed key will do, and a count in place of entropy.
    let encrypted = Depths::of_all_calls(region, Some(EncryptionKey::new([1; 32], count_calls)))?;

    print_line(format_args!("{:32} alone  evicting  encrypted", "stack bytes"));
    for (name, call) in &plain.calls {
        let (evicting, encrypted) = (plain.worst(name), encrypted.worst(name));
        print_line(format_args!("{name:32}{:6}{evicting:10}{encrypted:11}", call.alone));
    }
    let [deepest, encrypted] = [&plain, &encrypted].map(Depths::deepest);
    print_line(format_args!("{:38}{deepest:10}{encrypted:11}", "any call"));
    for name in plain.calls.keys() {
        let is_deeper = DEEPER_CALLS.iter().any(|start| name.starts_with(start));
        let promised = if is_deeper { DEEPER_BYTES } else { PROMISED_BYTES };
        assert!(plain.worst(name) <= promised, "{name} is too deep");
    }
    Ok(deepest)
}

#[derive(Clone, Copy, Default)]
struct Depth {
    /// The most stack that the call was seen to use.
    alone: usize,
    /// How deep it was when it asked a consumer to spill, if it ever did.
    asking: Option<usize>,
}

#[derive(Default)]
struct Depths {
    calls: LinearMap<&'static str, Depth, 128>,
    /// The most that an operator used below the point at which it was asked to spill.
    victim: usize,
}

impl Depths {
    fn of_all_calls(
        region: &'static Region<MaskInterrupts>,
        key: Option<EncryptionKey>,
    ) -> Result<Self, Error> {
        let mut depths = Self::default();
        let pool = Pool::builder(LIMIT, 1).lock(MaskInterrupts);
        let pool = depths.measure("PoolBuilder::build", || pool.build(region))?;
        let manager = SerializerManager::builder(Postcard).compression(Compression::Lz4);
        let manager = key.into_iter().fold(manager, |manager, key| manager.key(key));
        let manager = manager.block_bytes(2 << 10).build(&pool)?;
        let spill = manager.spill(&pool, RamDisk)?;

        let mut meter = Meter { depths, rival: None };
        for rival in [None, Some(Rival::new(&pool)?)] {
            meter.rival = rival;
            calls::all(&mut meter, &Host { pool: &pool, spill: &spill, manager: &manager })?;
        }
        let mut depths = meter.depths;
        drop(meter.rival);
        depths.measure("drop of the handles", || drop((manager, spill, pool)));

        let reclaim = depths.calls["Pool::reclaim"];
        depths.victim = reclaim.alone - reclaim.asking.expect("the rival was asked");
        Ok(depths)
    }

    fn measure<R>(&mut self, name: &'static str, call: impl FnOnce() -> R) -> R {
        Rival::take_lowest_stack();
        let (result, used) = stack::measure(call);
        let asking = Rival::take_lowest_stack().map(|lowest| used.top - lowest);
        let old = self.calls.get(name).copied().unwrap_or_default();
        let new = Depth { alone: old.alone.max(used.bytes), asking: old.asking.max(asking) };
        assert!(self.calls.insert(name, new).is_ok(), "too many kinds of call");
        result
    }

    fn worst(&self, name: &'static str) -> usize {
        let Depth { alone, asking, .. } = self.calls[name];
        alone.max(asking.map_or(0, |asking| asking + self.victim))
    }

    fn deepest(&self) -> usize {
        self.calls.keys().map(|name| self.worst(name)).max().unwrap_or(0)
    }
}

/// What the calls are made on.
struct Host<'a> {
    pool: &'a Pool,
    spill: &'a Spill,
    manager: &'a SerializerManager<Postcard>,
}

struct Meter {
    depths: Depths,
    rival: Option<Rival>,
}

impl Meter {
    /// Measures one call. A rival first takes all free memory, so that every request goes to it.
    fn call<R>(&mut self, name: &'static str, call: impl FnOnce() -> R) -> R {
        self.rival.iter().for_each(Rival::take_all);
        self.depths.measure(name, call)
    }

    /// Measures calls of `step` until it returns `false`.
    fn repeat(
        &mut self,
        name: &'static str,
        mut step: impl FnMut() -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let mut steps = || {
            for _ in 0..STEPS {
                if !step()? {
                    return Ok(false);
                }
            }
            Ok::<_, Error>(true)
        };
        while self.call(name, &mut steps)? {}
        Ok(())
    }

    /// Measures a call with each of `items`.
    fn each<T>(
        &mut self,
        name: &'static str,
        mut items: impl Iterator<Item = T>,
        mut call: impl FnMut(T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.repeat(name, || items.next().map_or(Ok(false), |item| call(item).map(|()| true)))
    }

    /// Makes every operator a victim.
    fn evict(&mut self, pool: &Pool) {
        self.call("Pool::reclaim", || pool.reclaim(usize::MAX));
    }
}
