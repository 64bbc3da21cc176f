//! The command line. Doc comments here are the text of `--help`.

mod commands;
mod fields;

use std::{num::NonZeroUsize, path::PathBuf, thread};

use clap::{Parser, Subcommand, ValueEnum};
use encoding_rs::Encoding;
use spillmap_std::BackendSetting;

use crate::{
    failure::{Failure, Result},
    size::Size,
};
pub use commands::{CountArgs, CountSort, DistinctArgs, JoinArgs, Kind, SortArgs};
pub use fields::Statistic;

/// Count, sum, deduplicate, sort and join logs and CSV files of any size inside a hard memory limit
#[derive(Parser)]
#[command(name = "spillmap", version, args_override_self = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Count the rows of each distinct line or key, and sum their numbers
    Count(CountArgs),
    /// Print each distinct line once, or the first row of each key
    Distinct(DistinctArgs),
    /// Sort rows, and keep equal ones in their order
    Sort(SortArgs),
    /// Join two unsorted files on a key
    Join(JoinArgs),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The memory limit, such as 16M or 1.5G; units are powers of 1024 [default: 256M, or half of
    /// what a cgroup or ulimit leaves]
    #[arg(long, global = true, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// The most threads to use [default: the number of cores]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The longest line, without its ending [default: 1/32 of --memory, at most 4M]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_max_line)]
    max_line: Option<Size>,
    /// Split at LF and take all other bytes as they are: no decoding, no CSV, no refusal of content
    #[arg(long, global = true)]
    pub raw: bool,
    /// The encoding of files with no byte order mark, such as windows-1252 or utf-16le; the output is
    /// then UTF-8 [default: bytes are kept as they are]
    #[arg(long, global = true, value_name = "NAME", value_parser = parse_encoding)]
    pub encoding: Option<&'static Encoding>,
    /// Where the spill file goes [default: $TMPDIR, else /var/tmp]
    #[arg(long, global = true, value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,
    /// Fail if the spill file would grow beyond this
    #[arg(long, global = true, value_name = "SIZE")]
    pub max_spill: Option<Size>,
    /// How to compress the spill file
    #[arg(long, global = true, value_name = "CODEC", default_value = "none")]
    pub compress: Compress,
    /// Encrypt the spill file, under a random key that lives only in this process
    #[arg(long, global = true)]
    pub encrypt: bool,
    /// Where memory comes from: heap, mmap (a file in --spill-dir), mmap:DIR or hugepage
    #[arg(long, global = true, value_name = "KIND", default_value = "heap")]
    backend: BackendSetting,
    /// Print rows, groups, threads, peak memory, bytes spilled and time on standard error
    #[arg(long, global = true)]
    pub stats: bool,
}

impl Options {
    pub fn max_threads(&self) -> usize {
        self.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }

    /// The longest line, were `--memory` to be `limit`.
    pub fn max_line_under(&self, limit: usize) -> usize {
        self.max_line.map_or((limit / 32).min(4 << 20), Size::in_memory)
    }

    pub fn spill_folder(&self) -> PathBuf {
        self.spill_dir.clone().unwrap_or_else(spillmap_std::spill_folder)
    }

    pub fn backend(&self) -> BackendSetting {
        match &self.backend {
            BackendSetting::Mmap(None) => BackendSetting::Mmap(Some(self.spill_folder())),
            other => other.clone(),
        }
    }

    /// Refuses flags that cannot go together.
    pub fn check(&self) -> Result<()> {
        if self.encrypt && matches!(self.backend, BackendSetting::Mmap(_)) {
            return Err(Failure::Usage(
                "--encrypt cannot go with --backend mmap, which keeps the key and the rows in a \
                 plain file"
                    .into(),
            ));
        }
        if self.raw && self.encoding.is_some() {
            return Err(Failure::Usage(
                "--encoding cannot go with --raw, which decodes nothing".into(),
            ));
        }
        Ok(())
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("expected a name such as windows-1252, latin1, utf-16le, shift_jis or gbk")
}

fn parse_max_line(text: &str) -> Result<Size, &'static str> {
    let size: Size = text.parse()?;
    if size.0 <= 1023 << 20 { Ok(size) } else { Err("the most is 1023M") }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Compress {
    None,
    Lz4,
}
