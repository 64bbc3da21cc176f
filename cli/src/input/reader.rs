//! Reads files one after another, and gives their rows to threads a chunk at a time.
//!
//! The stages up to a chunk run under one lock, so their errors name the first bad line, however
//! many threads there are. A thread splits its chunk into rows after it has released the lock.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use spillmap::Page;

use super::{
    chunker::Chunker,
    csv::Csv,
    decode::{Text, decode},
    files::{self, name_of},
    layout::{Layout, Planner},
    lines::Chunk,
    lookahead::Lookahead,
    rows::Rows,
    unpack::Unpacker,
};
use crate::{
    budget::Budget,
    dialect::Dialect,
    failure::{Failure, Result},
    fields::{Columns, Format},
    progress::Progress,
};

pub struct Reader<'a> {
    state: Mutex<State<'a>>,
    /// Set when any thread fails, so that the others stop reading.
    stopped: AtomicBool,
    skipped_rows: AtomicU64,
}

/// An open file, whose header has been read.
pub struct Source<'a> {
    chunker: Chunker<'a>,
    layout: Arc<Layout>,
}

struct State<'a> {
    budget: &'a Budget<'a>,
    progress: &'a Progress,
    format: &'a Format,
    is_live: bool,
    unpacker: Unpacker<'a>,
    planner: Planner<'a>,
    csv: Option<Csv>,
    carry: Page,
    /// `None` once all files are read.
    source: Option<Source<'a>>,
    /// The files after `source`, their columns, and the layout of the job's first file.
    later: Option<(&'a [PathBuf], &'a Columns, Arc<Layout>)>,
    rows: u64,
}

impl<'a> Reader<'a> {
    /// What [`new`](Self::new) takes from the pool.
    pub fn bytes(budget: &Budget, format: &Format) -> usize {
        budget.chunk_bytes + if format.is_csv() { Csv::bytes(budget) } else { 0 }
    }

    pub fn new(budget: &'a Budget, progress: &'a Progress, format: &'a Format) -> Result<Self> {
        let state = State {
            budget,
            progress,
            format,
            is_live: false,
            unpacker: Unpacker::new(budget),
            planner: Planner::new(budget, format),
            csv: format.is_csv().then(|| Csv::new(budget)).transpose()?,
            carry: budget.pool().page(budget.chunk_bytes)?,
            source: None,
            later: None,
            rows: 0,
        };
        let (stopped, skipped_rows) = Default::default();
        Ok(Self { state: Mutex::new(state), stopped, skipped_rows })
    }

    /// Detects the format of a pipe or a terminal from the bytes that have arrived, without waiting
    /// for a full sample.
    pub fn live(self) -> Self {
        self.state().is_live = true;
        self
    }

    /// Makes `paths` the files to read, and opens the first. Returns its layout, which gives the
    /// output its header and its order of columns. Files that lack even a header are passed over.
    pub fn open(&self, paths: &'a [PathBuf], columns: &'a Columns) -> Result<Option<Arc<Layout>>> {
        let mut state = self.state();
        state.open_first_of(paths, columns, None)?;
        Ok(state.source.as_ref().map(|source| source.layout.clone()))
    }

