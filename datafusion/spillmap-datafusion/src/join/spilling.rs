//! Feeds both sides to spillmap's join, and turns its results into batches.

use std::sync::{Arc, Mutex, PoisonError};

use async_stream::try_stream;
use datafusion::{
    arrow::{
        array::{AsArray, BooleanArray, RecordBatch},
        compute::filter_record_batch,
        datatypes::UInt8Type,
    },
    common::{cast::as_boolean_array, internal_datafusion_err},
    error::{DataFusionError, Result},
    physical_plan::{
        ExecutionPlan, SendableRecordBatchStream,
        coalesce_partitions::CoalescePartitionsExec,
        joins::{HashJoinExec, utils::JoinFilter},
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use spillmap::{Error, Join, Pairs};
use tokio::task::coop::consume_budget;

use super::{
    encoding::{BUILD, Encoder, Encoding, PROBE},
    layouts::{self, AnyJoin, AnyProbe, Cursor},
    order::Reorder,
    results::Results,
};
use crate::{
    node::Batches,
    resources::{Task, Workspace},
    rows::{Widths, new_batch},
};

/// The rows that are encoded at once. They stay in the cache until the join has taken them.
const SLICE_ROWS: usize = 2048;

/// What the build side and its probes share.
#[derive(Clone)]
struct Context {
    encoding: Arc<Encoding>,
    widths: Widths,
    workspace: Workspace,
    /// Why the filter failed, since spillmap's error holds only a number.
    filter_failure: Arc<Mutex<Option<DataFusionError>>>,
}

impl Context {
    fn error(&self, error: Error) -> DataFusionError {
        let cause = self.filter_failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        cause.unwrap_or_else(|| self.workspace.error(error))
    }
}

pub(super) struct SpillingBuild {
    join: Box<dyn AnyJoin>,
    encoder: Encoder,
    context: Context,
    task: Task,
}

impl SpillingBuild {
    pub(super) fn new(encoding: &Arc<Encoding>, task: &Task) -> Result<Self> {
        // A fixed layout gives many results at once, which could be more than can be decoded.
        let (widths, new_join) =
            layouts::choose(encoding.widths().filter(|_| encoding.max_rows() == usize::MAX));
        let (encoding, workspace) = (Arc::clone(encoding), task.workspace()?);
        let context = Context { encoding, widths, workspace, filter_failure: Arc::default() };

        let Context { encoding, workspace, filter_failure, .. } = &context;
        let mut options = Join::builder(workspace.pool(), workspace.spill(), encoding.kind);
        if let Some((filter, sources)) = encoding.filter.clone() {
            let (encoding, failure) = (Arc::clone(encoding), Arc::clone(filter_failure));
            options = options.batch_filter(move |pairs, matches| {
                let results =
                    Results::new(&encoding, sources.clone(), widths, usize::MAX, usize::MAX);
                apply_filter(&filter, results, pairs, matches).map_err(|cause| {
                    *failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
                    0
                })
            });
        }
        let join = new_join(options).map_err(|error| context.error(error))?;
        Ok(Self { join, encoder: Encoder::new(widths), context, task: task.clone() })
    }

    pub(super) async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let Self { join, encoder, context, task } = self;
        for slice in slices(batch) {
            let _timer = task.elapsed_compute().timer();
            encoder.encode(&context.encoding.sides[BUILD], &slice)?;
            join.push(&encoder.records).map_err(|error| context.error(error))?;
        }
        if task.always_spill {
            join.evict().map_err(|error| context.error(error))?;
        }
        context.workspace.after_batch().await;
        Ok(())
    }

    /// Ends the build side, which `partitions` partitions will probe.
    pub(super) fn finish(self, partitions: usize) -> Result<SpillingJoin> {
        let _timer = self.task.elapsed_compute().timer();
        let probe = self.join.finish().map_err(|error| self.context.error(error))?;
        let unstarted = Mutex::new((Some(probe), partitions));
        Ok(SpillingJoin { context: self.context, partitions, unstarted })
    }
}

fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let len = batch.num_rows();
    (0..len).step_by(SLICE_ROWS).map(move |start| batch.slice(start, SLICE_ROWS.min(len - start)))
}

/// Sets each of `matches` to whether `filter` is true of that pair.
fn apply_filter(
    filter: &JoinFilter,
    mut results: Results,
    mut pairs: Pairs<'_>,
    matches: &mut [bool],
) -> Result<()> {
    let mut matches = matches.iter_mut();
    while pairs.len() > 0 {
        while !results.is_full()
            && let Some(pair) = pairs.next()
        {
            results.push(pair.key, [Some(pair.build), Some(pair.probe)], true);
        }
        let len = results.len();
        let batch = new_batch(filter.schema(), results.take()?, len)?;
        let verdicts = filter.expression().evaluate(&batch)?.into_array(len)?;
        for (verdict, is_match) in as_boolean_array(&verdicts)?.iter().zip(&mut matches) {
            *is_match = verdict == Some(true);
        }
    }
    Ok(())
}

pub(super) struct SpillingJoin {
    context: Context,
    partitions: usize,
    /// The original probe, and the number of partitions that have yet to start. The last to start
    /// takes the original, and the others take siblings of it.
    unstarted: Mutex<(Option<Box<dyn AnyProbe>>, usize)>,
}

