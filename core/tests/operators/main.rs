//! The aggregator and the sorter, through the public API.

mod aggregator;
mod batches;
mod callbacks;
mod common;
mod failures;
mod merges;
mod models;
mod sharing;
mod sorter;
mod subject;
mod writes;
