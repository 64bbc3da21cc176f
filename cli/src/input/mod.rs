//! From file names to batches of keys and values.
//!
//! ```text
//! files ─► unpack ─► decode ──► layout ────► chunker ─► csv ─────────► rows ────► records
//! bytes    gzip,     UTF-16     the header,  whole      rows in the    the cells  a key and a
//!          zstd      and CR     the columns  lines      output's form  of a row   value a row
//! └───────────────────── under the reader's lock ───────────────────┘  └── on each thread ──┘
//! ```
//!
//! Each file goes through the stages on its own. `--raw` skips `decode` and `csv`, and `csv` runs
//! only where cells may be quoted. A stage under the lock reports bad content as an `io::Error`, and
//! the reader puts the file's name in front.
//!
//! `layout` looks at the start of a file before it is read: `head` parses that, `header` finds the
//! names in it, and `separator` refuses it if it seems to have another separator.
//!
//! # Invariants
//!
//! - Every chunk ends in LF, and none of its rows is longer than `--max-line`.
//! - All rows of a job are in one [dialect](crate::dialect), whatever their files had.

mod chunker;
mod csv;
mod decode;
mod files;
mod head;
mod header;
mod layout;
mod lines;
mod lookahead;
mod reader;
mod records;
mod rows;
mod separator;
mod unpack;

pub use files::Files;
pub use layout::Layout;
pub use lines::Lines;
pub use reader::Reader;
pub use records::{Encoder, Feeder, Record, max_record_bytes};
pub use rows::{Fault, Row};
