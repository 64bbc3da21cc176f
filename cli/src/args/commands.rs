//! The arguments of each subcommand.

use std::path::PathBuf;

use clap::ValueEnum;

use super::fields::{DecimalArgs, FieldArgs, StatisticArgs};
use crate::fields::Field;

#[derive(clap::Args)]
pub struct CountArgs {
    /// The files to read; gzip and zstd are unpacked, and - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub files: Vec<PathBuf>,
    /// Sort the output, which otherwise has no order
    #[arg(long, value_name = "ORDER")]
    pub sort: Option<CountSort>,
    /// Print only the first N lines of --sort count, or of --sort sum if that is given
    #[arg(long, value_name = "N")]
    pub top: Option<u64>,
    #[command(flatten)]
    pub statistics: StatisticArgs,
    #[command(flatten)]
    pub decimal: DecimalArgs,
    #[command(flatten)]
    pub fields: FieldArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum CountSort {
    /// By the bytes of the line or the key, as LC_ALL=C sort
    Line,
    /// The largest count first, and equal counts by line
    Count,
    /// The largest of the first --sum first, and equal sums by line
    Sum,
}

#[derive(clap::Args)]
pub struct DistinctArgs {
    /// The files to read; gzip and zstd are unpacked, and - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub files: Vec<PathBuf>,
    /// Sort the output, which otherwise has no order
    #[arg(long, value_name = "ORDER", group = "order")]
    pub sort: Option<DistinctSort>,
    /// Print rows in the order of the input
    #[arg(long, group = "order")]
    pub keep_order: bool,
    /// Print each new row as it arrives, for input that never ends
    #[arg(long, conflicts_with = "sort")]
    pub stream: bool,
    #[command(flatten)]
    pub fields: FieldArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DistinctSort {
    /// By the bytes of the line or the key, as LC_ALL=C sort
    Line,
}

#[derive(clap::Args)]
pub struct SortArgs {
    /// The files to read; gzip and zstd are unpacked, and - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub files: Vec<PathBuf>,
    /// Compare the key's fields as numbers, or with no key each line's first word; empty cells come
    /// last
    #[arg(short, long, alias = "numeric-sort")]
    pub numeric: bool,
    /// Put the greatest first; equal rows still keep their order
    #[arg(short, long)]
    pub reverse: bool,
    #[command(flatten)]
    pub decimal: DecimalArgs,
    #[command(flatten)]
    pub fields: FieldArgs,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The file whose rows are looked up; gzip and zstd are unpacked, and - is standard input
    pub left: PathBuf,
    /// The file that they are looked up in; the join is fastest when it fits in memory
    pub right: PathBuf,
    /// What to print
    #[arg(long, default_value = "inner")]
    pub kind: Kind,
    /// The key's fields in LEFT [default: --key, else the first field]
    #[arg(short = '1', value_name = "FIELDS", value_delimiter = ',')]
    pub left_key: Vec<Field>,
    /// The key's fields in RIGHT [default: --key, else the first field]
    #[arg(short = '2', value_name = "FIELDS", value_delimiter = ',')]
    pub right_key: Vec<Field>,
    #[command(flatten)]
    pub fields: FieldArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// For each pair of rows with equal keys: the key, the left's other fields and the right's
    Inner,
    /// As inner, and unmatched left rows with empty fields for the right
    Left,
    /// As inner, and unmatched right rows with empty fields for the left
    Right,
    /// As inner, and the unmatched rows of both sides
    Full,
    /// The left rows that have a match
    Semi,
    /// The left rows that have none
    Anti,
}
