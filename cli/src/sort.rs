//! `sort`: each thread feeds a sorter, and their records are merged.
//!
//! A whole row that is compared by its bytes is its own key. Otherwise the row is the value, and the
//! key is made so that the order of its bytes is the order that was asked for.

use std::mem;

use spillmap::{Page, Sorted, Sorter};

use crate::{
    arena::Arena,
    args::{Options, SortArgs},
    budget::Budget,
    failure::Result,
    fields::{Columns, Field, Format},
    input::{Encoder, Fault, Feeder, Files, Reader, Record, Row, max_record_bytes},
    job::Job,
    key,
    number::Decimal,
    output::{Output, Printer},
    progress::Progress,
    report::{Stats, Work},
    threads::{Helper, in_parallel, with_helpers},
};

struct Plan<'a> {
    args: &'a SortArgs,
    format: Format,
    /// With `--numeric`, the key's fields are its numbers.
    columns: Columns,
}

pub fn run(options: &Options, args: &SortArgs) -> Result<Stats> {
    let mut columns = Columns::keyed_by(&args.fields.key);
    let mut format = args.fields.format(options, columns.fields())?;
    format.decimal_mark = args.decimal.mark();
    if args.numeric {
        let key = mem::take(&mut columns.key);
        columns.numbers = if key.is_empty() { vec![Field::FIRST] } else { key };
    }
    let (plan, files) = (Plan { args, format, columns }, Files::check(&args.files)?);
    let job = Job {
        shared_bytes: |budget: &Budget, _: &_| Reader::bytes(budget, &plan.format),
        first_worker: |budget: &Budget| {
            Ok((
                plan.sorter(budget)?,
                plan.feeder(budget)?,
                budget.pool().page(budget.chunk_bytes)?,
            ))
        },
    };
    job.run(options, |budget, first| plan.work(budget, &files, first))
}

impl Plan<'_> {
    fn rows_are_keys(&self) -> bool {
        self.columns.key.is_empty() && self.columns.numbers.is_empty()
    }

    fn is_plain(&self) -> bool {
        self.rows_are_keys() && self.format.is_plain()
    }

    fn max_record_bytes(&self, budget: &Budget) -> usize {
        max_record_bytes(budget, self.columns.fields().count())
    }

    fn sorter(&self, budget: &Budget) -> Result<Sorter> {
        let sorter = Sorter::builder(budget.pool(), &budget.spill)
            .max_record_bytes(self.max_record_bytes(budget));
        Ok(match self.rows_are_keys() && self.args.reverse {
            true => sorter.order(|one, other| other.cmp(one)).build(),
            false => sorter.build(),
        }?)
    }

    fn feeder(&self, budget: &Budget) -> Result<Feeder> {
        Feeder::new(budget, self.max_record_bytes(budget), !self.is_plain())
    }

    fn work(
        &self,
        budget: &Budget,
        files: &Files,
        (sorter, feeder, mut print_buffer): (Sorter, Feeder, Page),
    ) -> Result<Work> {
        let progress = Progress::new(files.stored_bytes, files.has_stdin);
        let output = Output::new(&progress, budget.pool())?;
        let reader = Reader::new(budget, &progress, &self.format)?;
        let layout = reader.open(&self.args.files, &self.columns)?;

        let threads = budget.add_threads(files.text_bytes)?;
        let mut workers = vec![(sorter, feeder)];
        for _ in 1..threads {
            let sibling = workers[0].0.sibling()?;
            workers.push((sibling, self.feeder(budget)?));
        }
        let keys = Keys { plan: self, has_position: threads > 1 };
        let cursors = in_parallel(workers, |(mut sorter, mut feeder)| {
            if self.is_plain() {
                feeder.for_each_chunk(&reader, |lines| {
                    Ok(sorter.push_batch(lines.map(|line| (line, [])))?)
                })
            } else {
                feeder.for_each_batch(&reader, &keys, |batch| Ok(sorter.push_batch(batch)?))
            }?;
            Ok(sorter.finish()?)
        })?;
        let rows = reader.finish();
        progress.end_reading();

        output.header(layout.as_ref().map_or(&[], |layout| &layout.header))?;
        let (printer, rows_are_keys) = (output.printer(&mut print_buffer), self.rows_are_keys());
        let printed = print_merged(cursors, printer, |printer, (key, value)| {
            printer.line([if rows_are_keys { key } else { value }])
        })?;
        Ok(Work { rows, results: ("results", printed), threads })
    }
}

/// Prints the records of sibling sorters in one order. Returns the number of lines.
pub fn print_merged(
    cursors: Vec<Sorted>,
    mut printer: Printer,
    print: impl Fn(&mut Printer, Record) -> Result<()>,
) -> Result<u64> {
    let (threads, mut sorted) = (cursors.len(), Sorted::merge(cursors)?);
    let helpers = (1..threads).map(|_| Box::pin(sorted.read_ahead()) as Helper).collect();
    let print_all = move || {
        while let Some(record) = sorted.next_record()? {
            print(&mut printer, record)?;
        }
        printer.finish()
    };
    with_helpers(helpers, Box::new(print_all))
}

struct Keys<'a> {
    plan: &'a Plan<'a>,
    /// Whether a key ends with its row's position. One sorter is stable without that, but several
    /// take chunks in turn, and their merge would put equal keys out of order.
    has_position: bool,
}

impl Encoder for Keys<'_> {
    #[inline]
    fn encode<'a>(&self, row: &Row<'a, '_>, arena: &mut Arena<'a>) -> Result<Record<'a>, Fault> {
        if self.plan.rows_are_keys() {
            return Ok((row.whole(arena)?, b""));
        }
        let SortArgs { reverse, ref fields, .. } = *self.plan.args;
        for &column in &row.layout.key {
            key::push_ended(&row.layout.dialect, row.cell(column), arena);
        }
        // To reverse the order, the whole key is inverted. What must not be reversed, the place of
        // empty cells and the position, is inverted here too.
        let undo = if reverse { u64::MAX } else { 0 };
        for index in 0..row.layout.numbers.len() {
            let number = if fields.key.is_empty() { first_word(row) } else { row.number(index) }?;
            arena.push(&number.map_or([!undo as u8; _], Decimal::ordered));
        }
        if self.has_position {
            arena.push(&(row.position ^ undo).to_be_bytes());
        }
        let key = arena.take()?;
        if reverse {
            key.iter_mut().for_each(|byte| *byte = !*byte);
        }
        Ok((key, row.whole(arena)?))
    }
}

/// The number that starts a row, as in the output of `count`, `du` and `uniq -c`.
fn first_word(row: &Row) -> Result<Option<Decimal>, Fault> {
    let cell = row.layout.dialect.inside(row.cell(row.layout.numbers[0].0));
    let mut words = cell.trim_ascii_start().split(u8::is_ascii_whitespace);
    row.number_in(0, words.next().unwrap_or_default())
}
