//! `join`: all threads build from the right file, probe with the left, and then share out what had
//! to wait: the rows that were spilled, and the unmatched rows of the right.
//!
//! Every thread ends a step before any starts the next, so no sibling has to wait for another.

mod format;

use std::slice;

use spillmap::{Answer, Join, JoinKind, Page, Probe, Remaining};

use crate::{
    args::{JoinArgs, Kind, Options},
    budget::Budget,
    failure::{Failure, Result},
    fields::{Columns, Field, Format},
    input::{Feeder, Files, Reader, Record, max_record_bytes},
    job::Job,
    output::Output,
    progress::Progress,
    report::{Stats, Work},
    threads::in_parallel,
};
use format::{Results, Value, Width};

struct Plan<'a> {
    args: &'a JoinArgs,
    format: Format,
    left: Side,
    right: Side,
}

struct Side {
    columns: Columns,
    value: Value,
    /// Whether results can lack this side, and then have empty fields for it.
    is_padded: bool,
}

/// The memory that a thread needs beside its join.
struct Scratch {
    feeder: Feeder,
    print_buffer: Page,
}

pub fn run(options: &Options, args: &JoinArgs) -> Result<Stats> {
    let (kind, [pads_left, pads_right]) = match args.kind {
        Kind::Inner => (JoinKind::Inner, [false, false]),
        Kind::Left => (JoinKind::ProbeOuter, [false, true]),
        Kind::Right => (JoinKind::BuildOuter, [true, false]),
        Kind::Full => (JoinKind::FullOuter, [true, true]),
        Kind::Semi => (JoinKind::ProbeSemi, [false, false]),
        Kind::Anti => (JoinKind::ProbeAnti, [false, false]),
    };
    let (left_value, right_value) = match args.kind {
        Kind::Semi | Kind::Anti => (Value::Row, Value::Nothing),
        _ => (Value::Rest, Value::Rest),
    };
    let keys = [&args.left_key, &args.right_key]
        .map(|own| if own.is_empty() { &args.fields.key } else { own });
    let format = args.fields.format(options, keys.into_iter().flatten())?;
    let [left, right] =
        keys.map(|key| Columns::keyed_by(if key.is_empty() { &[Field::FIRST] } else { key }));
    if left.key.len() != right.key.len() {
        let (left, right) = (left.key.len(), right.key.len());
        return Err(Failure::Usage(format!(
            "the key has {left} fields in LEFT and {right} in RIGHT: give -1 and -2 as many each"
        )));
    }
    let left = Side { columns: left, value: left_value, is_padded: pads_left };
    let right = Side { columns: right, value: right_value, is_padded: pads_right };
    let plan = Plan { args, format, left, right };

    let files = Files::check(&[args.left.clone(), args.right.clone()])?;
    let job = Job {
        shared_bytes: |budget: &Budget, _: &_| {
            let padding = if pads_left || pads_right { budget.max_line } else { 0 };
            Reader::bytes(budget, &plan.format) + padding
        },
        first_worker: |budget: &Budget| {
            let join = Join::builder(budget.pool(), &budget.spill, kind);
            Ok((
                join.max_record_bytes(plan.max_record_bytes(budget)).build()?,
                plan.scratch(budget)?,
            ))
        },
    };
    job.run(options, |budget, first| plan.work(budget, &files, first))
}

