//! One model run of either operator, and the stores and codecs to run it on.

use fastrand::Rng;
use spillmap::{Error, Pool, Spill, SpillBuilder};
use spillmap_test_support::{
    FailingStore, Rig,
    aggregator_model::{self, FOLDS},
    sorter_model::{self, ORDERS, WIDTHS},
};

/// An operator's options, and what is done to it.
pub enum Subject {
    Aggregator(aggregator_model::Options, Vec<aggregator_model::Op>),
    /// The same in a fixed-width layout, with the number that picks the width.
    FixedAggregator(aggregator_model::Options, u8, Vec<aggregator_model::Op>),
    Sorter(sorter_model::Options, Vec<sorter_model::Op>),
}

/// Makes a subject from a seed, a number of rows and `max_record_bytes`.
pub type Maker = fn(u64, usize, usize) -> Subject;

impl Subject {
    /// Eighteen seeds in a row have every combiner.
    pub fn aggregator(seed: u64, rows: usize, max_record_bytes: usize) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let options = aggregator_model::Options {
            // Half have the journal, since it alone shows every reordering.
            fold: if seed.is_multiple_of(2) { FOLDS[9] } else { FOLDS[seed as usize / 2 % 9] },
            max_record_bytes,
            hashes: (rows <= 5000 && random.u8(..4) == 0).then(|| 1 << random.u8(..6)),
            sorted: random.u8(..),
        };
        Self::Aggregator(options, aggregator_model::random_ops(seed, rows, options))
    }

    pub fn fixed_aggregator(seed: u64, rows: usize, max_record_bytes: usize) -> Self {
        Self::aggregator(2 * seed + 1, rows, max_record_bytes.max(40))
            .at_fixed_width(seed as u8 / 9)
    }

    pub fn at_fixed_width(self, width: u8) -> Self {
        let Self::Aggregator(options, ops) = self else { panic!("it is no aggregator") };
        Self::FixedAggregator(options, width, ops)
    }

    pub fn sorter(seed: u64, rows: usize, max_record_bytes: usize) -> Self {
        // Half have the variable layout, and the others each fixed one in turn.
        let widths = WIDTHS[(seed as usize / 3 % 8).saturating_sub(3)];
        let order = ORDERS[seed as usize % 3];
        let options = sorter_model::Options { order, max_record_bytes, widths };
        Self::Sorter(options, sorter_model::random_ops(seed, rows, options))
    }

    pub fn check(&self, rig: &Rig) -> Result<(), Error> {
        let Rig { pool, spill, .. } = rig;
        match self {
            Self::Aggregator(options, ops) => aggregator_model::check(pool, spill, *options, ops),
            Self::FixedAggregator(options, width, ops) => {
                aggregator_model::check_fixed(pool, spill, *options, *width, ops)
            }
            Self::Sorter(options, ops) => sorter_model::check(pool, spill, *options, ops),
        }
    }
}

/// Bit 0 asks for compression and bit 1 for encryption, where those are built.
#[allow(clippy::let_and_return, unused_variables)]
pub fn codec(bits: u8) -> SpillBuilder {
    let spill = Spill::builder();
    #[cfg(feature = "lz4")]
    let spill = if bits & 1 == 1 { spill.compression(spillmap::Compression::Lz4) } else { spill };
    #[cfg(feature = "encrypt")]
    let spill = if bits & 2 == 2 {
        spill.key(spillmap::EncryptionKey::new([7; 32], spillmap_std::entropy))
    } else {
        spill
    };
    spill
}

/// A rig whose store, codec and page size depend on the seed alone.
pub fn random_rig(seed: u64, limit: usize) -> Rig {
    let random = &mut Rng::with_seed(seed.rotate_left(32));
    let store = match random.u8(..4) {
        0 => FailingStore::device(512, 1 << 30),
        1 => FailingStore::device(4096, 1 << 30),
        _ => FailingStore::default(),
    };
    let mut pool = Pool::builder(limit, seed);
    if random.u8(..4) == 0 {
        pool = pool.page_size(64 << random.u8(..12));
    }
    let pool = pool.reclaim_on_request(random.u8(..8) > 0);
    Rig::with(pool, codec(if random.bool() { 0 } else { random.u8(1..4) }), store)
}

/// The limit that `subject` names when it is refused on the rig of this seed.
pub fn minimum(subject: &Subject, seed: u64) -> usize {
    match subject.check(&random_rig(seed, 2048)) {
        Err(Error::PoolTooSmall { minimum, .. }) => minimum,
        other => panic!("2 KiB gave {other:?}"),
    }
}
