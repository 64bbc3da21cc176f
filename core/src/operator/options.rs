//! The options that every operator's builder has.

use crate::{
    block::{Layout, Spill},
    memory::Pool,
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) spill: &'a Spill,
    pub(crate) name: &'static str,
    pub(crate) max_record_bytes: Option<usize>,
}

impl<'a> Options<'a> {
    pub(crate) fn new(pool: &'a Pool, spill: &'a Spill, name: &'static str) -> Self {
        Self { pool, spill, name, max_record_bytes: None }
    }

    /// The longest record, if it is known in advance. A fixed width overrides the caller's choice.
    pub(crate) fn max_record<L: Layout>(&self) -> Option<usize> {
        L::WIDTHS.map(|(key, value)| key + value).or(self.max_record_bytes)
    }
}
