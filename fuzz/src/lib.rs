//! The fuzz targets, a module each. Each has a `Case`, which any bytes decode to, and whose `run`
//! panics at a finding.
//!
//! One step can stand for hundreds of rows, so that a short input fills a pool. The work of a run
//! is capped, so that a long input is not a slow one.

pub mod block;
pub mod buffer;
pub mod insert;
pub mod mix;
pub mod spill;
pub mod spill_map;

mod input;
mod machine;
mod task;
mod turns;
