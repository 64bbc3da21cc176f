//! Grouping: in one table while that fits, then by partitions, and by sorting as a last resort.

mod aggregator;
pub mod combine;
mod family;
mod grouping;
mod intake;
mod mode;
mod output;
mod state;

pub use aggregator::{Aggregator, AggregatorBuilder, Groups};
