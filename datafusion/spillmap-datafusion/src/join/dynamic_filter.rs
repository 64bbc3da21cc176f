//! Tells the probe side's scan which keys can match, so that it can skip files and row groups.
//!
//! For each key the filter has the range of all build sides' values, and the values themselves if
//! they are few. It is published once every build side has ended.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::{
    arrow::{array::RecordBatch, datatypes::SchemaRef},
    common::{
        NullEquality, ScalarValue,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    error::Result,
    functions_aggregate::min_max::{MaxAccumulator, MinAccumulator},
    logical_expr::{Accumulator, Operator},
    physical_expr::{
        conjunction,
        expressions::{BinaryExpr, DynamicFilterPhysicalExpr, in_list, is_null, lit},
    },
    physical_plan::{ExecutionPlan, PhysicalExpr, joins::HashJoinExec},
};

use super::encoding::is_exact;
use crate::resources::Task;

type Expression = Arc<dyn PhysicalExpr>;

pub(super) struct DynamicFilter {
    filter: Arc<DynamicFilterPhysicalExpr>,
    probe_schema: SchemaRef,
    /// Whether probe rows with a null key bear on the answer.
    keeps_nulls: bool,
    state: Mutex<State>,
}

struct State {
    keys: Vec<KeySummary>,
    /// The number of build sides that have not ended. One that is dropped is never subtracted, so a
    /// filter that lacks its keys is never published.
    unfinished: usize,
}

struct KeySummary {
    build_key: Expression,
    probe_key: Expression,
    min: MinAccumulator,
    max: MaxAccumulator,
    /// `None` once there are too many.
    values: Option<Vec<ScalarValue>>,
}

impl DynamicFilter {
    /// Returns `None` if no node of the probe side reads the join's filter.
    pub(super) fn new(stock: &HashJoinExec, build_sides: usize) -> Result<Option<Self>> {
        let Some(filter) = stock.dynamic_expressions_produced().pop() else { return Ok(None) };
        let is_read = reads(stock.right(), filter.expression_id())?;
        let filter = Arc::downcast::<DynamicFilterPhysicalExpr>(filter).ok().filter(|_| is_read);
        let Some(filter) = filter else { return Ok(None) };

        let (build_schema, probe_schema) = (stock.left().schema(), stock.right().schema());
        let mut keys = Vec::new();
        for (build_key, probe_key) in stock.on.iter().cloned() {
            let data_type = build_key.data_type(&build_schema)?;
            if is_exact(&data_type) && data_type == probe_key.data_type(&probe_schema)? {
                let min = MinAccumulator::try_new(&data_type)?;
                let max = MaxAccumulator::try_new(&data_type)?;
                keys.push(KeySummary { build_key, probe_key, min, max, values: Some(Vec::new()) });
            }
        }
        let keeps_nulls = stock.null_aware || stock.null_equality == NullEquality::NullEqualsNull;
        let state = Mutex::new(State { keys, unfinished: build_sides });
        Ok(Some(Self { filter, probe_schema, keeps_nulls, state }))
    }

    /// The handle of one build side.
    pub(super) fn reporter(self: &Arc<Self>, task: &Task) -> Reporter {
        let options = &task.context.session_config().options().optimizer;
        let max_values = options.hash_join_inlist_pushdown_max_distinct_values;
        Reporter { filter: Arc::clone(self), max_values, is_finished: false }
    }

    /// Waits until the filter is final.
    pub(super) async fn published(&self) {
        self.filter.wait_complete().await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn predicate(&self, key: &mut KeySummary) -> Result<Expression> {
        let binary = |left, operator, right| Arc::new(BinaryExpr::new(left, operator, right)) as _;
        let probe_key = || Arc::clone(&key.probe_key);
        let (min, max) = (key.min.evaluate()?, key.max.evaluate()?);
        let mut terms = Vec::new();
        if min.is_null() {
            terms.push(lit(false));
        } else {
            terms.push(binary(probe_key(), Operator::GtEq, lit(min)));
            terms.push(binary(probe_key(), Operator::LtEq, lit(max)));
            if let Some(values) = &key.values {
                let values = values.iter().cloned().map(lit).collect();
                terms.push(in_list(probe_key(), values, &false, &self.probe_schema)?);
            }
        }
        Ok(match self.keeps_nulls {
            true => binary(is_null(probe_key())?, Operator::Or, conjunction(terms)),
            false => conjunction(terms),
        })
    }
}

/// Whether a node of `plan` uses the expression with this id.
fn reads(plan: &Arc<dyn ExecutionPlan>, id: Option<u64>) -> Result<bool> {
    plan.exists(|node| {
        let search = node.apply_expressions(&mut |root| {
            let is_found = root.exists(|expression| Ok(expression.expression_id() == id))?;
            Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        Ok(search? == TreeNodeRecursion::Stop)
    })
}

/// Adds one build side's keys to the filter. If it is dropped unfinished, the filter stays `true`.
pub(super) struct Reporter {
    filter: Arc<DynamicFilter>,
    max_values: usize,
    is_finished: bool,
}

impl Reporter {
    pub(super) fn add(&self, batch: &RecordBatch) -> Result<()> {
        let len = batch.num_rows();
        for key in &mut self.filter.state().keys {
            let column = [key.build_key.evaluate(batch)?.into_array(len)?];
            key.min.update_batch(&column)?;
            key.max.update_batch(&column)?;
            key.values.take_if(|values| values.len() + len > self.max_values);
            if let Some(values) = &mut key.values {
                for row in (0..len).filter(|&row| column[0].is_valid(row)) {
                    values.push(ScalarValue::try_from_array(&column[0], row)?);
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<()> {
        let mut state = self.filter.state();
        if state.unfinished == 1 {
            let predicates = state.keys.iter_mut().map(|key| self.filter.predicate(key));
            self.filter.filter.update(conjunction(predicates.collect::<Result<Vec<_>>>()?))?;
            self.filter.filter.mark_complete();
        }
        state.unfinished = state.unfinished.saturating_sub(1);
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if !self.is_finished {
            self.filter.filter.mark_complete();
        }
    }
}
