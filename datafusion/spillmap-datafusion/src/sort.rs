//! The sort, on spillmap's [`Sorter`].
//!
//! A record's key is the sort expressions in Arrow's row format, whose bytes are in their order. Its
//! value is the columns that cannot be read back from the key.

use std::{sync::Arc, task::Waker};

use datafusion::{
    arrow::{
        array::RecordBatch,
        datatypes::{DataType, SchemaRef},
        row::{RowConverter, SortField},
    },
    error::Result,
    physical_expr::{PhysicalExpr, expressions::Column},
    physical_expr_common::utils::evaluate_expressions_to_arrays,
    physical_plan::{ExecutionPlan, ExecutionPlanProperties, sorts::sort::SortExec},
};
use spillmap::{Error, Sorted, Sorter, Step};

use crate::{
    blocking::{self, Format, Sink, Source},
    node::{Batches, Operator},
    resources::{Task, Workspace},
    rows::{Records, RowCodec, new_batch},
};

pub(crate) struct Sort(Arc<SortFormat>);

impl Operator for Sort {
    type Stock = SortExec;

    const NAME: &'static str = "SpillmapSortExec";

    fn plan(stock: &SortExec) -> Result<Option<Self>> {
        // With a fetch the stock node keeps only the top rows, and it passes sorted input through.
        if stock.fetch().is_some()
            || stock.input().equivalence_properties().ordering_satisfy(stock.expr().clone())?
        {
            return Ok(None);
        }
        // This fails only for a type that Arrow's row format lacks.
        Ok(SortFormat::new(stock).ok().map(|format| Self(Arc::new(format))))
    }

    fn execute(&self, stock: &SortExec, task: Task) -> Result<Batches> {
        let input = stock.input().execute(task.partition, Arc::clone(&task.context))?;
        Ok(blocking::run(Arc::clone(&self.0), input, task))
    }
}

struct SortFormat {
    schema: SchemaRef,
    expressions: Vec<Arc<dyn PhysicalExpr>>,
    keys: RowConverter,
    values: RowCodec,
    /// For each column, the sort expression that it is read back from, if it is not in the value.
    key_of_column: Vec<Option<usize>>,
}

impl SortFormat {
    fn new(stock: &SortExec) -> Result<Self> {
        let schema = stock.schema();
        let expressions: Vec<_> = stock.expr().iter().map(|by| Arc::clone(&by.expr)).collect();
        let types = expressions.iter().map(|expression| expression.data_type(&schema));
        let types = types.collect::<Result<Vec<_>>>()?;

        let mut key_of_column = vec![None; schema.fields().len()];
        if types.iter().all(is_decoded_unchanged) {
            for (key, expression) in expressions.iter().enumerate() {
                if let Some(column) = expression.downcast_ref::<Column>() {
                    key_of_column[column.index()] = Some(key);
                }
            }
        }
        let values = RowCodec::of_fields(in_value(schema.fields(), &key_of_column))?;
        let options = stock.expr().iter().map(|by| by.options);
        let keys =
            types.into_iter().zip(options).map(|(of, by)| SortField::new_with_options(of, by));
        let keys = RowConverter::new(keys.collect())?;
        Ok(Self { schema, expressions, keys, values, key_of_column })
    }
}

/// Whether a column comes back from Arrow's row format with the same type. A dictionary does not,
/// and any nested type may hold one.
fn is_decoded_unchanged(data_type: &DataType) -> bool {
    data_type.is_primitive() || data_type.is_string() || data_type.is_binary()
}

/// Those of `columns` that are in a record's value.
fn in_value<'a, T>(columns: &'a [T], keys: &[Option<usize>]) -> impl Iterator<Item = &'a T> {
    columns.iter().zip(keys).filter(|(_, key)| key.is_none()).map(|(column, _)| column)
}

impl Format for SortFormat {
    fn open(&self, workspace: &Workspace) -> Result<(Box<dyn Sink>, Records), Error> {
        let sorter =
            Sorter::builder(workspace.pool(), workspace.spill()).name(Sort::NAME).build()?;
        Ok((Box::new(sorter), Records::new(None)))
    }

    fn encode(&self, batch: &RecordBatch, records: &mut Records) -> Result<()> {
        let keys = evaluate_expressions_to_arrays(&self.expressions, batch)?;
        self.keys.convert_columns(&keys)?.iter().for_each(|key| records.keys.push(key.data()));
        let values: Vec<_> = in_value(batch.columns(), &self.key_of_column).cloned().collect();
        self.values.encode(&values, batch.num_rows(), &mut records.values)
    }

    fn decode(&self, records: &Records) -> Result<RecordBatch> {
        let mut keys = Vec::new();
        if self.key_of_column.iter().any(Option::is_some) {
            let parser = self.keys.parser();
            keys = self.keys.convert_rows(records.keys.iter().map(|key| parser.parse(key)))?;
        }
        let mut values = self.values.decode(&records.values)?.into_iter();
        let columns = self.key_of_column.iter().filter_map(|key| match key {
            Some(key) => Some(Arc::clone(&keys[*key])),
            None => values.next(),
        });
        new_batch(&self.schema, columns.collect(), records.keys.len())
    }

    fn max_rows(&self) -> usize {
        self.values.max_rows()
    }
}

impl Sink for Sorter {
    fn push(&mut self, records: &Records) -> Result<(), Error> {
        Ok(self.push_batch(records.iter())?)
    }

    fn evict(&mut self) -> Result<(), Error> {
        Sorter::evict(self)
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(Sorter::finish(*self)?))
    }
}

impl Source for Sorted {
    fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step, Error> {
        Sorted::step(self, bytes, waker)
    }

    fn take(&mut self, records: &mut Records) -> Result<bool, Error> {
        Ok(self.next_record()?.map(|record| records.push(record)).is_some())
    }
}
