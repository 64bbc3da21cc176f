//! The optimizer rule, and the call that installs it.

use std::sync::Arc;

use datafusion::{
    common::tree_node::{Transformed, TransformedResult, TreeNode},
    config::ConfigOptions,
    error::Result,
    execution::SessionStateBuilder,
    physical_optimizer::PhysicalOptimizerRule,
    physical_plan::ExecutionPlan,
};

use crate::{
    aggregate::Aggregate,
    join::HashJoin,
    node::{Node, Replace},
    sort::Sort,
};

/// Adds [`with_spillmap`](Self::with_spillmap) to a [`SessionStateBuilder`].
pub trait SessionStateBuilderExt {
    /// Installs a [`SpillmapRule`] with the default options.
    #[must_use]
    fn with_spillmap(self) -> Self;
}

impl SessionStateBuilderExt for SessionStateBuilder {
    fn with_spillmap(self) -> Self {
        self.with_physical_optimizer_rule(Arc::new(SpillmapRule::new()))
    }
}

/// Replaces hash joins, the final stages of grouped aggregates, and sorts with nodes that spill.
///
/// It must run after the stock rules, which is where `with_physical_optimizer_rule` puts it.
///
/// ```
/// use std::sync::Arc;
///
/// use datafusion::execution::SessionStateBuilder;
/// use spillmap_datafusion::SpillmapRule;
///
/// let state = SessionStateBuilder::new_with_default_features()
///     .with_physical_optimizer_rule(Arc::new(SpillmapRule::new().sorts(false)))
///     .build();
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SpillmapRule {
    joins: bool,
    aggregates: bool,
    sorts: bool,
    always_spill: bool,
}

impl SpillmapRule {
    /// A rule that replaces all three kinds of node.
    pub fn new() -> Self {
        Self { joins: true, aggregates: true, sorts: true, always_spill: false }
    }

    /// Whether hash joins are replaced.
    pub fn joins(self, replace: bool) -> Self {
        Self { joins: replace, ..self }
    }

    /// Whether the final stages of grouped aggregates are replaced.
    pub fn aggregates(self, replace: bool) -> Self {
        Self { aggregates: replace, ..self }
    }

    /// Whether sorts are replaced.
    pub fn sorts(self, replace: bool) -> Self {
        Self { sorts: replace, ..self }
    }

    /// Makes every node spill all its rows after each batch of its input, so that tests can spill
    /// small tables. It is not part of the stable API.
    #[doc(hidden)]
    pub fn always_spill(self, always_spill: bool) -> Self {
        Self { always_spill, ..self }
    }

    fn replace(&self, stock: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let replacements = [
            (self.joins, Node::<HashJoin>::replace as Replace),
            (self.aggregates, Node::<Aggregate>::replace),
            (self.sorts, Node::<Sort>::replace),
        ];
        for (_, replace) in replacements.into_iter().filter(|(is_on, _)| *is_on) {
            if let Some(node) = replace(stock, self.always_spill)? {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }
}

impl Default for SpillmapRule {
    fn default() -> Self {
        Self::new()
    }
}

impl PhysicalOptimizerRule for SpillmapRule {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|stock| {
            Ok(self.replace(&stock)?.map_or(Transformed::no(stock), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "spillmap"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
