//! The loop that the aggregate and the sort share. Both take all their input, then give records.
//!
//! ```text
//!  batches ── Format::encode ──► keys, values ──► Sink ── finish ──► Source ── Format::decode ──► batches
//! ```
//!
//! [`Sink`] and [`Source`] hide which spillmap operator runs, and in which row layout.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use async_stream::try_stream;
use datafusion::{
    arrow::array::RecordBatch, error::Result, physical_plan::SendableRecordBatchStream,
};
use futures::TryStreamExt;
use spillmap::{Error, Step};

use crate::{
    node::Batches,
    resources::{Task, Workspace},
    rows::Records,
};

/// The work that a source does before the task yields.
const STEP_BYTES: usize = 256 << 10;

/// How a node's rows become records, and which operator takes them.
pub(crate) trait Format: Send + Sync + 'static {
    /// Makes the operator, and empty records of its layout.
    fn open(&self, workspace: &Workspace) -> Result<(Box<dyn Sink>, Records), Error>;

    /// Fills the empty `records` with the rows of `batch`.
    fn encode(&self, batch: &RecordBatch, records: &mut Records) -> Result<()>;

    fn decode(&self, records: &Records) -> Result<RecordBatch>;

    /// The most records that can be decoded at once.
    fn max_rows(&self) -> usize;
}

/// An operator that takes input.
pub(crate) trait Sink: Send {
    fn push(&mut self, records: &Records) -> Result<(), Error>;

    fn evict(&mut self) -> Result<(), Error>;

    fn finish(self: Box<Self>) -> Result<Box<dyn Source>, Error>;
}

/// An operator's cursor.
pub(crate) trait Source: Send {
    fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step, Error>;

    /// Adds the next record to `records`, or the next block of a fixed layout. At the end it
    /// returns `false`.
    fn take(&mut self, records: &mut Records) -> Result<bool, Error>;

    /// Takes records until there are `rows` or `bytes` of them, and returns whether more may follow.
    fn poll_fill(
        &mut self,
        records: &mut Records,
        (rows, bytes): (usize, usize),
        context: &Context<'_>,
    ) -> Poll<Result<bool, Error>> {
        while records.keys.len() < rows && records.bytes() < bytes {
            if self.step(STEP_BYTES, context.waker())? != Step::Ready {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            if !self.take(records)? {
                return Poll::Ready(Ok(false));
            }
        }
        Poll::Ready(Ok(true))
    }
}

/// Runs one partition of a node.
pub(crate) fn run(
    format: Arc<impl Format>,
    mut input: SendableRecordBatchStream,
    task: Task,
) -> Batches {
    Box::pin(try_stream! {
        // The operator is made at the first batch, so it holds no memory while the nodes below work.
        let Some(first) = input.try_next().await? else { return };
        let workspace = task.workspace()?;
        let fail = |error| workspace.error(error);
        let (mut sink, mut records) = format.open(&workspace).map_err(fail)?;

        let mut next = Some(first);
        while let Some(batch) = next.take() {
            let timer = task.elapsed_compute().timer();
            format.encode(&batch, &mut records)?;
            sink.push(&records).map_err(fail)?;
            if task.always_spill {
                sink.evict().map_err(fail)?;
            }
            records.clear();
            drop((batch, timer));
            workspace.after_batch().await;
            next = input.try_next().await?;
        }
        drop(input);

        let timer = task.elapsed_compute().timer();
        let mut source = Some(sink.finish().map_err(fail)?);
        drop(timer);
        let most_rows = workspace.batch_rows.min(format.max_rows());
        while let Some(cursor) = &mut source {
            let has_more = poll_fn(|context| {
                let _timer = task.elapsed_compute().timer();
                cursor.poll_fill(&mut records, (most_rows, workspace.batch_bytes), context)
            });
            if !has_more.await.map_err(fail)? {
                // Free the operator before yielding the last batch, for which the node above may
                // need the memory.
                source = None;
            }
            let timer = task.elapsed_compute().timer();
            let batch = format.decode(&records)?;
            records.clear();
            drop(timer);
            if batch.num_rows() > 0 {
                yield batch;
            }
            task.memory.leave_room();
        }
    })
}
