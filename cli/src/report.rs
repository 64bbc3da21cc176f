//! Messages and figures on standard error. A failure to write them is ignored.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use crate::size::Size;

pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("spillmap: {message}\n").as_bytes());
}

/// A path for a message. Control characters are escaped, so that the message stays one line.
pub fn name_of(path: &Path) -> String {
    let name = path.to_string_lossy();
    if name.contains(char::is_control) { format!("{path:?}") } else { name.into_owned() }
}

/// A cell or a name for a message: in quotes, on one line, and cut if it is long.
pub fn quoted(text: &[u8]) -> String {
    const MAX_BYTES: usize = 80;
    let start = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    format!("{start:?}{}", if text.len() > MAX_BYTES { "..." } else { "" })
}

/// What a job has done.
pub struct Work {
    pub rows: u64,
    /// The label and the number of its results.
    pub results: (&'static str, u64),
    pub threads: usize,
}

/// The figures of `--stats`.
pub struct Stats {
    pub work: Work,
    pub pages: String,
    pub peak_bytes: u64,
    pub spilled_bytes: u64,
}

impl Stats {
    pub fn print(&self, time: Duration) {
        let Work { rows, results: (label, results), threads } = self.work;
        let bytes = |bytes| format!("{bytes} bytes ({})", Size(bytes).rounded());
        let lines = [
            format!("rows: {rows}"),
            format!("{label}: {results}"),
            format!("threads: {threads}"),
            format!("pages: {}", self.pages),
            format!("peak memory: {}", bytes(self.peak_bytes)),
            format!("spilled: {}", bytes(self.spilled_bytes)),
            format!("time: {:.3} s", time.as_secs_f64()),
        ];
        let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
    }
}
