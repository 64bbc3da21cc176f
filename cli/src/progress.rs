//! The progress line, which appears on a terminal once the work has taken a while.
//!
//! It is drawn here and not by a crate such as indicatif, whose estimates link the C maths library.
//! That alone would keep about 500 KiB resident, of the 4 MiB allowed for the whole program.

use std::{
    io::{self, IsTerminal, Read, Write},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::size::Size;

const DELAY: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);
const BAR_WIDTH: usize = 20;
/// Returns to the start of the line, and erases it.
const ERASE: &str = "\r\x1b[K";

pub struct Progress {
    start: Instant,
    /// The size of the input, if it is known.
    total_bytes: Option<u64>,
    output_is_terminal: bool,
    state: Mutex<State>,
}

struct State {
    read_bytes: u64,
    is_reading: bool,
    /// `None` if the line is never to be drawn again.
    next_draw: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new(total_bytes: Option<u64>, reads_stdin: bool) -> Self {
        let is_typed = reads_stdin && io::stdin().is_terminal();
        let can_erase = std::env::var_os("TERM").is_some_and(|terminal| terminal != "dumb");
        let start = Instant::now();
        let is_wanted = io::stderr().is_terminal() && can_erase && !is_typed;
        let next_draw = is_wanted.then_some(start + DELAY);
        Self {
            start,
            total_bytes,
            output_is_terminal: io::stdout().is_terminal(),
            state: Mutex::new(State {
                read_bytes: 0,
                is_reading: true,
                next_draw,
                is_shown: false,
            }),
        }
    }

    /// Counts what is read from `file`.
    pub fn track(&self, file: impl Read + Send) -> impl Read + Send {
        Tracked { file, progress: self }
    }

    /// Erases the line, and never draws it again.
    pub fn close(&self) {
        self.state().close();
    }

    pub fn end_reading(&self) {
        let mut state = self.state();
        state.is_reading = false;
        state.draw_if_due(|| "finishing".into());
    }

    /// Call this before the write that brings the output to `written_bytes`.
    pub fn writing(&self, written_bytes: u64) {
        let mut state = self.state();
        if self.output_is_terminal {
            // The line would be drawn among the results.
            state.close();
        } else if !state.is_reading {
            state.draw_if_due(|| format!("finishing: {} written", Size(written_bytes).rounded()));
        }
    }

    fn has_read(&self, bytes: usize) {
        let mut state = self.state();
        state.read_bytes += bytes as u64;
        let read_bytes = state.read_bytes;
        state.draw_if_due(|| self.describe_reading(read_bytes));
    }

    fn describe_reading(&self, bytes: u64) -> String {
        let (read, seconds) = (Size(bytes).rounded(), self.start.elapsed().as_secs_f64());
        // A file may have grown since its size was taken.
        let Some(total) = self.total_bytes.filter(|total| (1..=*total).contains(&bytes)) else {
            return format!("reading: {read}, {seconds:.0} s");
        };
        let share = bytes as f64 / total as f64;
        let bar = "#".repeat((share * BAR_WIDTH as f64) as usize);
        let (total, left) = (Size(total).rounded(), seconds / share - seconds);
        format!("reading [{bar:BAR_WIDTH$}] {read}/{total}, {left:.0} s left")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.close();
    }
}

impl State {
    fn draw_if_due(&mut self, text: impl FnOnce() -> String) {
        if self.next_draw.is_some_and(|due| Instant::now() >= due) {
            let _ = io::stderr().write_all(format!("{ERASE}{}", text()).as_bytes());
            (self.next_draw, self.is_shown) = (Some(Instant::now() + REDRAW), true);
        }
    }

    fn close(&mut self) {
        if self.is_shown {
            let _ = io::stderr().write_all(ERASE.as_bytes());
        }
        (self.next_draw, self.is_shown) = (None, false);
    }
}

struct Tracked<'a, R> {
    file: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Tracked<'_, R> {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        self.file.read(space).inspect(|&len| self.progress.has_read(len))
    }
}
