//! The aggregator and the sorter, through the public API.

mod aggregator;
mod batches;
mod callbacks;
mod common;
mod eviction;
mod failures;
mod fixed_groups;
mod forgery;
mod group_steps;
mod merged_siblings;
mod merges;
mod models;
mod sharing;
mod small_start;
mod sorter;
mod spill_map;
mod subject;
mod writes;
