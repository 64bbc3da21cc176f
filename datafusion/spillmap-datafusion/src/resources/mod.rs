//! The session's memory pool and disk manager, as spillmap's pool and store.
//!
//! ```text
//!  Task ──► Workspace ──► Spill ──► TempStore ──► a file of the DiskManager
//!   │           │
//!   └───────────┴──► Memory ──► Pool ──► ChargedHeap ──► Account ──► one MemoryReservation
//! ```
//!
//! A [`Task`] is one partition of one node. To make a spillmap operator it opens a [`Workspace`],
//! which has a spill file of its own. All tasks on one DataFusion pool share one [`Memory`], so that
//! their operators can ask each other to spill, which DataFusion's pool cannot do.

mod account;
mod allocator;
mod memory;
mod store;

use std::sync::Arc;

use datafusion::{
    error::{DataFusionError, Result},
    execution::TaskContext,
    physical_plan::metrics::{
        BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, Time,
    },
};
pub(crate) use memory::{Charge, Memory};
use spillmap::{Error, Pool, Spill};
use store::{SpillCounts, TempStore};

/// A second name for the `spilled_bytes` of our nodes. A cluster reports their metrics under the
/// stock nodes' names, where only this tells our spills from DataFusion's.
const SPILLED_BYTES_METRIC: &str = "spillmap_bytes";

/// One partition of one node.
#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) partition: usize,
    pub(crate) context: Arc<TaskContext>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) always_spill: bool,
    pub(crate) baseline: BaselineMetrics,
    name: &'static str,
    counts: SpillCounts,
}

impl Task {
    pub(crate) fn new(
        name: &'static str,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
        always_spill: bool,
    ) -> Result<Self> {
        let metric = || MetricBuilder::new(metrics);
        let bytes: [Count; 2] =
            [metric().spilled_bytes(partition), metric().counter(SPILLED_BYTES_METRIC, partition)];
        let counts = SpillCounts { files: metric().spill_count(partition), bytes };
        let baseline = BaselineMetrics::new(metrics, partition);
        let memory = Memory::of(context.memory_pool())?;
        Ok(Self { partition, context, memory, always_spill, baseline, name, counts })
    }

    /// The node's own time, without that of its inputs.
    pub(crate) fn elapsed_compute(&self) -> &Time {
        self.baseline.elapsed_compute()
    }

    /// Reserves memory for one batch, and makes the spill of an operator. The spill's file is
    /// created at the first write.
    pub(crate) fn workspace(&self) -> Result<Workspace> {
        let config = self.context.session_config();
        // Each partition of a query runs a few nodes at once, so one node's batch gets 1/64 of a
        // partition's part of the limit.
        let batch_bytes = self.memory.pool().limit() / 64 / config.target_partitions().max(1);
        let batch_bytes = batch_bytes.clamp(4 << 10, 4 << 20);
        let mut batch = self.memory.charge()?;
        // A refusal by DataFusion's pool makes none of our operators spill, so ask them here.
        while !batch.try_grow(batch_bytes) {
            if self.memory.pool().reclaim(batch_bytes) == 0 {
                return Err(self.memory.refusal(self.name, batch_bytes));
            }
        }
        let refused = |error| self.memory.error(self.name, error);
        let disk_manager = Arc::clone(&self.context.runtime_env().disk_manager);
        let store = Arc::new(TempStore::new(self.name, disk_manager, self.counts.clone()));
        Ok(Workspace {
            spill: Spill::new(self.memory.pool(), Arc::clone(&store)).map_err(refused)?,
            store,
            batch_rows: config.batch_size(),
            batch_bytes,
            _batch: Arc::new(batch),
            task: self.clone(),
        })
    }
}

/// The pool and the spill of an operator.
#[derive(Clone)]
pub(crate) struct Workspace {
    /// A batch of output ends at this many rows, or once its encoded rows have `batch_bytes`.
    pub(crate) batch_rows: usize,
    pub(crate) batch_bytes: usize,
    spill: Spill,
    store: Arc<TempStore>,
    /// Pays for the rows that the node has encoded or is about to decode.
    _batch: Arc<Charge>,
    task: Task,
}

impl Workspace {
    pub(crate) fn pool(&self) -> &Pool {
        self.task.memory.pool()
    }

    pub(crate) fn spill(&self) -> &Spill {
        &self.spill
    }

    /// An error of this workspace's operator, as one of DataFusion's kinds.
    pub(crate) fn error(&self, error: impl Into<Error>) -> DataFusionError {
        let error = error.into();
        let cause = matches!(error, Error::StoreFailed { .. }).then(|| self.store.failure());
        cause.flatten().unwrap_or_else(|| self.task.memory.error(self.task.name, error))
    }

    /// Call this after each batch of input. It gives way to stock nodes that have grown, and lets
    /// the runtime cancel the query.
    pub(crate) async fn after_batch(&self) {
        self.task.memory.leave_room();
        if self.task.always_spill {
            self.pool().reclaim(usize::MAX);
        }
        tokio::task::coop::consume_budget().await;
    }
}
