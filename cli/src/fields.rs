//! What the field flags ask for: how rows are spelled, and which of their fields a job needs.

use std::{num::NonZeroU16, str::FromStr};

use crate::dialect::Dialect;

/// A field as the user named it.
#[derive(Clone, PartialEq)]
pub enum Field {
    /// Counted from 0.
    Index(usize),
    Name(String),
}

impl Field {
    pub const FIRST: Self = Self::Index(0);

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Index(_) => None,
            Self::Name(name) => Some(name),
        }
    }
}

impl FromStr for Field {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.trim().is_empty() && !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self::Name(text.into()));
        }
        let number: NonZeroU16 =
            text.parse().or(Err("expected a name, or a number from 1 to 65535"))?;
        Ok(Self::Index(usize::from(number.get()) - 1))
    }
}

/// How the rows of all of a job's files are read.
pub struct Format {
    /// The dialect that the flags give. The input and the output have it, unless separators are
    /// detected.
    pub dialect: Dialect,
    pub separators: Separators,
    pub has_header: bool,
    pub skips_blank_rows: bool,
    /// The decimal mark, if it was given.
    pub decimal_mark: Option<u8>,
}

/// Where the separators of the input and the output come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Separators {
    Given,
    /// There is no `--separator` and no name to detect one by: a tab, or with `--csv` a comma.
    Default,
    /// Each file's header tells its own, and the output has the first file's.
    Detected,
    /// Each file's header tells its own, and the output has commas.
    DetectedToCommas,
}

impl Format {
    pub fn detects(&self) -> bool {
        matches!(self.separators, Separators::Detected | Separators::DetectedToCommas)
    }

    /// Whether files are parsed as CSV.
    pub fn is_csv(&self) -> bool {
        self.detects() || self.dialect.has_quoting()
    }

    /// Whether each line is a row, as it stands.
    pub fn is_plain(&self) -> bool {
        !self.is_csv() && !self.has_header && !self.skips_blank_rows
    }
}

/// The fields that a job needs of some files.
pub struct Columns {
    /// Empty if the key is the whole row.
    pub key: Vec<Field>,
    pub numbers: Vec<Field>,
    /// Whether all fields are used, so that later files cannot have others than the first.
    pub needs_whole_rows: bool,
    /// Whether a file is refused if it seems to have another separator.
    pub checks_separator: bool,
}

impl Columns {
    /// The columns of a job on whole rows. A field that `key` repeats counts once, as in `-k 2,2`.
    pub fn keyed_by(key: &[Field]) -> Self {
        let firsts = key.iter().enumerate().filter(|&(index, field)| !key[..index].contains(field));
        Self {
            key: firsts.map(|(_, field)| field.clone()).collect(),
            numbers: Vec::new(),
            needs_whole_rows: true,
            checks_separator: !key.is_empty(),
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> + Clone {
        self.key.iter().chain(&self.numbers)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.fields().filter_map(Field::name)
    }

    pub fn has_names(&self) -> bool {
        self.names().next().is_some()
    }
}
