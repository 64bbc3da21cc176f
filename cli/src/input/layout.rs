//! Works out, from the start of each file, where a job's fields are in it.

use std::{io, io::BufRead, sync::Arc};

use super::{
    chunker::count_lines,
    csv::NO_SEPARATOR,
    head::{Cells, Head, HeadParser},
    header::{self, Header, HeaderFinder, TITLE_LINES},
    lookahead::Lookahead,
    separator::SeparatorCheck,
};
use crate::{
    budget::{Budget, Charge},
    dialect::Dialect,
    fields::{Columns, Field, Format, Separators},
    number::{Evidence, Marks},
    report::quoted,
};

/// How much of a file tells its separator and its decimal marks. Only long lines need more.
const HEAD_BYTES: usize = 64 << 10;
/// How many times its length a head may take, with its rows parsed under each separator.
const HEAD_COPIES: usize = 8;
/// The memory for a header's column while two headers are paired.
const COLUMN_BYTES: usize = 256;
/// What an ordinary head and header take. It is part of the program's own memory.
const UNCHARGED_BYTES: usize = HEAD_COPIES * HEAD_BYTES;

/// Where a job's fields are in one file. Columns count from 0.
pub struct Layout {
    /// The file's name in messages.
    pub file: String,
    /// The dialect of the rows that the reader gives, which is that of the output.
    pub dialect: Dialect,
    /// The separator in the file itself.
    pub(super) file_separator: Box<[u8]>,
    /// The header's names, and the header as a row. Both are empty if there is none.
    pub names: Cells,
    pub header: Vec<u8>,
    pub key: Vec<usize>,
    pub numbers: Vec<(usize, Marks)>,
    /// For each column of the first file, its place here. Empty if rows need no reordering.
    pub(super) order: Vec<Option<usize>>,
    /// How many cells a row must have.
    pub(super) least_cells: usize,
    pub(super) skips_blank_rows: bool,
}

impl Layout {
    /// A column in a message: its number, and its name if it has one.
    pub fn describe(&self, column: usize) -> String {
        let name = self.names.get(column).map(|name| format!(" ({})", quoted(name)));
        format!("column {}{}", column + 1, name.unwrap_or_default())
    }
}

/// Makes the layouts of a job's files, in the order in which they are opened.
pub struct Planner<'a> {
    budget: &'a Budget<'a>,
    format: &'a Format,
    finder: HeaderFinder,
    separator_check: SeparatorCheck,
    /// The dialect of the output, once it is known.
    dialect: Option<Dialect>,
    /// The first file with more than ASCII, and whether that is UTF-8.
    encoding: Option<(String, bool)>,
    charge: Charge<'a>,
}

impl<'a> Planner<'a> {
    pub fn new(budget: &'a Budget, format: &'a Format) -> Self {
        Self {
            budget,
            format,
            finder: HeaderFinder::new(format, budget.options.raw),
            separator_check: SeparatorCheck::default(),
            dialect: (format.separators != Separators::Detected).then(|| format.dialect.clone()),
            encoding: None,
            charge: budget.charge(),
        }
    }

    pub fn dialect(&self) -> &Dialect {
        self.dialect.as_ref().unwrap_or(&self.format.dialect)
    }

    /// Takes the header and all above it from `text`. Returns the layout and the number of lines
    /// taken, or `None` if the file has not even a header. `first` is the layout of the first file
    /// with these `columns`.
    pub fn plan(
        &mut self,
        file: String,
        text: &mut Lookahead,
        columns: &Columns,
        first: Option<&Layout>,
    ) -> io::Result<Option<(Arc<Layout>, u64)>> {
        let (format, raw) = (self.format, self.budget.options.raw);
        let no_header =
            Header { names: Cells::default(), separator: format.dialect.separator.clone(), len: 0 };
        let header = match format.has_header {
            true => self.find_header(text, columns)?,
            false => Some(no_header),
        };
        let Some(Header { names, mut separator, len }) = header else { return Ok(None) };
        if format.detects() {
            let byte = if names.len() == 1 { b',' } else { separator[0] };
            self.dialect.get_or_insert_with(|| Dialect::detected(byte));
            separator[0] = if names.len() == 1 { NO_SEPARATOR } else { byte };
        }
        let pairing_bytes = COLUMN_BYTES * names.len() + HEAD_COPIES * names.text_bytes();
        if !self.may_take(pairing_bytes)? {
            return Err(io::Error::other("its header does not fit in --memory: raise that"));
        }

        let needs_sample = columns.fields().next().is_some() || format.has_header;
        let head = sample(text, if needs_sample { len + HEAD_BYTES } else { 0 })?;
        if columns.has_names() && !raw {
            self.check_encoding(&file, head)?;
        } else if columns.checks_separator && !format.detects() && !raw {
            self.separator_check.check(format, head)?;
        }
        let order = first.map_or(Ok(Vec::new()), |first| order_of(&names, columns, first))?;
        let column_of = |field: &Field| match *field {
            Field::Name(ref name) => header::column_named(name, &names),
            Field::Index(index) => match order.get(index) {
                Some(pair) => pair.ok_or_else(|| lacks_column(index)),
                None if format.has_header && index >= names.len() => Err(lacks_column(index)),
                None => Ok(index),
            },
        };
        let all_of =
            |fields: &[Field]| fields.iter().map(column_of).collect::<io::Result<Vec<_>>>();
        let (key, numbers) = (all_of(&columns.key)?, all_of(&columns.numbers)?);
        let marks = self.marks_of(&numbers, head.after(len), &separator);

        let layout = Layout {
            file,
            dialect: self.dialect().clone(),
            file_separator: separator,
            header: self.dialect().spell_row(names.iter()),
            names,
            least_cells: key.iter().chain(&numbers).max().map_or(0, |last| last + 1),
            key,
            numbers: numbers.into_iter().zip(marks).collect(),
            order: if columns.needs_whole_rows { order } else { Vec::new() },
            skips_blank_rows: format.skips_blank_rows,
        };
        let lines = count_lines(&head.text[..len]);
        text.consume(len);
        Ok(Some((Arc::new(layout), lines)))
    }

