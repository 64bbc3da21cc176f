//! Runs the `spillmap` command as a user would, and compares what it prints with a plain model.

mod archives;
mod csv;
mod failures;
mod groups;
mod harness;
mod inputs;
mod joins;
mod limits;
mod model;
#[cfg(target_os = "linux")]
mod terminal;
