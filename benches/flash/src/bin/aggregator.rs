//! Counts keys with an aggregator that spills, and reads the groups.

#![no_std]
#![no_main]

use core::hint::black_box;

use spillmap::{Aggregator, combine::Count};
use spillmap_flash::{keys, run, spill};

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    run(|pool| {
        let mut counts = Aggregator::new(pool, &spill(pool)?, Count)?;
        for key in keys() {
            counts.push(key, b"")?;
        }
        let mut groups = counts.finish()?;
        while let Some(group) = groups.next_record()? {
            black_box(group);
        }
        Ok(())
    })
}
