//! The checked jobs that every example host runs. Nothing here depends on the host, so each
//! example holds only its embedding. A wrong answer panics.

#![no_std]

mod boots;
mod jobs;
mod rows;
mod turns;

pub use boots::{Boot, check_boot};
pub use jobs::Job;
pub use rows::key;
pub use turns::{block_on, yield_now};

/// Runs the manual's examples as tests. They are here because a published crate has no `docs`.
#[cfg(all(doctest, target_os = "linux"))]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/backends.md")]
#[doc = include_str!("../../../docs/embedding.md")]
#[doc = include_str!("../../../docs/exchange.md")]
#[doc = include_str!("../../../docs/fuzzing.md")]
struct Manual;
