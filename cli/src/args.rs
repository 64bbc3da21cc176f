//! The command line. Doc comments here are the text of `--help`.

use std::{ffi::OsString, num::NonZeroUsize, os::unix::ffi::OsStringExt, path::PathBuf, thread};

use clap::{
    Parser, Subcommand, ValueEnum,
    builder::{OsStringValueParser, TypedValueParser},
};
use spillmap_std::BackendSetting;

use crate::{
    failure::{Failure, Result},
    size::Size,
};

/// Count, deduplicate and join the lines of files of any size inside a hard memory limit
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
    /// Print each distinct line after its count and a tab
    Count(CountArgs),
    /// Print each distinct line once
    Distinct(DistinctArgs),
    /// Join two unsorted files on their first field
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
        Ok(())
    }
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

/// The order in which groups are printed.
#[derive(Clone, Copy)]
pub enum Order {
    Any,
    Line,
    Count { top: Option<usize> },
}

#[derive(clap::Args)]
pub struct CountArgs {
    /// The files to read; gzip and zstd are unpacked, and - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub files: Vec<PathBuf>,
    /// Sort the output, which otherwise has no order
    #[arg(long, value_name = "ORDER")]
    sort: Option<CountSort>,
    /// Print only the first N lines of --sort count
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum CountSort {
    /// By the bytes of the line, as LC_ALL=C sort
    Line,
    /// The largest count first, and equal counts by line
    Count,
}

impl CountArgs {
    pub fn order(&self) -> Result<Order> {
        match (self.sort, self.top) {
            (None, None) => Ok(Order::Any),
            (Some(CountSort::Line), None) => Ok(Order::Line),
            (Some(CountSort::Line), Some(_)) => Err(Failure::Usage(
                "--top orders by count, so it cannot go with --sort line".into(),
            )),
            (_, top) => Ok(Order::Count { top }),
        }
    }
}

#[derive(clap::Args)]
pub struct DistinctArgs {
    /// The files to read; gzip and zstd are unpacked, and - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub files: Vec<PathBuf>,
    /// Sort the output, which otherwise has no order
    #[arg(long, value_name = "ORDER")]
    sort: Option<DistinctSort>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DistinctSort {
    /// By the bytes of the line, as LC_ALL=C sort
    Line,
}

impl DistinctArgs {
    pub fn order(&self) -> Order {
        self.sort.map_or(Order::Any, |DistinctSort::Line| Order::Line)
    }
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The file whose lines are looked up; gzip and zstd are unpacked, and - is standard input
    pub left: PathBuf,
    /// The file that they are looked up in; the join is fastest when it fits in memory
    pub right: PathBuf,
    /// What to print
    #[arg(long, default_value = "inner")]
    pub kind: Kind,
    /// The character that ends the first field; a comma or a semicolon means CSV, \t is a tab, and
    /// \0 is NUL [default: \t]
    #[arg(long, value_name = "C")]
    #[arg(value_parser = OsStringValueParser::new().try_map(parse_separator))]
    pub separator: Option<Box<[u8]>>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// For each pair of lines with equal keys: the key, the left rest and the right rest
    Inner,
    /// As inner, and unmatched left lines with empty fields for the right
    Left,
    /// The left lines that have a match
    Semi,
    /// The left lines that have none
    Anti,
}

fn parse_separator(text: OsString) -> Result<Box<[u8]>, &'static str> {
    let is_one_character = text.to_str().is_some_and(|text| text.chars().count() == 1);
    match &text.into_vec()[..] {
        br"\t" => Ok([b'\t'].into()),
        br"\0" => Ok([0].into()),
        b"\n" => Err("a newline ends the line, so it cannot end a field"),
        bytes if is_one_character || bytes.len() == 1 => Ok(bytes.into()),
        _ => Err(r"expected one character, \t or \0"),
    }
}
