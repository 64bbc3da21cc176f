//! The options of a map.

use super::{
    DefaultHasher, HANDOVER_BYTES, KeyHasher, Map, Table,
    geometry::{Growth, MAX_CAPACITY, MIN_CAPACITY, capacity_for},
};
use crate::{
    error::{Result, require},
    memory::{PageTable, Pool, Request, check_page_size},
};

const FIRST_PAGE_BYTES: usize = 512;

/// The options of a [`Map`].
#[derive(Debug)]
#[must_use]
pub struct MapBuilder<'a, H = DefaultHasher> {
    pool: &'a Pool,
    hasher: H,
    options: Options,
}

#[derive(Debug)]
struct Options {
    initial_capacity: usize,
    max_capacity: Option<usize>,
    load_factor: (u32, u32),
    page_size: usize,
    metrics: bool,
}

impl Map {
    /// An empty map with the default options.
    ///
    /// # Errors
    ///
    /// The pool's refusal of about 2 KiB.
    pub fn new(pool: &Pool) -> Result<Self> {
        Self::builder(pool).build()
    }

    /// Starts the options of a map in `pool`.
    pub fn builder(pool: &Pool) -> MapBuilder<'_> {
        let options = Options {
            initial_capacity: MIN_CAPACITY,
            max_capacity: None,
            load_factor: (1, 2),
            page_size: pool.page_size(),
            metrics: false,
        };
        MapBuilder { pool, hasher: DefaultHasher::of(pool), options }
    }
}

impl<'a, H: KeyHasher> MapBuilder<'a, H> {
    /// The index's slots at first, from 1 to 2^29. It is rounded up to a power of two, and to the
    /// default of 64.
    pub fn initial_capacity(mut self, slots: usize) -> Self {
        self.options.initial_capacity = slots;
        self
    }

    /// A ceiling on the index's slots, from 1 to 2^29, rounded up in the same way. The map is full
    /// when that index reaches its load factor.
    pub fn max_capacity(mut self, slots: usize) -> Self {
        self.options.max_capacity = Some(slots);
        self
    }

    /// The index doubles when this fraction of its slots is in use: at least 1/64, and less than 1.
    /// The default is 1/2.
    pub fn load_factor(mut self, numerator: u32, denominator: u32) -> Self {
        self.options.load_factor = (numerator, denominator);
        self
    }

    /// The size that pages grow to: a power of two from 64 bytes to 1 GiB. The default is the pool's.
    pub fn page_size(mut self, bytes: usize) -> Self {
        self.options.page_size = bytes;
        self
    }

    /// Whether to count lookups and probes for [`Map::metrics`]. Off by default.
    pub fn metrics(mut self, on: bool) -> Self {
        self.options.metrics = on;
        self
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed.
    pub fn hasher<G: KeyHasher>(self, hasher: G) -> MapBuilder<'a, G> {
        MapBuilder { pool: self.pool, hasher, options: self.options }
    }

    /// Makes the map.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`](crate::Error::BadOption), or the pool's refusal.
    #[inline(never)]
    pub fn build(self) -> Result<Map<H>> {
        let Options { initial_capacity, max_capacity, load_factor, page_size, metrics } =
            self.options;
        let capacity = capacity_for(initial_capacity, "initial_capacity")?;
        let ceiling =
            max_capacity.map_or(Ok(MAX_CAPACITY), |slots| capacity_for(slots, "max_capacity"))?;
        require(capacity <= ceiling, "initial_capacity", "at most max_capacity")?;
        let growth = Growth::new(load_factor, ceiling)?;
        check_page_size(page_size)?;

        let handover = self.pool.reserve(HANDOVER_BYTES)?;
        let pages = PageTable::new(self.pool, FIRST_PAGE_BYTES, page_size, page_size)?;
        let mut table = Table::new(self.pool, pages, growth, MIN_CAPACITY)?;
        table.grow_to(capacity, Request::Required)?;
        Ok(Map::assemble(table, self.hasher, metrics, handover))
    }
}
