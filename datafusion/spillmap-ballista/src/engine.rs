//! Swaps spillmap's nodes into each stage that an executor is given.
//!
//! The scheduler cannot do this: it looks for the stock nodes by their type, and adaptive planning
//! replaces a session's rules. It also matches a task's metrics to its own plan by position, which
//! holds because the rule swaps one node for one.

use std::sync::Arc;

use ballista_core::{JobId, execution_plans::RuntimeStatsExec};
use ballista_executor::execution_engine::{ExecutionEngine, QueryStageExecutor};
use datafusion::{
    common::tree_node::TreeNode, error::Result, physical_optimizer::PhysicalOptimizerRule,
    physical_plan::ExecutionPlan, prelude::SessionConfig,
};
use spillmap_datafusion::SpillmapRule;

pub(crate) struct SpillmapEngine {
    /// Runs the rewritten stage.
    pub(crate) inner: Arc<dyn ExecutionEngine>,
}

impl ExecutionEngine for SpillmapEngine {
    fn create_query_stage_exec(
        &self,
        job_id: JobId,
        stage_id: usize,
        task_id: usize,
        output_partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        // A range shuffle finds its `RuntimeStatsExec` by walking down through stock nodes, and
        // would stop at our sort. So in such a stage sorts stay stock.
        let has_statistics = plan.exists(|node| Ok(node.is::<RuntimeStatsExec>()))?;
        let plan = SpillmapRule::new().sorts(!has_statistics).optimize(plan, config.options())?;
        self.inner.create_query_stage_exec(
            job_id,
            stage_id,
            task_id,
            output_partitions,
            plan,
            work_dir,
            config,
        )
    }
}