impl Plan<'_> {
    fn max_record_bytes(&self, budget: &Budget) -> usize {
        max_record_bytes(budget, self.left.columns.key.len())
    }

    fn scratch(&self, budget: &Budget) -> Result<Scratch> {
        let starts_with_key = |side: &Side| side.columns.key == [Field::FIRST];
        let only_splits_rows =
            !self.format.has_header && starts_with_key(&self.left) && starts_with_key(&self.right);
        let feeder = Feeder::new(budget, self.max_record_bytes(budget), !only_splits_rows)?;
        Ok(Scratch { feeder, print_buffer: budget.pool().page(budget.chunk_bytes)? })
    }

    fn work(&self, budget: &Budget, files: &Files, first: (Join, Scratch)) -> Result<Work> {
        let Self { args, format, left, right } = self;
        let progress = Progress::new(files.stored_bytes, files.has_stdin);
        let output = Output::new(&progress, budget.pool())?;
        let reader = Reader::new(budget, &progress, format)?;
        // LEFT is opened first in two cases. A detected separator of LEFT is the output's, and the
        // rows of RIGHT are stored with it. And LEFT's zstd window must be charged before the
        // join's reserves grow, unless RIGHT is packed too, and LEFT can reuse its decoder.
        let is_packed = |path| Files::check(slice::from_ref(path)).map(|file| file.is_packed());
        let is_early = format.detects() || is_packed(&args.left)? && !is_packed(&args.right)?;
        let early = is_early.then(|| reader.open_early(&args.left, &left.columns));
        let early = early.transpose()?;
        let right_layout = reader.open(slice::from_ref(&args.right), &right.columns)?;

        let threads = budget.add_threads(files.text_bytes)?;
        let mut workers = vec![first];
        for _ in 1..threads {
            let sibling = workers[0].0.sibling()?;
            workers.push((sibling, self.scratch(budget)?));
        }
        let right_width = Width::new(right.is_padded, right_layout.as_deref());
        let workers = in_parallel(workers, |(mut join, mut scratch)| {
            scratch.feeder.for_each_batch(&reader, &right.value, |batch| {
                Ok(join.push_batch(batch.inspect(|record| right_width.note(record)))?)
            })?;
            Ok((join.finish()?, scratch))
        })?;

        let left_layout = match early {
            Some(source) => source.map(|source| reader.resume(source)),
            None => reader.open(slice::from_ref(&args.left), &left.columns)?,
        };
        let (left_layout, right_layout) = (left_layout.as_deref(), right_layout.as_deref());
        let mut results =
            Results::new(reader.dialect(), format.has_header, left.value, left_layout);
        output.header(&results.header(left_layout, right_layout))?;
        let left_width = Width::new(left.is_padded, left_layout);
        results.pad(budget.pool(), &left_width, &right_width)?;
        let probed = in_parallel(workers, |worker| {
            self.probe(worker, &reader, &output, &results, |record| left_width.note(record))
        })?;
        let (printed, workers): (Vec<u64>, _) = probed.into_iter().unzip();
        let rows = reader.finish();
        progress.end_reading();

        // The widest left row is known only now. No result so far needed it, since unmatched right
        // rows come only from `remaining`.
        results.pad(budget.pool(), &left_width, &right_width)?;
        let printed_later = in_parallel(workers, |(mut remaining, mut print_buffer)| {
            let mut printer = output.printer(&mut print_buffer);
            while let Some(row) = remaining.next_row()? {
                results.print(&mut printer, &row)?;
            }
            printer.finish()
        })?;
        Ok(Work { rows, results: ("results", printed.iter().chain(&printed_later).sum()), threads })
    }

    /// Joins this thread's part of LEFT, and shows each record to `note`. Returns the number of
    /// results printed, and what it takes to print the others.
    fn probe(
        &self,
        (mut probe, Scratch { mut feeder, mut print_buffer }): (Probe, Scratch),
        reader: &Reader,
        output: &Output,
        results: &Results,
        note: impl Fn(&Record),
    ) -> Result<(u64, (Remaining, Page))> {
        let mut printer = output.printer(&mut print_buffer);
        feeder.for_each_batch(reader, &self.left.value, |batch| {
            let mut matches = probe.matches(batch.inspect(&note));
            while let Some(answer) = matches.next_answer()? {
                match answer {
                    Answer::Row(row) => results.print(&mut printer, &row)?,
                    Answer::Deferred(_) => {} // `finish` answers these.
                }
            }
            Ok(())
        })?;
        Ok((printer.finish()?, (probe.finish()?, print_buffer)))
    }
}
