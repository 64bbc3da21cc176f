//! The last stage of a grouped aggregate, on spillmap's [`Aggregator`](spillmap::Aggregator).
//!
//! A record's key is the group's columns, and its value is the state columns of all the functions.
//! Both are [rows](crate::rows). A final stage gets those state columns from the partial one, and a
//! single stage makes them from each row (`functions.rs`). States are merged as bytes (`states.rs`),
//! in the fixed-width layout if key and state are short enough (`layouts.rs`).

mod functions;
mod layouts;
mod states;

use std::sync::Arc;

use datafusion::{
    arrow::{array::RecordBatch, datatypes::SchemaRef},
    common::utils::normalize_float_zero,
    error::Result,
    physical_expr::PhysicalExpr,
    physical_expr_common::utils::evaluate_expressions_to_arrays,
    physical_plan::{
        ExecutionPlan, InputOrderMode,
        aggregates::{AggregateExec, AggregateMode},
    },
};
use functions::Function;
use spillmap::Error;
use states::MergeStates;

use crate::{
    blocking::{self, Format, Sink},
    node::{Batches, Operator},
    resources::{Task, Workspace},
    rows::{Records, RowCodec},
};

pub(crate) struct Aggregate(Arc<GroupFormat>);

impl Operator for Aggregate {
    type Stock = AggregateExec;

    const NAME: &'static str = "SpillmapAggregateExec";

    fn plan(stock: &AggregateExec) -> Result<Option<Self>> {
        // The stock node needs little memory for one group, for the top few, or for ordered input.
        let groups = stock.group_expr();
        let is_hashed = !groups.is_empty()
            && stock.limit_options().is_none()
            && *stock.input_order_mode() == InputOrderMode::Linear
            && stock.properties().output_ordering().is_none();
        // In a final stage, grouping sets have already become one more key column.
        let format = (is_hashed && groups.is_single()).then(|| GroupFormat::new(stock)).flatten();
        Ok(format.map(|format| Self(Arc::new(format))))
    }

    fn execute(&self, stock: &AggregateExec, task: Task) -> Result<Batches> {
        let input = stock.input().execute(task.partition, Arc::clone(&task.context))?;
        Ok(blocking::run(Arc::clone(&self.0), input, task))
    }
}

struct GroupFormat {
    schema: SchemaRef,
    expressions: Vec<Arc<dyn PhysicalExpr>>,
    functions: Vec<Function>,
    /// The input is the keys and then the state columns, not rows of a table.
    takes_states: bool,
    keys: RowCodec,
    states: RowCodec,
    combiner: MergeStates,
}

impl GroupFormat {
    /// Returns `None` for a stage, a function or a type that is not covered.
    fn new(stock: &AggregateExec) -> Option<Self> {
        let takes_states = match stock.mode() {
            AggregateMode::Final | AggregateMode::FinalPartitioned => true,
            AggregateMode::Single | AggregateMode::SinglePartitioned => false,
            AggregateMode::Partial | AggregateMode::PartialReduce => return None,
        };
        let calls = stock.aggr_expr().iter().zip(stock.filter_expr());
        let functions = calls.map(|(call, filter)| Function::new(call, filter.clone()));
        let functions: Vec<_> = functions.collect::<Option<_>>()?;

        let (schema, expressions) = (stock.schema(), stock.group_expr().input_exprs());
        let keys = RowCodec::of_fields(schema.fields().iter().take(expressions.len())).ok()?;
        let columns = || functions.iter().flat_map(Function::state_columns);
        let states = RowCodec::of_fields(columns().map(|(field, _)| field)).ok()?;
        let combiner = MergeStates::new(&states, columns())?;
        Some(Self { schema, expressions, functions, takes_states, keys, states, combiner })
    }
}

impl Format for GroupFormat {
    fn open(&self, workspace: &Workspace) -> Result<(Box<dyn Sink>, Records), Error> {
        // A fixed layout gives whole blocks of groups, which could overflow a dictionary's key
        // type. Such keys take the variable layout.
        let key_width = self.keys.width().filter(|_| self.max_rows() == usize::MAX);
        layouts::open(workspace, self.combiner.clone(), key_width.zip(self.states.width()))
    }

    fn encode(&self, batch: &RecordBatch, records: &mut Records) -> Result<()> {
        let keys = evaluate_expressions_to_arrays(&self.expressions, batch)?;
        let keys: Vec<_> = keys.iter().map(normalize_float_zero).collect();
        self.keys.encode(&keys, batch.num_rows(), &mut records.keys)?;
        let states = if self.takes_states {
            batch.columns()[keys.len()..].to_vec()
        } else {
            let states = self.functions.iter().map(|function| function.states_of(batch));
            states.collect::<Result<Vec<_>>>()?.concat()
        };
        self.states.encode(&states, batch.num_rows(), &mut records.values)
    }

    fn decode(&self, records: &Records) -> Result<RecordBatch> {
        let mut columns = self.keys.decode(&records.keys)?;
        let mut states = self.states.decode(&records.values)?.into_iter();
        for function in &self.functions {
            columns.push(function.results_of(&mut states)?);
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    fn max_rows(&self) -> usize {
        self.keys.max_rows()
    }
}
