//! From file names to chunks of rows.
//!
//! ```text
//! files ──> unpack ──> decode ──────> chunker ──────> csv ─────────> lines
//! bytes     gzip,      UTF-16 and CR  whole lines,    rows quoted    the rows of
//!           zstd       to plain text  no marks        in one way     one chunk
//! └────────────────── under the reader's lock ─────────────────┘    on each thread
//! ```
//!
//! Each file goes through the stages on its own. `--raw` skips `decode` and `csv`, and `csv` runs
//! only where the separator means CSV. A stage reports bad content as an `io::Error`, and the
//! reader puts the file's name in front.
//!
//! Every chunk ends in LF, and none of its rows is longer than `--max-line`.

mod chunker;
mod csv;
mod decode;
mod files;
mod lines;
mod lookahead;
mod reader;
mod separator;
mod unpack;

pub use files::Files;
pub use reader::Reader;
pub use separator::Separator;
