//! Gathers a build side while it is small, and runs the stock join on one that stays so.

use std::{
    collections::VecDeque,
    fmt, mem,
    sync::{Arc, Mutex, PoisonError},
};

use async_stream::try_stream;
use datafusion::{
    arrow::{array::RecordBatch, datatypes::SchemaRef},
    common::{internal_datafusion_err, utils::memory::get_record_batch_memory_size},
    error::Result,
    execution::TaskContext,
    physical_plan::{
        ExecutionPlan, ExecutionPlanProperties, SendableRecordBatchStream,
        joins::{HashJoinExec, PartitionMode},
        metrics::MetricValue,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};

use crate::{
    node::Batches,
    resources::{Charge, Task},
};

/// Beyond this many rows the stock table misses the cache so often that encoding rows is cheaper.
const MAX_ROWS: usize = 1 << 20;
/// The most that the stock join's table takes for a row.
const TABLE_BYTES_PER_ROW: usize = 40;

/// The first batches of a build side. As an iterator it gives them back.
pub(super) struct Gathered {
    batches: VecDeque<RecordBatch>,
    rows: usize,
    /// Pays for all that the stock join would need.
    charge: Charge,
}

impl Gathered {
    pub(super) fn new(task: &Task) -> Result<Self> {
        Ok(Self { batches: VecDeque::new(), rows: 0, charge: task.memory.charge()? })
    }

    /// Keeps `batch`, and returns whether the build side is still small.
    pub(super) fn add(&mut self, batch: RecordBatch, task: &Task) -> bool {
        // The stock join copies the batches into one.
        let bytes =
            2 * get_record_batch_memory_size(&batch) + TABLE_BYTES_PER_ROW * batch.num_rows();
        self.rows += batch.num_rows();
        self.batches.push_back(batch);

        // Gathered batches cannot be reclaimed. One build side may take a quarter of the limit, and
        // only while at least half of the limit stays free or reclaimable.
        task.memory.leave_room();
        let pool = task.memory.pool();
        let pinned = pool.used().saturating_sub(pool.reclaimable());
        self.rows <= MAX_ROWS
            && self.charge.bytes() + bytes <= pool.limit() / 4
            && pinned + bytes <= pool.limit() / 2
            && self.charge.try_grow(bytes)
    }

    /// The stock join of these batches with the partitions `probes` of the probe side.
    pub(super) fn finish(
        self,
        stock: &HashJoinExec,
        task: &Task,
        probes: Vec<usize>,
    ) -> Result<SmallJoin> {
        let batches = Mutex::new(self.batches);
        let build = Input::new(stock.left(), move || {
            let batches = mem::take(&mut *batches.lock().unwrap_or_else(PoisonError::into_inner));
            stream::iter(batches).map(Ok).boxed()
        });
        let probe = |&partition: &usize| {
            let (plan, context) = (Arc::clone(stock.right()), Arc::clone(&task.context));
            Input::new(stock.right(), move || {
                let batches = plan.execute(partition, Arc::clone(&context));
                future::ready(batches).try_flatten_stream().boxed()
            })
        };
        let children = vec![
            stand_in(stock.left(), vec![build])?,
            stand_in(stock.right(), probes.iter().map(probe).collect())?,
        ];
        let join = stock.builder().reset_state().with_partition_mode(PartitionMode::CollectLeft);
        let join = join.with_new_children(children)?.build_exec()?;
        // `charge` already pays for the stock join's memory, so it runs on an unlimited pool of its
        // own.
        let config = task.context.session_config().clone();
        let context = Arc::new(TaskContext::default().with_session_config(config));
        Ok(SmallJoin { join, context, probes, charge: Arc::new(self.charge) })
    }
}

impl Iterator for Gathered {
    type Item = RecordBatch;

    fn next(&mut self) -> Option<RecordBatch> {
        self.batches.pop_front()
    }
}

pub(super) struct SmallJoin {
    join: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    /// Our node's partition for each of the stock join's.
    probes: Vec<usize>,
    charge: Arc<Charge>,
}

impl SmallJoin {
    pub(super) fn execute(&self, task: Task) -> Result<Batches> {
        let partition = self.probes.iter().position(|&probe| probe == task.partition);
        let partition = partition.ok_or_else(|| internal_datafusion_err!("no such partition"))?;
        let mut batches = self.join.execute(partition, Arc::clone(&self.context))?;
        let (join, charge) = (Arc::clone(&self.join), Arc::clone(&self.charge));
        Ok(Box::pin(try_stream! {
            let _charge = charge;
            while let Some(batch) = batches.try_next().await? {
                yield batch;
            }
            // The stock stream records its time when it is dropped.
            drop(batches);
            for metric in join.metrics().unwrap_or_default().iter() {
                if let MetricValue::ElapsedCompute(time) = metric.value()
                    && metric.partition() == Some(partition)
                {
                    task.elapsed_compute().add(time);
                }
            }
        }))
    }
}

/// A plan with the schema and the order of `plan`, which gives `partitions`.
fn stand_in(
    plan: &Arc<dyn ExecutionPlan>,
    partitions: Vec<Arc<dyn PartitionStream>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let order = plan.output_ordering().cloned();
    Ok(Arc::new(StreamingTableExec::try_new(plan.schema(), partitions, None, order, false, None)?))
}

/// One partition of an input of the stock join. It ignores that join's context.
struct Input {
    schema: SchemaRef,
    open: Box<dyn Fn() -> Batches + Send + Sync>,
}

impl Input {
    #[expect(clippy::new_ret_no_self, reason = "it is of use only as a trait object")]
    fn new(
        plan: &Arc<dyn ExecutionPlan>,
        open: impl Fn() -> Batches + Send + Sync + 'static,
    ) -> Arc<dyn PartitionStream> {
        Arc::new(Self { schema: plan.schema(), open: Box::new(open) })
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), (self.open)()))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").finish_non_exhaustive()
    }
}
