//! The plan node that every replacement shares.
//!
//! It wraps the stock node, which still answers all that the planner asks: children, properties,
//! requirements and statistics. Only execution differs, and an [`Operator`] supplies that.

use std::{fmt, sync::Arc};

use datafusion::{
    arrow::array::RecordBatch,
    common::{Statistics, internal_datafusion_err, tree_node::TreeNodeRecursion},
    error::Result,
    execution::TaskContext,
    physical_expr::OrderingRequirements,
    physical_plan::{
        ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
        InputDistributionRequirements, PhysicalExpr, PlanProperties, ReplaceChildrenOptions,
        SendableRecordBatchStream, StatisticsArgs,
        coop::cooperative,
        execution_plan::CardinalityEffect,
        metrics::{ExecutionPlanMetricsSet, MetricsSet, SplitMetrics},
        stream::{BatchSplitStream, RecordBatchStreamAdapter},
    },
};
use futures::{StreamExt, stream::BoxStream};

use crate::resources::Task;

/// The output of one partition of a node.
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The type of [`Node::replace`].
pub(crate) type Replace =
    fn(&Arc<dyn ExecutionPlan>, bool) -> Result<Option<Arc<dyn ExecutionPlan>>>;

/// A way to run one kind of stock node.
pub(crate) trait Operator: Sized + Send + Sync + 'static {
    type Stock: ExecutionPlan;

    /// The name in plans and errors: `Spillmap`, then the stock node's name.
    const NAME: &'static str;

    /// Returns `None` for a node that is to stay stock. The operator may hold the state of one
    /// execution, so `reset_state` plans it again.
    fn plan(stock: &Self::Stock) -> Result<Option<Self>>;

    /// Starts one partition.
    fn execute(&self, stock: &Self::Stock, task: Task) -> Result<Batches>;
}

pub(crate) struct Node<O> {
    stock: Arc<dyn ExecutionPlan>,
    operator: O,
    always_spill: bool,
    metrics: ExecutionPlanMetricsSet,
}

impl<O: Operator> Node<O> {
    /// The replacement of `stock`, if it is of the operator's kind and the operator covers it.
    pub(crate) fn replace(
        stock: &Arc<dyn ExecutionPlan>,
        always_spill: bool,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        // Spilled rows are read back only when the input ends, so a node with an unbounded input
        // stays stock.
        let is_bounded = !stock.properties().boundedness.is_unbounded();
        let Some(typed) = stock.downcast_ref().filter(|_| is_bounded) else { return Ok(None) };
        Ok(O::plan(typed)?.map(|operator| {
            let (stock, metrics) = (Arc::clone(stock), ExecutionPlanMetricsSet::new());
            Arc::new(Self { stock, operator, always_spill, metrics }) as _
        }))
    }

    /// Wraps a changed copy of the stock node.
    fn rewrap(&self, stock: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::replace(&stock, self.always_spill)?.unwrap_or(stock))
    }
}

impl<O: Operator> ExecutionPlan for Node<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let stock = self.stock.downcast_ref();
        let stock = stock.ok_or_else(|| internal_datafusion_err!("{} lost its node", O::NAME))?;
        let batch_rows = context.session_config().batch_size();
        let task = Task::new(O::NAME, partition, context, &self.metrics, self.always_spill)?;
        let baseline = task.baseline.clone();
        let mut batches = self.operator.execute(stock, task)?.fuse();
        let recorded = futures::stream::poll_fn(move |context| {
            baseline.record_poll(batches.poll_next_unpin(context))
        });
        let batches = Box::pin(RecordBatchStreamAdapter::new(self.schema(), recorded));
        // A fixed layout gives whole blocks, which can take a batch over the session's size.
        let splits = SplitMetrics::new(&self.metrics, partition);
        Ok(Box::pin(cooperative(BatchSplitStream::new(batches, batch_rows, splits))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        options: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rewrap(Arc::clone(&self.stock).replace_children(children, options)?)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        self.replace_children(children, options)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        self.rewrap(Arc::clone(&self.stock).reset_state()?)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.stock.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.stock.dynamic_expressions_produced()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.stock.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.stock.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.stock.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.stock.benefits_from_input_partitioning()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.stock.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.stock.statistics_from_inputs(inputs, arguments)
    }

    fn fetch(&self) -> Option<usize> {
        self.stock.fetch()
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.stock.cardinality_effect()
    }
}

impl<O: Operator> DisplayAs for Node<O> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The tree format prints `name` itself. In the others the stock node's text starts with its
        // own name, which the prefix turns into ours.
        if !matches!(format, DisplayFormatType::TreeRender) {
            f.write_str("Spillmap")?;
        }
        self.stock.fmt_as(format, f)
    }
}

impl<O: Operator> fmt::Debug for Node<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(O::NAME).field(&self.stock).finish()
    }
}
