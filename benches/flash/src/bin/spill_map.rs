//! Fills a map that spills, and looks its keys up.

#![no_std]
#![no_main]

use core::hint::black_box;

use spillmap::SpillMap;
use spillmap_flash::{keys, run, spill};

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    run(|pool| {
        let mut map = SpillMap::new(pool, &spill(pool)?)?;
        for key in keys() {
            map.insert(key, black_box(b""))?;
        }
        for key in keys() {
            black_box(map.get(key)?);
        }
        Ok(())
    })
}
