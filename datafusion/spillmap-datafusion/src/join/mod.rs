//! The hash join. The left input is the build side, and the right one probes it.
//!
//! ```text
//!  build side ─► gather batches ── it ends, and is small ──► the stock join runs on them
//!                     │ it grows
//!                     ▼
//!               encode its rows ─► spillmap's join ◄─ encode ◄─ probe side
//!                                        │
//!                                        ▼
//!                                     decode ─► after a spill, restore any promised order
//! ```
//!
//! A small table gains nothing from spilling, and the stock join probes it without encoding a row.
//!
//! In `Partitioned` mode each partition is a join of its own. In `CollectLeft` mode they share one
//! build side, and each probes it. Joins that give unmatched build rows need to see every probe row,
//! and promise no order or partitioning, so there spillmap's join runs in partition 0 alone.
//!
//! | File | Job |
//! | --- | --- |
//! | `encoding.rs` | Which columns make up the keys and the values, and what null keys become |
//! | `small.rs` | Gathering the build side, and running the stock join |
//! | `spilling.rs` | Feeding spillmap's join, and reading it |
//! | `layouts.rs` | One interface to that join in all its row layouts |
//! | `results.rs` | Its results as columns, for the output and the filter |
//! | `order.rs` | Restoring the order of the probe side |
//! | `dynamic_filter.rs` | Telling the probe side's scan which keys can match |

mod dynamic_filter;
mod encoding;
mod layouts;
mod order;
mod results;
mod small;
mod spilling;

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::{
    error::{DataFusionError, Result},
    physical_plan::{
        ExecutionPlan, ExecutionPlanProperties,
        joins::{HashJoinExec, PartitionMode},
    },
};
use dynamic_filter::{DynamicFilter, Reporter};
use encoding::Encoding;
use futures::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::{BoxFuture, Shared},
};
use small::{Gathered, SmallJoin};
use spilling::{SpillingBuild, SpillingJoin};

use crate::{
    node::{Batches, Operator},
    resources::Task,
};

type SharedBuild = Shared<BoxFuture<'static, Result<Arc<Built>, Arc<DataFusionError>>>>;

pub(crate) struct HashJoin {
    plan: Arc<Plan>,
    /// In `CollectLeft` mode, a handle to the shared build side for each partition that has yet to
    /// start. A partition takes its handle when it starts, so the build side is freed with the last
    /// stream and not with the plan.
    unstarted: Mutex<Vec<Option<SharedBuild>>>,
}

struct Plan {
    stock: HashJoinExec,
    encoding: Arc<Encoding>,
    dynamic_filter: Option<Arc<DynamicFilter>>,
}

/// A build side that has ended.
enum Built {
    Small(SmallJoin),
    Spilling(SpillingJoin),
}

impl Operator for HashJoin {
    type Stock = HashJoinExec;

    const NAME: &'static str = "SpillmapHashJoinExec";

    fn plan(stock: &HashJoinExec) -> Result<Option<Self>> {
        let build_sides = match stock.mode {
            PartitionMode::Partitioned => partitions(stock.right()),
            PartitionMode::CollectLeft => 1,
            PartitionMode::Auto => return Ok(None),
        };
        // An invalid or unsupported join stays stock, and the stock node reports any error.
        let encoding =
            Encoding::new(stock).ok().filter(|_| partitions(stock.left()) == build_sides);
        let Some(encoding) = encoding.map(Arc::new) else { return Ok(None) };
        let dynamic_filter = DynamicFilter::new(stock, build_sides)?.map(Arc::new);
        let plan = Arc::new(Plan { stock: stock.builder().build()?, encoding, dynamic_filter });
        Ok(Some(Self { plan, unstarted: Mutex::default() }))
    }

    fn execute(&self, stock: &HashJoinExec, task: Task) -> Result<Batches> {
        let built = match stock.mode {
            PartitionMode::CollectLeft => self.shared_build(&task).map_err(unshare).boxed(),
            _ => self.plan.build(&task, task.partition, vec![task.partition]),
        };
        let plan = Arc::clone(&self.plan);
        let batches = async move {
            let built = built.await?;
            if let Some(filter) = &plan.dynamic_filter {
                filter.published().await;
            }
            match &*built {
                Built::Small(join) => join.execute(task),
                Built::Spilling(join) => join.execute(&plan.stock, task),
            }
        };
        Ok(batches.try_flatten_stream().boxed())
    }
}

impl HashJoin {
    fn shared_build(&self, task: &Task) -> SharedBuild {
        let mut unstarted = self.unstarted.lock().unwrap_or_else(PoisonError::into_inner);
        unstarted.get_mut(task.partition).and_then(Option::take).unwrap_or_else(|| {
            let probes = 0..partitions(self.plan.stock.right());
            let build = self.plan.build(task, 0, probes.clone().collect());
            let build = build.map_err(Arc::new).boxed().shared();
            let handle = |partition| (partition != task.partition).then(|| build.clone());
            *unstarted = probes.map(handle).collect();
            build
        })
    }
}

impl Plan {
    /// Reads one partition of the build side, for these partitions of the probe side.
    fn build(
        self: &Arc<Self>,
        task: &Task,
        partition: usize,
        probes: Vec<usize>,
    ) -> BoxFuture<'static, Result<Arc<Built>>> {
        let (plan, task) = (Arc::clone(self), task.clone());
        // The reporter is made outside the future. If the stream is dropped before its first poll,
        // the reporter's `Drop` still wakes the partitions that wait for the filter.
        let reporter = self.dynamic_filter.as_ref().map(|filter| filter.reporter(&task));
        async move { plan.read_build_side(task, partition, probes, reporter).await.map(Arc::new) }
            .boxed()
    }

    async fn read_build_side(
        &self,
        task: Task,
        partition: usize,
        probes: Vec<usize>,
        reporter: Option<Reporter>,
    ) -> Result<Built> {
        let input = self.stock.left().execute(partition, Arc::clone(&task.context))?;
        let mut input = input.map(|batch| {
            let batch = batch?;
            reporter.iter().try_for_each(|reporter| reporter.add(&batch))?;
            Ok::<_, DataFusionError>(batch)
        });
        let mut gathered = Gathered::new(&task)?;
        let mut is_small = !task.always_spill;
        while is_small && let Some(batch) = input.try_next().await? {
            is_small = gathered.add(batch, &task);
        }
        let built = if is_small {
            Built::Small(gathered.finish(&self.stock, &task, probes)?)
        } else {
            let mut build = SpillingBuild::new(&self.encoding, &task)?;
            for batch in gathered {
                build.push(&batch).await?;
            }
            while let Some(batch) = input.try_next().await? {
                build.push(&batch).await?;
            }
            Built::Spilling(build.finish(probes.len())?)
        };
        drop(input);
        reporter.map_or(Ok(()), Reporter::finish)?;
        Ok(built)
    }
}

fn partitions(plan: &Arc<dyn ExecutionPlan>) -> usize {
    plan.output_partitioning().partition_count()
}

/// One partition's copy of the error of a shared build side.
fn unshare(error: Arc<DataFusionError>) -> DataFusionError {
    match &*error {
        // Callers match on this kind to retry with more memory.
        DataFusionError::ResourcesExhausted(why) => {
            DataFusionError::ResourcesExhausted(why.clone())
        }
        _ => DataFusionError::Shared(error),
    }
}
