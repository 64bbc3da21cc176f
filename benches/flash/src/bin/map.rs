//! Fills a map, and looks its keys up.

#![no_std]
#![no_main]

use core::hint::black_box;

use spillmap::Map;
use spillmap_flash::{keys, run};

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    run(|pool| {
        let mut map = Map::new(pool)?;
        for key in keys() {
            map.append(key, black_box(b""))?;
        }
        for key in keys() {
            black_box(map.get(key));
        }
        Ok(())
    })
}
