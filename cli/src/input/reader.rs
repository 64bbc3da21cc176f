//! Reads files one after another, and gives their rows to threads a chunk at a time.
//!
//! All stages run under one lock, so an error names the first bad line, however many threads there
//! are. A thread splits its chunk into rows after it has released the lock.

use std::{
    io, mem,
    path::{Path, PathBuf},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use spillmap::Page;

use super::{
    chunker::Chunker,
    csv::Csv,
    decode::{Text, decode},
    files::{self, name_of},
    lines::{Chunk, Lines},
    lookahead::Lookahead,
    separator::{Separator, SeparatorCheck},
    unpack::Unpacker,
};
use crate::{
    budget::Budget,
    failure::{Failure, Result},
    progress::Progress,
};

pub struct Reader<'a> {
    state: Mutex<State<'a>>,
    /// Set when any thread fails, so that the others stop reading.
    stopped: AtomicBool,
}

struct State<'a> {
    budget: &'a Budget<'a>,
    progress: &'a Progress,
    unpacker: Unpacker<'a>,
    nul_is_separator: bool,
    separator_check: Option<SeparatorCheck<'a>>,
    csv: Option<Csv>,
    carry: Page,
    /// The first is the one being read.
    paths: &'a [PathBuf],
    /// `None` once all are read.
    chunker: Option<Chunker<'a>>,
    is_first_chunk: bool,
    rows: u64,
}

impl<'a> Reader<'a> {
    /// What [`new`](Self::new) takes from the pool.
    pub fn bytes(budget: &Budget, separator: Option<&Separator>) -> usize {
        let is_csv = separator.is_some_and(|separator| separator.csv.is_some());
        budget.chunk_bytes + if is_csv { Csv::bytes(budget) } else { 0 }
    }

    /// A reader of rows with fields, or with no `separator` of whole lines.
    pub fn new(
        budget: &'a Budget,
        progress: &'a Progress,
        separator: Option<&'a Separator>,
    ) -> Result<Self> {
        let csv = separator.and_then(|separator| separator.csv);
        let state = State {
            budget,
            progress,
            unpacker: Unpacker::new(budget),
            nul_is_separator: separator.is_some_and(|separator| separator.bytes() == b"\0"),
            separator_check: separator.filter(|_| !budget.options.raw).map(SeparatorCheck::new),
            csv: csv.map(|separator| Csv::new(budget, separator)).transpose()?,
            carry: budget.pool().page(budget.chunk_bytes)?,
            paths: &[],
            chunker: None,
            is_first_chunk: false,
            rows: 0,
        };
        Ok(Self { state: Mutex::new(state), stopped: AtomicBool::new(false) })
    }

    /// A thread's buffer for chunks.
    pub fn buffer(budget: &Budget) -> Result<Page> {
        Ok(budget.pool().page(Chunker::buffer_bytes(budget))?)
    }

    /// Makes `paths` the files to read, and opens the first.
    pub fn open(&self, paths: &'a [PathBuf]) -> Result<()> {
        self.state().open(paths)
    }

    /// Gives chunks to `consume` until the files end or any thread fails.
    pub fn for_each_chunk(
        &self,
        buffer: &mut [u8],
        mut consume: impl FnMut(Lines<'_>) -> Result<()>,
    ) -> Result<()> {
        while let Some(chunk) = self.next_chunk(buffer)? {
            consume(Lines::new(buffer, chunk)).inspect_err(|_| self.stop())?;
        }
        Ok(())
    }

    /// Frees the reader's memory, and returns the number of rows read.
    pub fn finish(self) -> u64 {
        self.state().rows
    }

    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    fn next_chunk(&self, buffer: &mut [u8]) -> Result<Option<Chunk>> {
        let mut state = self.state();
        if self.stopped.load(Ordering::Relaxed) {
            return Ok(None);
        }
        state.next_chunk(buffer).inspect_err(|_| self.stop())
    }
}

impl<'a> State<'a> {
    fn open(&mut self, paths: &'a [PathBuf]) -> Result<()> {
        // The last file is closed first, so that one descriptor serves them all.
        (self.paths, self.chunker, self.is_first_chunk) = (paths, None, true);
        if let [path, ..] = paths {
            let text = self.text_of(path).map_err(|error| failure(path, error))?;
            self.chunker = Some(Chunker::new(text, self.budget));
        }
        Ok(())
    }

    fn text_of(&self, path: &Path) -> io::Result<Text<'a>> {
        let file = Lookahead::new(self.progress.track(files::open(path)?));
        let bytes = self.unpacker.open(file, path, &name_of(path))?;
        if self.budget.options.raw {
            return Ok(Text { stream: Box::new(bytes), foreign_marks: &[] });
        }
        decode(bytes, self.nul_is_separator)
    }

    fn next_chunk(&mut self, buffer: &mut [u8]) -> Result<Option<Chunk>> {
        while let [path, later @ ..] = self.paths {
            match self.next_chunk_of_file(buffer).map_err(|error| failure(path, error))? {
                Some(chunk) => {
                    self.rows += chunk.rows;
                    return Ok(Some(chunk));
                }
                None => self.open(later)?,
            }
        }
        Ok(None)
    }

    fn next_chunk_of_file(&mut self, buffer: &mut [u8]) -> io::Result<Option<Chunk>> {
        let Some(chunker) = &mut self.chunker else { return Ok(None) };
        let mut lines = |buffer: &mut [u8]| {
            let chunk = chunker.next(buffer, &mut self.carry)?;
            if let (Some(chunk), Some(check)) = (chunk, &mut self.separator_check)
                && mem::take(&mut self.is_first_chunk)
            {
                check.check(Lines::new(buffer, chunk))?;
            }
            Ok(chunk)
        };
        match &mut self.csv {
            Some(csv) => csv.next(buffer, &mut lines),
            None => lines(buffer),
        }
    }
}

/// The failure that a stage has wrapped in `error`, or else the error after the file's name.
fn failure(path: &Path, error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| Failure::Fatal(format!("{}: {error}", name_of(path))))
}
