//! The options of a join.

use super::{
    Join, JoinKind, Probe,
    build::{Build, Common, JoinHasher},
};
use crate::{
    block::Spill,
    error::Result,
    map::DefaultHasher,
    memory::{Pool, Shared, sync::AtomicUsize},
    operator::{Operator, Sizing},
};

/// The options of a [`Join`].
#[derive(Debug)]
#[must_use]
pub struct JoinBuilder<'a, H = DefaultHasher> {
    pool: &'a Pool,
    spill: &'a Spill,
    kind: JoinKind,
    hasher: H,
    max_record: Option<usize>,
    name: &'static str,
}

impl Join {
    /// An empty join with the default options.
    ///
    /// # Errors
    ///
    /// As [`JoinBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill, kind: JoinKind) -> Result<Self> {
        Self::builder(pool, spill, kind).build()
    }

    /// Starts the options of a join in `pool`.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill, kind: JoinKind) -> JoinBuilder<'a> {
        let hasher = DefaultHasher::of(pool);
        JoinBuilder { pool, spill, kind, hasher, max_record: None, name: "join" }
    }
}

impl<'a, H: JoinHasher> JoinBuilder<'a, H> {
    /// The longest key and value together, on either side. The default is 1/64 of the limit, and
    /// at most 1 MiB. Each probe reserves twice this, and a few blocks.
    pub fn max_record_bytes(self, bytes: usize) -> Self {
        Self { max_record: Some(bytes), ..self }
    }

    /// What the build side and each probe are called in [`Pool::usage`] and in errors. The
    /// default is `"join"`.
    pub fn name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed.
    pub fn hasher<G: JoinHasher>(self, hasher: G) -> JoinBuilder<'a, G> {
        let Self { pool, spill, kind, max_record, name, .. } = self;
        JoinBuilder { pool, spill, kind, hasher, max_record, name }
    }

    /// Makes the join, with all the memory that it and its first probe need in order to finish.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`](crate::Error::BadOption),
    /// [`Error::PoolTooSmall`](crate::Error::PoolTooSmall), or the pool's refusal of the reserve.
    pub fn build(self) -> Result<Join<H>> {
        Ok(Join { probe: Probe::new(self.build_side()?, None)? })
    }

    #[inline(never)] // Keeps its frame off the stack while the probe is made.
    fn build_side(self) -> Result<Shared<Common<H>>> {
        let Self { pool, spill, kind, hasher, max_record, name } = self;
        let reserve = |sizing: &Sizing| {
            size_of::<Common<H>>() + Build::<H>::reserve(sizing) + Probe::<H>::reserve(sizing)
        };
        let sizing = Sizing::admit(pool, spill, max_record, reserve)?;
        let build = Operator::new(pool, name, Build::<H>::reserve(&sizing), |own| {
            Build::new(own, spill, &sizing, kind, hasher.clone())
        })?;
        let common = Common {
            build,
            kind,
            hasher,
            sizing,
            name,
            probes: AtomicUsize::new(0),
            pool: pool.clone(),
            spill: spill.clone(),
        };
        Shared::new(common, pool)
    }
}
