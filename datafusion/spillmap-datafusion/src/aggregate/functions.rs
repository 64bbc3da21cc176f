//! The aggregate functions that are covered.
//!
//! DataFusion's own accumulators turn a row into a state, and a merged state into the result. So
//! types, rounding and overflow are as in the stock node, and only the merging is ours.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{ArrayRef, RecordBatch},
        datatypes::FieldRef,
    },
    common::cast::as_boolean_array,
    error::Result,
    functions_aggregate::{
        average::Avg,
        count::Count,
        min_max::{Max, Min},
        sum::Sum,
    },
    logical_expr::EmitTo,
    physical_expr::{PhysicalExpr, aggregate::AggregateFunctionExpr},
    physical_expr_common::utils::evaluate_expressions_to_arrays,
};

use super::states::Merge;

/// One call of a covered function.
pub(super) struct Function {
    call: Arc<AggregateFunctionExpr>,
    /// Its `FILTER` clause.
    filter: Option<Arc<dyn PhysicalExpr>>,
    state_fields: Vec<FieldRef>,
    merge: Merge,
}

impl Function {
    /// Returns `None` for a call that is not covered. Functions are recognized by type, not by
    /// name, since a session may register its own `sum`.
    pub(super) fn new(
        call: &Arc<AggregateFunctionExpr>,
        filter: Option<Arc<dyn PhysicalExpr>>,
    ) -> Option<Self> {
        let merge = match call.fun().inner().as_ref() {
            function if function.is::<Count>() || function.is::<Sum>() || function.is::<Avg>() => {
                Merge::Add
            }
            function if function.is::<Min>() => Merge::Least,
            function if function.is::<Max>() => Merge::Greatest,
            _ => return None,
        };
        let is_plain = !call.is_distinct() && call.order_bys().is_empty();
        let state_fields = call.state_fields().ok()?;
        (is_plain && call.groups_accumulator_supported()).then(|| Self {
            call: Arc::clone(call),
            filter,
            state_fields,
            merge,
        })
    }

    /// The function's state columns, and how each is merged.
    pub(super) fn state_columns(&self) -> impl Iterator<Item = (&FieldRef, Merge)> {
        self.state_fields.iter().map(|field| (field, self.merge))
    }

    /// The state columns in which each row of `batch` is a group of its own.
    pub(super) fn states_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let arguments = evaluate_expressions_to_arrays(&self.call.expressions(), batch)?;
        let filter = evaluate_expressions_to_arrays(&self.filter, batch)?;
        let filter = filter.first().map(|filter| as_boolean_array(filter)).transpose()?;
        self.call.create_groups_accumulator()?.convert_to_state(&arguments, filter)
    }

    /// The result of each group, from the function's state columns, which are the next of `columns`.
    pub(super) fn results_of(&self, columns: impl Iterator<Item = ArrayRef>) -> Result<ArrayRef> {
        let states: Vec<_> = columns.take(self.state_fields.len()).collect();
        let groups: Vec<usize> = (0..states[0].len()).collect();
        let mut accumulator = self.call.create_groups_accumulator()?;
        accumulator.merge_batch(&states, &groups, groups.len())?;
        accumulator.evaluate(EmitTo::All)
    }
}
