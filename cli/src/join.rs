//! `join`: one thread builds from the right file, and then every thread probes with the left.

use std::slice;

use spillmap::{Answer, Join, JoinKind, Page, Row};

use crate::{
    args::{JoinArgs, Kind, Options},
    budget::Budget,
    failure::Result,
    input::{Files, Reader, Separator},
    job::Job,
    output::{Output, Printer},
    progress::Progress,
    report::{Stats, Work},
    threads::in_parallel,
};

/// How CSV spells a row of one empty cell, which would otherwise be a blank line.
const EMPTY_CSV_ROW: &[u8] = b"\"\"";

/// The memory that a thread needs beside its probe.
struct Scratch {
    buffer: Page,
    print_buffer: Page,
}

impl Scratch {
    fn new(budget: &Budget) -> Result<Self> {
        let print_buffer = budget.pool().page(budget.chunk_bytes)?;
        Ok(Self { buffer: Reader::buffer(budget)?, print_buffer })
    }
}

pub fn run(options: &Options, args: &JoinArgs) -> Result<Stats> {
    let files = Files::check(&[args.left.clone(), args.right.clone()])?;
    let separator = Separator::new(args.separator.as_deref(), options.raw);
    let kind = match args.kind {
        Kind::Inner => JoinKind::Inner,
        Kind::Left => JoinKind::ProbeOuter,
        Kind::Semi => JoinKind::ProbeSemi,
        Kind::Anti => JoinKind::ProbeAnti,
    };
    let job = Job {
        shared_bytes: |budget: &Budget| {
            let padding = if args.kind == Kind::Left { budget.max_line } else { 0 };
            Reader::bytes(budget, Some(&separator)) + padding
        },
        first_worker: |budget: &Budget| {
            let join = Join::builder(budget.pool(), &budget.spill, kind);
            Ok((join.max_record_bytes(budget.max_line).build()?, Scratch::new(budget)?))
        },
    };
    job.run(options, |budget, first| work(budget, args, &files, &separator, first))
}

fn work(
    budget: &Budget,
    args: &JoinArgs,
    files: &Files,
    separator: &Separator,
    (mut join, mut scratch): (Join, Scratch),
) -> Result<Work> {
    let progress = Progress::new(files.stored_bytes, files.has_stdin);
    let output = Output::new(&progress)?;
    let reader = Reader::new(budget, &progress, Some(separator))?;
    let prints_both = matches!(args.kind, Kind::Inner | Kind::Left);
    let mut format = Format { separator, prints_both, padding: Page::default() };

    // The most fields that a right row has after its key.
    let mut right_width = 1;
    reader.open(slice::from_ref(&args.right))?;
    reader.for_each_chunk(&mut scratch.buffer, |lines| {
        let rows = lines.rows().map(|row| format.split(row)).map(|(key, tail)| {
            if args.kind == Kind::Left {
                right_width = right_width.max(separator.count(tail));
            }
            (key, if prints_both { tail } else { b"" })
        });
        Ok(join.push_batch(rows)?)
    })?;
    format.padding = budget.pool().page(right_width * separator.bytes().len())?;
    for field in format.padding.chunks_mut(separator.bytes().len()) {
        field.copy_from_slice(separator.bytes());
    }

    let left = slice::from_ref(&args.left);
    reader.open(left)?;
    let threads = budget.add_threads(Files::check(left)?.text_bytes)?;
    let mut workers = vec![(join.finish()?, scratch)];
    for _ in 1..threads {
        let sibling = workers[0].0.sibling()?;
        workers.push((sibling, Scratch::new(budget)?));
    }

    let probed = in_parallel(workers, |(mut probe, Scratch { mut buffer, mut print_buffer })| {
        let mut printer = output.printer(&mut print_buffer);
        reader.for_each_chunk(&mut buffer, |lines| {
            let mut matches = probe.matches(lines.rows().map(|row| format.split(row)));
            while let Some(answer) = matches.next_answer()? {
                match answer {
                    Answer::Row(row) => format.print(&mut printer, &row)?,
                    Answer::Deferred(_) => {} // `finish` answers these.
                }
            }
            Ok(())
        })?;
        Ok((printer.finish()?, (probe.finish()?, print_buffer)))
    })?;
    let (printed, workers): (Vec<u64>, _) = probed.into_iter().unzip();
    let rows = reader.finish();
    progress.end_reading();

    let printed_later = in_parallel(workers, |(mut remaining, mut print_buffer)| {
        let mut printer = output.printer(&mut print_buffer);
        while let Some(row) = remaining.next_row()? {
            format.print(&mut printer, &row)?;
        }
        printer.finish()
    })?;
    Ok(Work { rows, results: ("results", printed.iter().chain(&printed_later).sum()), threads })
}

/// How rows become keys and values, and results become rows.
struct Format<'a> {
    separator: &'a Separator<'a>,
    /// Whether a result has the fields of both sides, or is the left row.
    prints_both: bool,
    /// Empty fields, which stand for the right row of a left row that has no match.
    padding: Page,
}

impl Format<'_> {
    /// The key, and a tail that is empty or starts with the separator.
    #[inline]
    fn split<'r>(&self, row: &'r [u8]) -> (&'r [u8], &'r [u8]) {
        match self.separator.find(row) {
            Some(at) => row.split_at(at),
            None if self.separator.csv.is_some() && row == EMPTY_CSV_ROW => (b"", b""),
            None => (row, b""),
        }
    }

    #[inline]
    fn print(&self, printer: &mut Printer, row: &Row) -> Result<()> {
        let left = row.probe().unwrap_or_default();
        if self.prints_both {
            let right = row.build().map_or(&self.padding[..], |tail| self.or_separator(tail));
            printer.line([row.key(), self.or_separator(left), right])
        } else if self.separator.csv.is_some() && row.key().is_empty() && left.is_empty() {
            printer.line([EMPTY_CSV_ROW])
        } else {
            printer.line([row.key(), left])
        }
    }

    /// A row that is all key prints one empty field.
    #[inline]
    fn or_separator<'r>(&'r self, tail: &'r [u8]) -> &'r [u8] {
        if tail.is_empty() { self.separator.bytes() } else { tail }
    }
}