    /// Opens a file that is to be [read later](Self::resume), so that it sets the output's dialect.
    pub fn open_early(&self, path: &Path, columns: &Columns) -> Result<Option<Source<'a>>> {
        let mut state = self.state();
        // Its decoder stops in the middle of a frame, so it cannot be the one that others share.
        let unpacker = Unpacker::new(state.budget);
        state.open(path, Some(&unpacker), columns, None).map_err(|error| failure(path, error))
    }

    /// Makes `source` the one file to read. Returns its layout.
    pub fn resume(&self, source: Source<'a>) -> Arc<Layout> {
        let (mut state, layout) = (self.state(), source.layout.clone());
        state.later = None;
        state.start(source);
        layout
    }

    /// The dialect of the output. It is final once a file has been opened.
    pub fn dialect(&self) -> Dialect {
        self.state().planner.dialect().clone()
    }

    /// Gives chunks to `consume` until the files end or any thread fails.
    pub(super) fn for_each_chunk(
        &self,
        buffer: &mut [u8],
        mut consume: impl FnMut(&mut Rows<'_>) -> Result<()>,
    ) -> Result<()> {
        while let Some((chunk, layout, position)) = self.next_chunk(buffer)? {
            let mut rows = Rows::new(buffer, chunk, &layout, position);
            consume(&mut rows).inspect_err(|_| self.stop())?;
            self.skipped_rows.fetch_add(rows.skipped, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Frees the reader's memory, and returns the number of rows read.
    pub fn finish(self) -> u64 {
        self.state().rows - self.skipped_rows.load(Ordering::Relaxed)
    }

    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// A chunk, its file's layout, and the number of rows before it.
    fn next_chunk(&self, buffer: &mut [u8]) -> Result<Option<(Chunk, Arc<Layout>, u64)>> {
        let mut state = self.state();
        if self.stopped.load(Ordering::Relaxed) {
            return Ok(None);
        }
        state.next_chunk(buffer).inspect_err(|_| self.stop())
    }
}

impl<'a> State<'a> {
    fn open_first_of(
        &mut self,
        mut paths: &'a [PathBuf],
        columns: &'a Columns,
        first: Option<Arc<Layout>>,
    ) -> Result<()> {
        // The previous file is closed first, so that any number of files needs one descriptor.
        self.source = None;
        while let Some(path) = paths.split_off_first() {
            let source = self.open(path, None, columns, first.as_deref());
            if let Some(source) = source.map_err(|error| failure(path, error))? {
                self.later = Some((paths, columns, first.unwrap_or(source.layout.clone())));
                self.start(source);
                break;
            }
        }
        Ok(())
    }

    fn open(
        &mut self,
        path: &Path,
        own_unpacker: Option<&Unpacker<'a>>,
        columns: &Columns,
        first: Option<&Layout>,
    ) -> io::Result<Option<Source<'a>>> {
        let (file, name) = (files::open(path)?, name_of(path));
        let is_live = self.is_live && !file.metadata()?.is_file();
        let file = Lookahead::new(self.progress.track(file), is_live);
        let bytes = own_unpacker.unwrap_or(&self.unpacker).open(file, path, &name)?;
        let mut text = match self.budget.options.raw {
            true => Text { stream: bytes, foreign_marks: &[] },
            false => {
                decode(bytes, self.budget.options.encoding, *self.format.dialect.separator == [0])?
            }
        };
        let planned = self.planner.plan(name, &mut text.stream, columns, first)?;
        Ok(planned.map(|(layout, lines)| Source {
            chunker: Chunker::new(text, lines, self.budget),
            layout,
        }))
    }

    fn start(&mut self, source: Source<'a>) {
        if let Some(csv) = &mut self.csv {
            csv.start(source.layout.file_separator[0], &source.layout.dialect);
        }
        self.source = Some(source);
    }

    fn next_chunk(&mut self, buffer: &mut [u8]) -> Result<Option<(Chunk, Arc<Layout>, u64)>> {
        while let Some(Source { chunker, layout }) = &mut self.source {
            let mut lines = |buffer: &mut [u8]| chunker.next(buffer, &mut self.carry);
            let chunk = match &mut self.csv {
                Some(csv) => csv.next(buffer, &mut lines),
                None => lines(buffer),
            };
            if let Some(chunk) = chunk.map_err(|error| named_failure(&layout.file, error))? {
                self.rows += chunk.rows;
                return Ok(Some((chunk, layout.clone(), self.rows - chunk.rows)));
            }
            self.source = None;
            if let Some((paths, columns, first)) = self.later.take() {
                self.open_first_of(paths, columns, Some(first))?;
            }
        }
        Ok(None)
    }
}

fn failure(path: &Path, error: io::Error) -> Failure {
    named_failure(&name_of(path), error)
}

/// The failure that a stage has wrapped in `error`, or else the error after the file's name.
fn named_failure(file: &str, error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| Failure::Fatal(format!("{file}: {error}")))
}