    /// Looks at more and more of `text`, until it shows the header or cannot have one.
    fn find_header(
        &mut self,
        text: &mut Lookahead,
        columns: &Columns,
    ) -> io::Result<Option<Header>> {
        let (most, is_live) = (HEAD_BYTES + self.budget.max_line, text.is_live());
        let mut len = HEAD_BYTES;
        loop {
            let head = sample(text, len)?;
            if let Some(header) = self.finder.find(head, columns.names())? {
                return Ok(Some(header));
            }
            let seen = head.text.len();
            len = if seen < len { len } else { most.min(2 * len) };
            let has_seen_all =
                head.is_whole || seen >= most || header::line_starts(head).count() > TITLE_LINES;
            if has_seen_all || !self.may_take(HEAD_COPIES * len)? {
                return self.finder.explain(head, columns.names()).map_or(Ok(None), Err);
            }
            if is_live {
                text.peek(seen + 1)?;
            }
        }
    }

    /// Charges for `bytes` of heads and headers. Returns whether the limit has room.
    fn may_take(&mut self, bytes: usize) -> io::Result<bool> {
        self.charge.grow_to(bytes.saturating_sub(UNCHARGED_BYTES)).map_err(io::Error::other)
    }

    /// Refuses a mix of UTF-8 and an older encoding, in which the same text would be two keys.
    fn check_encoding(&mut self, file: &str, head: Head) -> io::Result<()> {
        let lines = &head.text[..memchr::memrchr(b'\n', head.text).unwrap_or(0)];
        let lines = if head.is_whole { head.text } else { lines };
        if lines.is_ascii() {
            return Ok(());
        }
        // Text in an older encoding can have a valid sequence by chance, and UTF-8 a damaged one.
        let balance = lines.utf8_chunks().map(|chunk| {
            let valid = chunk.valid().chars().filter(|character| !character.is_ascii()).count();
            valid as isize - chunk.invalid().len() as isize
        });
        let is_utf8 = balance.sum::<isize>() >= 0;
        let (other, was_utf8) = self.encoding.get_or_insert_with(|| (file.into(), is_utf8));
        if is_utf8 == *was_utf8 {
            return Ok(());
        }
        let (utf8, older) = if is_utf8 { (file, &**other) } else { (&**other, file) };
        Err(io::Error::other(format!(
            "the same text would not match, as {utf8} is UTF-8 and {older} is not: convert it, \
             as with `iconv -f cp1252 -t utf-8`"
        )))
    }

    /// The marks of each of the columns `numbers`, from the flag or else from the first `rows`.
    fn marks_of(&self, numbers: &[usize], rows: Head, separator: &[u8]) -> Vec<Marks> {
        if let Some(mark) = self.format.decimal_mark {
            return vec![Marks::given(mark); numbers.len()];
        }
        let mut evidence = vec![Evidence::default(); numbers.len()];
        if !numbers.is_empty() {
            let mut parser = HeadParser::new(separator, self.format.is_csv(), false);
            for cells in parser.rows(rows) {
                for (evidence, &column) in evidence.iter_mut().zip(numbers) {
                    evidence.add(cells.get(column).unwrap_or_default());
                }
            }
        }
        let usual = if separator == b";" { ',' } else { '.' };
        evidence.into_iter().map(|evidence| evidence.marks(usual)).collect()
    }
}

fn sample<'t>(text: &'t mut Lookahead, len: usize) -> io::Result<Head<'t>> {
    let len = if len == 0 { 0 } else { text.sample(len)?.len() };
    Ok(Head { is_whole: text.ends_within(len), text: text.peek(len)? })
}

/// The place among `names` of each column of the `first` file. Empty if all are in their places.
fn order_of(names: &Cells, columns: &Columns, first: &Layout) -> io::Result<Vec<Option<usize>>> {
    if *names == first.names {
        return Ok(Vec::new());
    }
    let order = header::pair_columns(&first.names, names);
    let mut is_paired = vec![false; names.len()];
    order.iter().flatten().for_each(|&column| is_paired[column] = true);
    let is_unchanged = order.iter().enumerate().all(|(first, &later)| later == Some(first));
    let mut unpaired = names.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired);
    match unpaired.find(|(name, _)| !name.trim_ascii().is_empty()) {
        // The files have other names, so only the numbers that were given can be meant.
        Some(_) if !columns.has_names() => Ok(Vec::new()),
        Some((name, _)) if columns.needs_whole_rows => Err(io::Error::other(format!(
            "its column {} is not in the header of {}, which the output has: name the file with \
             the most columns first",
            quoted(name),
            first.file
        ))),
        _ if is_unchanged && names.len() == order.len() => Ok(Vec::new()),
        _ => Ok(order),
    }
}

fn lacks_column(index: usize) -> io::Error {
    io::Error::other(format!("its header lacks column {}: check --separator", index + 1))
}
