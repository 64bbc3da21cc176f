//! The progress bar, which appears on a terminal once the work has taken a while.

use std::{
    io::{self, IsTerminal, Read},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
const READING_FILES: &str = "reading {wide_bar} {binary_bytes}/{binary_total_bytes}, {eta} left";
const READING_STREAM: &str = "{spinner} reading: {binary_bytes}, {elapsed}";
const FINISHING: &str = "{spinner} finishing: {msg} written, {elapsed}";

pub struct Progress {
    bar: ProgressBar,
    start: Instant,
    /// Whether the bar is yet to be shown.
    pending: AtomicBool,
    output_is_terminal: bool,
}

impl Progress {
    /// `total` is the size of the input, if it is known.
    pub fn new(total: Option<u64>, reads_stdin: bool) -> Self {
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
            .with_style(style(if total.is_some() { READING_FILES } else { READING_STREAM }))
            .with_message("0 B")
            .with_finish(ProgressFinish::AndClear);
        let is_typed = reads_stdin && io::stdin().is_terminal();
        let pending = AtomicBool::new(io::stderr().is_terminal() && !is_typed);
        Self { bar, start: Instant::now(), pending, output_is_terminal: io::stdout().is_terminal() }
    }

    /// Counts what is read from `file`.
    pub fn track(&self, file: impl Read + Send) -> impl Read + Send {
        Tracked { file, progress: self }
    }

    fn show_if_due(&self) {
        let is_due = self.pending.load(Ordering::Relaxed) && self.start.elapsed() > DELAY;
        if is_due && self.pending.swap(false, Ordering::Relaxed) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(TICK);
        }
    }

    pub fn end_reading(&self) {
        self.bar.set_style(style(FINISHING));
    }

    /// Comes before the write that brings the output to `total_bytes`.
    pub fn writing(&self, total_bytes: u64) {
        if self.output_is_terminal {
            // The bar would be drawn among the lines.
            self.pending.store(false, Ordering::Relaxed);
            self.bar.finish_and_clear();
            return;
        }
        self.show_if_due();
        if !self.bar.is_hidden() {
            self.bar.set_message(indicatif::HumanBytes(total_bytes).to_string());
        }
    }
}

struct Tracked<'a, R> {
    file: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Tracked<'_, R> {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(space)?;
        self.progress.bar.inc(len as u64);
        self.progress.show_if_due();
        Ok(len)
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}
