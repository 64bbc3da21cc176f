//! `distinct --stream`: prints each row whose key is new as soon as it has been read.
//!
//! The keys are a `SpillMap`'s. Rows must come out in their order, so there is one thread. A batch
//! has only rows that have arrived, and is written out before more are read.

use std::path::PathBuf;

use spillmap::{Page, SpillMap};

use crate::{
    arena::Arena,
    args::Options,
    budget::Budget,
    failure::Result,
    fields::{Columns, Format},
    input::{Encoder, Fault, Feeder, Files, Reader, Record, Row, max_record_bytes},
    job::Job,
    key,
    output::Output,
    progress::Progress,
    report::{Stats, Work},
};

pub struct Stream<'a> {
    pub paths: &'a [PathBuf],
    pub format: Format,
    pub columns: Columns,
}

/// A key and its row. The map sees only the key.
struct KeyedRow<'a>(Record<'a>);

impl AsRef<[u8]> for KeyedRow<'_> {
    fn as_ref(&self) -> &[u8] {
        self.0.0
    }
}

impl Stream<'_> {
    pub fn run(&self, options: &Options) -> Result<Stats> {
        let files = Files::check(self.paths)?;
        let job = Job {
            shared_bytes: |budget: &Budget, _: &_| {
                Reader::bytes(budget, &self.format) + batch_bytes(budget)
            },
            first_worker: |budget: &Budget| {
                let max_record = max_record_bytes(budget, self.columns.key.len());
                let seen = SpillMap::builder(budget.pool(), &budget.spill);
                Ok((
                    seen.max_record_bytes(max_record).build()?,
                    Feeder::new(budget, max_record, !self.format.is_plain())?,
                    budget.pool().page(budget.chunk_bytes)?,
                ))
            },
        };
        job.run(options, |budget, worker| self.work(budget, &files, worker))
    }

    fn work(
        &self,
        budget: &Budget,
        files: &Files,
        (mut seen, mut feeder, mut print_buffer): (SpillMap, Feeder, Page),
    ) -> Result<Work> {
        let progress = Progress::new(files.stored_bytes, files.has_stdin);
        if files.stored_bytes.is_none() {
            // The line would stay for ever, among what the rest of the pipeline prints.
            progress.close();
        }
        let output = Output::new(&progress, budget.pool())?;
        let _batch = budget.pool().reserve(batch_bytes(budget))?;
        let reader = Reader::new(budget, &progress, &self.format)?.live();
        let layout = reader.open(self.paths, &self.columns)?;
        output.header(layout.as_ref().map_or(&[], |layout| &layout.header))?;

        let most_rows = batch_bytes(budget) / size_of::<KeyedRow>();
        let mut printer = output.printer(&mut print_buffer);
        feeder.for_each_batch(&reader, self, |batch| {
            let mut rows = Vec::with_capacity(most_rows);
            rows.extend(batch.take(most_rows).map(|record| (KeyedRow(record), [])));
            let mut printed = Ok(());
            seen.insert_if_absent_batch(&rows, |index, is_new| {
                if is_new && printed.is_ok() {
                    let (KeyedRow((key, row)), _) = rows[index];
                    printed = printer.line([if self.columns.key.is_empty() { key } else { row }]);
                }
            })?;
            printed.and_then(|()| printer.flush())
        })?;
        Ok(Work { rows: reader.finish(), results: ("groups", printer.finish()?), threads: 1 })
    }
}

/// The memory for the list of a batch's rows.
fn batch_bytes(budget: &Budget) -> usize {
    budget.chunk_bytes
}

impl Encoder for Stream<'_> {
    #[inline(always)]
    fn encode<'a>(&self, row: &Row<'a, '_>, arena: &mut Arena<'a>) -> Result<Record<'a>, Fault> {
        let key = key::of(row, arena)?;
        Ok((key, if self.columns.key.is_empty() { b"" } else { row.whole(arena)? }))
    }
}
