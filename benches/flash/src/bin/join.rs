//! Joins two inputs with a join that spills, and reads the results.

#![no_std]
#![no_main]

use core::hint::black_box;

use spillmap::{Join, JoinKind};
use spillmap_flash::{keys, run, spill};

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    run(|pool| {
        let mut join = Join::new(pool, &spill(pool)?, black_box(JoinKind::Inner))?;
        for key in keys() {
            join.push(key, black_box(b""))?;
        }
        let mut joined = join.probe(keys().zip(keys()))?;
        while let Some(row) = joined.next_row()? {
            black_box(row);
        }
        Ok(())
    })
}
