//! `count` and `distinct`: each thread feeds an aggregator, and then takes a share of the groups.
//!
//! A [`Grouping`] says what is kept of a key's rows, and how it is printed. The groups are printed as
//! they come, or merged in the order of their keys, or put through sorters by their rank.
//! `distinct --stream` cannot wait for the end of its input, and has a file of its own.

mod combiner;
mod count;
mod distinct;
mod statistics;
mod stream;

use std::path::PathBuf;

use spillmap::{Aggregator, Groups, Page, Sorted, Sorter, combine::Combiner};

use crate::{
    arena::Arena,
    args::Options,
    budget::Budget,
    dialect::Dialect,
    failure::Result,
    fields::{Columns, Format},
    input::{Encoder, Feeder, Files, Layout, Lines, Reader, Record, max_record_bytes},
    job::Job,
    output::{Output, Printer},
    progress::Progress,
    report::{Stats, Work},
    sort::print_merged,
    threads::{Helper, in_parallel, with_helpers},
};
use combiner::Keeps;
pub use count::count;
pub use distinct::distinct;

/// What a subcommand keeps of each key, and prints.
trait Grouping: Encoder {
    /// Whether a row's record is the row and an empty value.
    fn takes_rows_as_they_are(&self) -> bool;

    fn header(&self, first: &Layout) -> Vec<u8>;

    fn print(&self, printer: &mut Printer, dialect: &Dialect, group: Record) -> Result<()>;

    /// A record that has all of `group`, and whose key gives its place in [`Order::Ranked`].
    fn rank<'a>(&self, group: Record<'a>, arena: &mut Arena<'a>) -> Record<'a>;

    fn print_ranked(&self, printer: &mut Printer, dialect: &Dialect, ranked: Record) -> Result<()>;
}

/// The order in which groups are printed.
#[derive(Clone, Copy)]
enum Order {
    Any,
    Key,
    Ranked { top: Option<u64> },
}

struct Plan<'a> {
    paths: &'a [PathBuf],
    format: Format,
    columns: Columns,
    order: Order,
}

/// All that one thread needs to group its rows.
struct Worker<A, S> {
    /// First an `Aggregator`, and then its `Groups`.
    aggregator: A,
    /// First a `Feeder`, and then a page for one record.
    scratch: S,
    print_buffer: Page,
}

type Feeding<C> = Worker<Aggregator<C>, Feeder>;
type Printing<C> = Worker<Groups<C>, Page>;

impl Plan<'_> {
    fn run<G: Grouping, C: Combiner + Clone>(
        &self,
        options: &Options,
        grouping: &G,
        combiner: C,
    ) -> Result<Stats> {
        let files = Files::check(self.paths)?;
        // A sorter is made here only to be measured. It is needed once the reader has been freed.
        let job = Job {
            shared_bytes: |budget: &Budget, (_, sorter): &(Feeding<C>, Option<Sorter>)| {
                let sorter_bytes = sorter.as_ref().map_or(0, |sorter| sorter.usage().used);
                Reader::bytes(budget, &self.format).saturating_sub(sorter_bytes)
            },
            first_worker: |budget: &Budget| {
                let aggregator =
                    Aggregator::builder(budget.pool(), &budget.spill, combiner.clone());
                let aggregator =
                    aggregator.max_record_bytes(self.max_group_bytes(budget)).build()?;
                let is_ranked = matches!(self.order, Order::Ranked { .. });
                let sorter = is_ranked.then(|| self.sorter(budget)).transpose()?;
                Ok((self.worker(budget, grouping, aggregator)?, sorter))
            },
        };
        job.run(options, |budget, (first, sorter)| {
            let sorter_bytes = sorter.map_or(0, |sorter| sorter.usage().used + budget.chunk_bytes);
            self.work(budget, &files, grouping, first, sorter_bytes)
        })
    }

    /// The longest key with its state and its rank. The count, the rank and each statistic's slot
    /// are allowed the same slack as one more field of the record.
    fn max_group_bytes(&self, budget: &Budget) -> usize {
        max_record_bytes(budget, self.columns.fields().count() + self.columns.numbers.len() + 2)
    }

    fn is_plain(&self, grouping: &impl Grouping) -> bool {
        self.format.is_plain() && grouping.takes_rows_as_they_are()
    }

    fn worker<C: Combiner>(
        &self,
        budget: &Budget,
        grouping: &impl Grouping,
        aggregator: Aggregator<C>,
    ) -> Result<Feeding<C>> {
        let max_record = max_record_bytes(budget, self.columns.fields().count());
        let scratch = Feeder::new(budget, max_record, !self.is_plain(grouping))?;
        Ok(Worker { aggregator, scratch, print_buffer: budget.pool().page(budget.chunk_bytes)? })
    }

    /// The first sorter for [`Order::Ranked`].
    fn sorter(&self, budget: &Budget) -> Result<Sorter> {
        let sorter = Sorter::builder(budget.pool(), &budget.spill)
            .max_record_bytes(self.max_group_bytes(budget));
        Ok(match self.order {
            Order::Ranked { top: Some(top) } => sorter.limit(top).build(),
            _ => sorter.build(),
        }?)
    }

    fn work<G: Grouping, C: Combiner + Clone>(
        &self,
        budget: &Budget,
        files: &Files,
        grouping: &G,
        first: Feeding<C>,
        sorter_bytes: usize,
    ) -> Result<Work> {
        let progress = Progress::new(files.stored_bytes, files.has_stdin);
        let output = Output::new(&progress, budget.pool())?;
        let reader = Reader::new(budget, &progress, &self.format)?;
        let layout = reader.open(self.paths, &self.columns)?;

        let threads = budget.add_threads(files.text_bytes)?;
        // Aggregators enlarge their reserves into free memory, and would leave none for the sorters.
        let reader_bytes = Reader::bytes(budget, &self.format);
        let for_sorters =
            budget.pool().reserve((threads * sorter_bytes).saturating_sub(reader_bytes))?;
        let mut workers = vec![first];
        for _ in 1..threads {
            let sibling = workers[0].aggregator.sibling()?;
            workers.push(self.worker(budget, grouping, sibling)?);
        }
        let workers = in_parallel(workers, |worker| self.feed(&reader, grouping, worker))?;
        let (dialect, rows) = (reader.dialect(), reader.finish());
        drop(for_sorters);
        progress.end_reading();

        if let Some(layout) = layout.filter(|_| self.format.has_header) {
            output.header(&grouping.header(&layout))?;
        }
        let print = |printer: &mut Printer, group: Record| grouping.print(printer, &dialect, group);
        let groups = match self.order {
            Order::Any => print_as_they_come(workers, &output, print)?,
            Order::Key => print_by_key(workers, &output, print)?,
            Order::Ranked { .. } => {
                let mut sorters = vec![self.sorter(budget)?];
                for _ in 1..threads {
                    let sibling = sorters[0].sibling()?;
                    sorters.push(sibling);
                }
                let workers = workers.into_iter().zip(sorters).collect();
                let ranked =
                    in_parallel(workers, |(worker, sorter)| rank(grouping, worker, sorter))?;
                let (cursors, groups, mut buffers): (_, Vec<u64>, Vec<_>) =
                    ranked.into_iter().collect();
                print_merged(cursors, output.printer(&mut buffers[0]), |printer, ranked| {
                    grouping.print_ranked(printer, &dialect, ranked)
                })?;
                groups.iter().sum()
            }
        };
        Ok(Work { rows, results: ("groups", groups), threads })
    }

    /// Pushes this thread's part of the input.
    fn feed<G: Grouping, C: Combiner>(
        &self,
        reader: &Reader,
        grouping: &G,
        worker: Feeding<C>,
    ) -> Result<Printing<C>> {
        let Worker { mut aggregator, scratch: mut feeder, print_buffer } = worker;
        if self.is_plain(grouping) {
            feeder.for_each_chunk(reader, |lines| push_lines(&mut aggregator, lines))
        } else {
            feeder.for_each_batch(reader, grouping, |batch| Ok(aggregator.push_batch(batch)?))
        }?;
        let aggregator = match self.order {
            Order::Key => aggregator.finish_sorted(),
            Order::Any | Order::Ranked { .. } => aggregator.finish(),
        }?;
        Ok(Worker { aggregator, scratch: feeder.into_scratch(), print_buffer })
    }
}

