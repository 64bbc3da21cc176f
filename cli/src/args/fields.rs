//! The flags that name fields, and say how they are spelled.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use clap::{
    Arg, ArgAction, ArgMatches, FromArgMatches, ValueEnum,
    builder::{OsStringValueParser, TypedValueParser},
    value_parser,
};

use super::Options;
use crate::{
    dialect::{Dialect, Quoting, means_csv},
    failure::{Failure, Result},
    fields::{Field, Format, Separators},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Fields")]
pub struct FieldArgs {
    /// The key's fields, such as 2,3 or city,year: numbers from 1, or names, which imply --header
    #[arg(short, long, value_name = "FIELDS", value_delimiter = ',')]
    pub key: Vec<Field>,
    /// The character between fields; a comma or a semicolon means CSV, \t is a tab, and \0 is NUL
    /// [default: \t, or with names whichever of , ; \t and | gives the header those names]
    #[arg(short = 't', long, value_name = "C")]
    #[arg(value_parser = OsStringValueParser::new().try_map(parse_separator))]
    separator: Option<Box<[u8]>>,
    /// Each file has a header, and the output has one
    #[arg(short = 'H', long)]
    header: bool,
    /// Read and write CSV's quoting with any separator, and a comma by default
    #[arg(long)]
    csv: bool,
}

impl FieldArgs {
    /// The format of a job whose flags name `fields`.
    pub fn format<'f>(
        &self,
        options: &Options,
        mut fields: impl Iterator<Item = &'f Field> + Clone,
    ) -> Result<Format> {
        let has_names = fields.clone().any(|field| field.name().is_some());
        let has_flags =
            fields.next().is_some() || self.separator.is_some() || self.header || self.csv;
        let separator =
            self.separator.clone().unwrap_or([if self.csv { b',' } else { b'\t' }].into());
        if self.csv && options.raw {
            return Err(Failure::Usage(
                "--csv cannot go with --raw, which takes quotes as data".into(),
            ));
        }
        if self.csv && matches!(*separator, [b'"' | b'\r'] | [_, _, ..]) {
            return Err(Failure::Usage(
                "--csv needs a --separator of one byte, which is not a quote or a CR".into(),
            ));
        }
        let is_csv = self.csv || means_csv(&separator) && !options.raw;
        let separators = match (has_names && !options.raw, self.csv) {
            _ if self.separator.is_some() => Separators::Given,
            (false, _) => Separators::Default,
            (true, false) => Separators::Detected,
            (true, true) => Separators::DetectedToCommas,
        };
        Ok(Format {
            dialect: Dialect {
                separator,
                quoting: if is_csv { Quoting::Csv } else { Quoting::None },
            },
            separators,
            has_header: self.header || has_names,
            skips_blank_rows: has_flags && !options.raw,
            decimal_mark: None,
        })
    }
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

#[derive(clap::Args)]
pub struct DecimalArgs {
    /// The decimal mark of a number such as 1,234, and of the output [default: as the column's other
    /// numbers show, and a point in the output]
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DecimalMark {
    Point,
    Comma,
}

impl DecimalArgs {
    pub fn mark(&self) -> Option<u8> {
        self.decimal.map(|mark| match mark {
            DecimalMark::Point => b'.',
            DecimalMark::Comma => b',',
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Statistic {
    Sum,
    Min,
    Max,
    Mean,
}

impl Statistic {
    const ALL: [Self; 4] = [Self::Sum, Self::Min, Self::Max, Self::Mean];

    /// Its flag, and the end of its column's name.
    pub fn name(self) -> &'static str {
        ["sum", "min", "max", "mean"][self as usize]
    }
}

/// `--sum`, `--min`, `--max` and `--mean` in the order given, which derived flags would lose.
pub struct StatisticArgs(pub Vec<(Statistic, Field)>);

impl clap::Args for StatisticArgs {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Statistic::ALL.map(|statistic| {
            let result = ["exact sum", "least", "greatest", "mean"][statistic as usize];
            Arg::new(statistic.name())
                .long(statistic.name())
                .value_name("FIELD")
                .value_parser(value_parser!(Field))
                .action(ArgAction::Append)
                .requires("key")
                .help(format!("Add a column with the {result} of this field's numbers"))
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for StatisticArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for statistic in Statistic::ALL {
            let places = matches.indices_of(statistic.name()).into_iter().flatten();
            let fields = matches.get_many::<Field>(statistic.name()).into_iter().flatten();
            given.extend(places.zip(fields.map(|field| (statistic, field.clone()))));
        }
        given.sort_unstable_by_key(|&(place, _)| place);
        Ok(Self(given.into_iter().map(|(_, column)| column).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
