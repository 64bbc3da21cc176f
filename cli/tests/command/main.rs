//! Runs the `spillmap` command as a user would, and compares what it prints with a plain model.

mod archives;
mod csv;
mod exports;
mod failures;
mod fields;
mod groups;
mod harness;
mod inputs;
mod joins;
mod limits;
mod model;
mod numbers;
mod sorts;
mod streams;
#[cfg(target_os = "linux")]
mod terminal;