/// This is not a part of `feed`, where it would be compiled once for each [`Grouping`].
fn push_lines<C: Combiner>(aggregator: &mut Aggregator<C>, lines: Lines) -> Result<()> {
    Ok(aggregator.push_batch(lines.map(|line| (line, [])))?)
}

/// Each thread prints its own groups. Returns the number of groups.
fn print_as_they_come<C: Combiner>(
    workers: Vec<Printing<C>>,
    output: &Output,
    print: impl Fn(&mut Printer, Record) -> Result<()> + Sync,
) -> Result<u64> {
    let printed = in_parallel(workers, |mut worker| {
        drop(worker.scratch);
        let mut printer = output.printer(&mut worker.print_buffer);
        while let Some(group) = worker.aggregator.next_record()? {
            print(&mut printer, group)?;
        }
        printer.finish()
    })?;
    Ok(printed.iter().sum())
}

/// Prints the threads' sorted groups in one order. Returns the number of groups.
fn print_by_key<C: Combiner>(
    workers: Vec<Printing<C>>,
    output: &Output,
    print: impl Fn(&mut Printer, Record) -> Result<()>,
) -> Result<u64> {
    let parts = workers.into_iter().map(|worker| (worker.aggregator, worker.print_buffer));
    let (cursors, mut buffers): (Vec<_>, Vec<_>) = parts.unzip();
    let mut groups = Groups::merge(cursors)?;
    let helpers = (1..buffers.len()).map(|_| Box::pin(groups.read_ahead()) as Helper).collect();
    let print_all = move || {
        let mut printer = output.printer(&mut buffers[0]);
        while let Some(group) = groups.next_record()? {
            print(&mut printer, group)?;
        }
        printer.finish()
    };
    with_helpers(helpers, Box::new(print_all))
}

/// Sorts a thread's groups by rank. Returns them, their number, and the thread's print buffer.
fn rank<G: Grouping, C: Combiner>(
    grouping: &G,
    worker: Printing<C>,
    mut sorter: Sorter,
) -> Result<(Sorted, u64, Page)> {
    let Worker { aggregator: mut groups, mut scratch, print_buffer } = worker;
    let mut seen = 0;
    while let Some(group) = groups.next_record()? {
        let (key, value) = grouping.rank(group, &mut Arena::new(&mut scratch));
        sorter.push(key, value)?;
        seen += 1;
    }
    drop(groups);
    Ok((sorter.finish()?, seen, print_buffer))
}
