//! Sorts rows with a sorter that spills, and reads them.

#![no_std]
#![no_main]

use core::hint::black_box;

use spillmap::Sorter;
use spillmap_flash::{keys, run, spill};

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    run(|pool| {
        let mut sorter = Sorter::new(pool, &spill(pool)?)?;
        for key in keys() {
            sorter.push(key, black_box(b""))?;
        }
        let mut sorted = sorter.finish()?;
        while let Some(row) = sorted.next_record()? {
            black_box(row);
        }
        Ok(())
    })
}
