//! Puts a join's results back in the order of their probe rows, which the planner relies on.

use std::sync::Arc;

use async_stream::try_stream;
use datafusion::{
    arrow::{
        array::{RecordBatch, UInt64Array},
        datatypes::SchemaRef,
    },
    error::Result,
    physical_plan::metrics::Time,
};
use spillmap::Sorter;

use crate::{
    node::Batches,
    resources::Workspace,
    rows::{RowCodec, Rows, new_batch},
};

pub(super) struct Reorder {
    /// Sorts by the number of the probe row. It is stable, so one probe row's results stay in the
    /// order of their build rows.
    sorter: Sorter,
    schema: SchemaRef,
    codec: RowCodec,
    rows: Rows,
    workspace: Workspace,
}

impl Reorder {
    pub(super) fn new(schema: &SchemaRef, workspace: &Workspace) -> Result<Self> {
        let codec = RowCodec::of_fields(schema.fields())?;
        let sorter = Sorter::new(workspace.pool(), workspace.spill());
        Ok(Self {
            sorter: sorter.map_err(|error| workspace.error(error))?,
            schema: Arc::clone(schema),
            rows: Rows::new(codec.width()),
            codec,
            workspace: workspace.clone(),
        })
    }

    pub(super) fn push(&mut self, batch: &RecordBatch, row_numbers: &UInt64Array) -> Result<()> {
        self.codec.encode(batch.columns(), batch.num_rows(), &mut self.rows)?;
        let keys = row_numbers.values().iter().map(|number| number.to_be_bytes());
        let pushed = self.sorter.push_batch(keys.zip(self.rows.iter()));
        pushed.map_err(|error| self.workspace.error(error))
    }

    pub(super) fn finish(self, time: Time) -> Batches {
        let Self { sorter, schema, codec, mut rows, workspace } = self;
        let max_rows = workspace.batch_rows.min(codec.max_rows());
        Box::pin(try_stream! {
            let error = |error| workspace.error(error);
            let mut sorted = sorter.finish().map_err(error)?;
            loop {
                rows.clear();
                while rows.len() < max_rows && rows.bytes().len() < workspace.batch_bytes {
                    sorted.ready().await.map_err(error)?;
                    let Some((_, row)) = sorted.next_record().map_err(error)? else { break };
                    rows.push(row);
                }
                if rows.len() == 0 {
                    break;
                }
                let timer = time.timer();
                let batch = new_batch(&schema, codec.decode(&rows)?, rows.len())?;
                timer.done();
                yield batch;
            }
        })
    }
}
