//! `count` and `distinct`: each thread feeds an aggregator, and then takes a share of the groups.

mod merge;
mod rank;
mod shortlist;

use std::path::PathBuf;

use spillmap::{Aggregator, Groups, Page, combine::Combiner};

use crate::{
    args::{Options, Order},
    budget::Budget,
    failure::Result,
    input::{Files, Reader},
    job::Job,
    output::{Output, Printer},
    progress::Progress,
    report::{Stats, Work},
    threads::in_parallel,
};
use merge::Merge;
use rank::Ranking;

/// The memory that a thread needs beside its aggregator.
struct Scratch {
    /// Holds chunks of input, and after that one record at a time.
    buffer: Page,
    print_buffer: Page,
    ranking: Option<Ranking>,
}

impl Scratch {
    fn new(budget: &Budget, order: Order) -> Result<Self> {
        let ranking = match order {
            Order::Count { top } => Some(Ranking::new(budget, top)?),
            Order::Any | Order::Line => None,
        };
        let print_buffer = budget.pool().page(budget.chunk_bytes)?;
        Ok(Self { buffer: Reader::buffer(budget)?, print_buffer, ranking })
    }
}

pub fn run<C>(options: &Options, paths: &[PathBuf], combiner: C, order: Order) -> Result<Stats>
where
    C: Combiner + Copy,
{
    let files = Files::check(paths)?;
    let job = Job {
        shared_bytes: |budget: &Budget| Reader::bytes(budget, None),
        first_worker: |budget: &Budget| {
            let aggregator = Aggregator::builder(budget.pool(), &budget.spill, combiner)
                .max_record_bytes(budget.max_line + size_of::<u64>())
                .build()?;
            Ok((aggregator, Scratch::new(budget, order)?))
        },
    };
    job.run(options, |budget, first| work(budget, paths, &files, first, order))
}

fn work<C: Combiner + Copy>(
    budget: &Budget,
    paths: &[PathBuf],
    files: &Files,
    first: (Aggregator<C>, Scratch),
    order: Order,
) -> Result<Work> {
    let progress = Progress::new(files.stored_bytes, files.has_stdin);
    let output = Output::new(&progress)?;
    let reader = Reader::new(budget, &progress, None)?;
    reader.open(paths)?;

    let threads = budget.add_threads(files.text_bytes)?;
    let mut workers = vec![first];
    for _ in 1..threads {
        let sibling = workers[0].0.sibling()?;
        workers.push((sibling, Scratch::new(budget, order)?));
    }
    let workers = in_parallel(workers, |(mut aggregator, mut scratch)| {
        reader.for_each_chunk(&mut scratch.buffer, |lines| {
            Ok(aggregator.push_batch(lines.map(|line| (line, [])))?)
        })?;
        let groups = match order {
            Order::Line => aggregator.finish_sorted(),
            Order::Any | Order::Count { .. } => aggregator.finish(),
        };
        Ok((groups?, scratch))
    })?;
    let rows = reader.finish();
    progress.end_reading();

    let groups = match order {
        Order::Line if threads > 1 => print_by_line(workers, &output),
        Order::Any | Order::Line => print_as_they_come(workers, &output),
        Order::Count { top } => print_by_count(workers, &output, top),
    }?;
    Ok(Work { rows, results: ("groups", groups), threads })
}

/// The count that is a group's state, unless the job is `distinct`.
#[inline]
fn count_in(state: &[u8]) -> Option<u64> {
    state.first_chunk().copied().map(u64::from_le_bytes)
}

#[inline(always)]
fn print_group(printer: &mut Printer, line: &[u8], state: &[u8]) -> Result<()> {
    match count_in(state) {
        Some(count) => printer.counted(count, line),
        None => printer.line([line]),
    }
}

/// Each thread prints its own groups. Returns the number of groups.
fn print_as_they_come<C: Combiner>(
    workers: Vec<(Groups<C>, Scratch)>,
    output: &Output,
) -> Result<u64> {
    let printed =
        in_parallel(workers, |(mut groups, Scratch { buffer, mut print_buffer, .. })| {
            drop(buffer);
            let mut printer = output.printer(&mut print_buffer);
            while let Some((line, state)) = groups.next_record()? {
                print_group(&mut printer, line, state)?;
            }
            printer.finish()
        })?;
    Ok(printed.iter().sum())
}

/// Merges the threads' groups, which are sorted by line. Returns the number of groups.
fn print_by_line<C: Combiner>(workers: Vec<(Groups<C>, Scratch)>, output: &Output) -> Result<u64> {
    let mut print_buffer = Page::default();
    let cursors = workers.into_iter().map(|(groups, scratch)| {
        print_buffer = scratch.print_buffer;
        (groups, scratch.buffer)
    });
    let merge = Merge::new(cursors.collect())?;
    let mut printer = output.printer(&mut print_buffer);
    merge.for_each(usize::MAX, |line, state| print_group(&mut printer, line, state))?;
    printer.finish()
}

/// Each thread sorts its groups by count, and the results are merged. Returns the number of groups.
fn print_by_count<C: Combiner>(
    workers: Vec<(Groups<C>, Scratch)>,
    output: &Output,
    top: Option<usize>,
) -> Result<u64> {
    let threads = workers.len();
    let ranked = in_parallel(workers, |(mut groups, mut scratch)| {
        let mut ranking = scratch.ranking.take().expect("the scratch for this order has a ranking");
        ranking.share_among(threads);
        let mut seen = 0;
        while let Some((line, state)) = groups.next_record()? {
            ranking.push(count_in(state).unwrap_or(1), line, &mut scratch.buffer)?;
            seen += 1;
        }
        drop(groups);
        Ok((ranking.finish()?, scratch, seen))
    })?;

    let (mut print_buffer, mut groups) = (Page::default(), 0);
    let cursors = ranked.into_iter().map(|(sorted, scratch, seen)| {
        print_buffer = scratch.print_buffer;
        groups += seen;
        (sorted, scratch.buffer)
    });
    let merge = Merge::new(cursors.collect())?;
    let mut printer = output.printer(&mut print_buffer);
    merge.for_each(top.unwrap_or(usize::MAX), |key, _| {
        let (count, line) = rank::decode(key);
        printer.counted(count, line)
    })?;
    printer.finish().map(|_| groups)
}