impl SpillingJoin {
    pub(super) fn execute(&self, stock: &HashJoinExec, task: Task) -> Result<Batches> {
        let context = Arc::clone(&task.context);
        // The join types that do not keep the probe side's order are those that track which build
        // rows matched. They must see every probe row, so partition 0 probes for all.
        let runs_alone = self.partitions > 1 && !stock.maintains_input_order()[PROBE];
        let input = match (runs_alone, task.partition) {
            (false, partition) => stock.right().execute(partition, context)?,
            (true, 0) => {
                CoalescePartitionsExec::new(Arc::clone(stock.right())).execute(0, context)?
            }
            (true, _) => return Ok(stream::empty().boxed()),
        };
        let probe = self.take_probe(runs_alone)?;
        let fetch = stock.fetch().unwrap_or(usize::MAX);
        Ok(limit(join(probe, input, Output::new(self.context.clone(), task, fetch)), fetch))
    }

    fn take_probe(&self, runs_alone: bool) -> Result<Box<dyn AnyProbe>> {
        let mut unstarted = self.unstarted.lock().unwrap_or_else(PoisonError::into_inner);
        let (first, partitions) = &mut *unstarted;
        *partitions -= 1;
        match first.take_if(|_| runs_alone || *partitions == 0) {
            Some(first) => Ok(first),
            None => {
                let first = first.as_ref().ok_or_else(|| internal_datafusion_err!("no probe"))?;
                first.sibling().map_err(|error| self.context.error(error))
            }
        }
    }
}

/// Probes with all of `input`.
fn join(
    mut probe: Box<dyn AnyProbe>,
    mut input: SendableRecordBatchStream,
    mut output: Output,
) -> Batches {
    let (context, time) = (output.context.clone(), output.task.elapsed_compute().clone());
    Box::pin(try_stream! {
        let (encoding, mut encoder) = (&context.encoding, Encoder::new(context.widths));
        while let Some(batch) = input.try_next().await? {
            for slice in slices(&batch) {
                let timer = time.timer();
                encoder.encode(&encoding.sides[PROBE], &slice)?;
                timer.done();
                // `x NOT IN (…, NULL)` is never true.
                if encoding.is_null_aware && encoder.has_seen_null_key {
                    return;
                }
                let mut matches = probe.matches(&encoder.records);
                while let Some(batch) = output.next(&mut *matches).await? {
                    yield batch;
                }
            }
            context.workspace.after_batch().await;
        }
        // The nodes below are done, so their memory can serve the spilled partitions.
        drop(input);
        // `NULL NOT IN (…)` is true only if the list is empty.
        output.keeps_null_keys = encoder.rows_seen == 0;

        let mut remaining = probe.finish().map_err(|error| context.error(error))?;
        while let Some(batch) = output.next(&mut *remaining).await? {
            yield batch;
        }
        if let Some(batch) = output.flush(&*remaining)? {
            yield batch;
        }
        if let Some(reorder) = output.reorder {
            for await batch in reorder.finish(time) {
                yield batch?;
            }
        }
    })
}

/// Ends `batches` after `rows` rows.
fn limit(mut batches: Batches, mut rows: usize) -> Batches {
    Box::pin(try_stream! {
        while rows > 0 {
            let Some(batch) = batches.try_next().await? else { break };
            let batch = batch.slice(0, batch.num_rows().min(rows));
            rows -= batch.num_rows();
            yield batch;
        }
    })
}

/// Makes batches of one partition's results.
struct Output {
    context: Context,
    task: Task,
    /// Decodes to the output's columns, and then the probe row's number or the build row's tag, if
    /// the encoding has one.
    results: Results,
    /// If the join has promised the probe side's order, this sorts the results that come after its
    /// first spill.
    reorder: Option<Reorder>,
    /// Whether a null-aware join gives the build rows whose key is null.
    keeps_null_keys: bool,
}

impl Output {
    fn new(context: Context, task: Task, fetch: usize) -> Self {
        let Context { encoding, widths, workspace, .. } = &context;
        let extra = encoding.row_number.or(encoding.build_tag);
        let sources = encoding.output.iter().copied().chain(extra).collect();
        let max_rows = workspace.batch_rows.min(fetch);
        let results = Results::new(encoding, sources, *widths, max_rows, workspace.batch_bytes);
        Self { context, task, results, reorder: None, keeps_null_keys: false }
    }

    /// The next full batch, or `None` once `cursor` has ended.
    async fn next(&mut self, cursor: &mut (dyn Cursor + '_)) -> Result<Option<RecordBatch>> {
        loop {
            let timer = self.task.elapsed_compute().timer();
            let has_more = cursor.fill(&mut self.results);
            timer.done();
            if !has_more.map_err(|error| self.context.error(error))? {
                return Ok(None);
            }
            if self.results.is_full()
                && let Some(batch) = self.flush(cursor)?
            {
                return Ok(Some(batch));
            }
            consume_budget().await;
        }
    }

    /// Makes a batch of the results so far. Returns `None` if it is empty, or has gone to
    /// `reorder`.
    fn flush(&mut self, cursor: &dyn Cursor) -> Result<Option<RecordBatch>> {
        let _timer = self.task.elapsed_compute().timer();
        let Context { encoding, workspace, .. } = &self.context;
        let len = self.results.len();
        let mut columns = self.results.take()?;
        let extra = columns.split_off(encoding.output.len());
        let mut batch = new_batch(&encoding.schema, columns, len)?;

        // Until the first spill no probe row is deferred, so all results so far are in order.
        if encoding.row_number.is_some() && cursor.usage().spill_count > 0 {
            let reorder = match &mut self.reorder {
                Some(reorder) => reorder,
                none => none.insert(Reorder::new(&encoding.schema, workspace)?),
            };
            reorder.push(&batch, extra[0].as_primitive())?;
            return Ok(None);
        }
        if encoding.build_tag.is_some() && !self.keeps_null_keys {
            let tags = extra[0].as_primitive::<UInt8Type>();
            batch = filter_record_batch(&batch, &BooleanArray::from_unary(tags, |tag| tag == 0))?;
        }
        Ok(Some(batch).filter(|batch| batch.num_rows() > 0))
    }
}
