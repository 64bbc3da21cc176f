//! `count`: a group's state is its count, and then its [statistics](super::statistics).

use spillmap::combine::Count;

use super::{Grouping, Keeps, Order, Plan, statistics::Statistics};
use crate::{
    arena::Arena,
    args::{CountArgs, CountSort, Options, Statistic},
    dialect::Dialect,
    failure::{Failure, Result},
    fields::{Columns, Field},
    input::{Encoder, Fault, Layout, Record, Row},
    key,
    number::Decimal,
    output::Printer,
    report::Stats,
};

/// Smaller counts have a rank of one byte, so that the first bytes of a ranked key tell keys apart.
const LARGE_COUNT: u64 = 255;

pub fn count(options: &Options, args: &CountArgs) -> Result<Stats> {
    let (statistics, numbers): (Vec<_>, _) = args.statistics.0.iter().cloned().unzip();
    let needs_whole_rows = args.fields.key.is_empty();
    let columns = Columns { numbers, needs_whole_rows, ..Columns::keyed_by(&args.fields.key) };
    let mut format = args.fields.format(options, columns.fields())?;
    format.decimal_mark = args.decimal.mark();

    let usage = |message: &str| Err(Failure::Usage(message.into()));
    let first_sum = statistics.iter().position(|&statistic| statistic == Statistic::Sum);
    let order = match (args.sort, args.top) {
        (None, None) => Order::Any,
        (Some(CountSort::Line), None) => Order::Key,
        (Some(CountSort::Line), Some(_)) => {
            return usage("--top orders by count or by sum, so it cannot go with --sort line");
        }
        (Some(CountSort::Sum), _) if first_sum.is_none() => return usage("--sort sum needs --sum"),
        (_, top) => Order::Ranked { top },
    };
    let plan = Plan { paths: &args.files, format, columns, order };
    let table = Table {
        columns: &plan.columns,
        statistics: Statistics::new(&statistics),
        ranking_sum: first_sum.filter(|_| args.sort == Some(CountSort::Sum)),
        decimal_mark: args.decimal.mark().unwrap_or(b'.'),
        is_plain: plan.format.is_plain() && needs_whole_rows,
    };
    // With a combiner of its own, counting lines that fit in memory takes a third less time.
    match statistics.is_empty() {
        true => plan.run(options, &table, Count),
        false => plan.run(options, &table, Keeps::Statistics(table.statistics.clone())),
    }
}

/// The columns of the output.
struct Table<'a> {
    columns: &'a Columns,
    statistics: Statistics,
    /// The statistic that ranks groups, unless the count does.
    ranking_sum: Option<usize>,
    decimal_mark: u8,
    /// Whether a row of the output is only a count, a tab and a line.
    is_plain: bool,
}

impl Encoder for Table<'_> {
    #[inline(always)]
    fn encode<'a>(&self, row: &Row<'a, '_>, arena: &mut Arena<'a>) -> Result<Record<'a>, Fault> {
        let key = key::of(row, arena)?;
        for index in 0..row.layout.numbers.len() {
            Statistics::push_value(row.number(index)?, arena);
        }
        Ok((key, arena.take()?))
    }
}

impl Grouping for Table<'_> {
    fn takes_rows_as_they_are(&self) -> bool {
        self.columns.key.is_empty()
    }

    /// A name is printed as it was typed, so that it does not depend on how a file spells it.
    fn header(&self, first: &Layout) -> Vec<u8> {
        let Table { columns, statistics, .. } = self;
        let name = |(field, column): (&Field, usize)| match field.name() {
            Some(name) => name.trim().as_bytes().to_vec(),
            None => first.names.get(column).unwrap_or_default().to_vec(),
        };
        let numbers = columns.numbers.iter().zip(first.numbers.iter().map(|number| number.0));
        let numbers = numbers.map(name).zip(statistics.iter());
        let mut names = vec![b"count".to_vec()];
        names.extend(
            numbers.map(|(name, kind)| [&name, &b"_"[..], kind.name().as_bytes()].concat()),
        );
        names.extend(columns.key.iter().zip(first.key.iter().copied()).map(name));
        names.extend(first.names.iter().filter(|_| columns.key.is_empty()).map(<[u8]>::to_vec));
        first.dialect.spell_row(names.iter())
    }

    #[inline(always)]
    fn print(&self, printer: &mut Printer, dialect: &Dialect, (key, state): Record) -> Result<()> {
        let (count, slots) = Statistics::split(state);
        self.print_row(printer, dialect, count, slots, key)
    }

    /// The sort key is the inverted sum or count, and then the group's key. The value is the
    /// group's state, without the count if the sort key has that.
    #[inline]
    fn rank<'a>(&self, (key, state): Record<'a>, arena: &mut Arena<'a>) -> Record<'a> {
        let (count, slots) = Statistics::split(state);
        let value = if let Some(index) = self.ranking_sum {
            let sum = self.statistics.results(slots).nth(index).flatten();
            arena.push(&sum.unwrap_or_default().ordered().map(|byte| !byte));
            state
        } else {
            arena.push(&[!(count.min(LARGE_COUNT) as u8)]);
            if count >= LARGE_COUNT {
                arena.push(&(!count).to_be_bytes());
            }
            slots
        };
        arena.push(key);
        (arena.take().expect("the scratch space holds a key and its rank"), value)
    }

    #[inline]
    fn print_ranked(&self, printer: &mut Printer, dialect: &Dialect, ranked: Record) -> Result<()> {
        let (key, value) = ranked;
        if self.ranking_sum.is_some() {
            return self.print(printer, dialect, (&key[Decimal::ORDERED_BYTES..], value));
        }
        let (count, key) = match (u64::from(!key[0]), key[1..].split_first_chunk()) {
            (LARGE_COUNT, Some((count, key))) => (!u64::from_be_bytes(*count), key),
            (count, _) => (count, &key[1..]),
        };
        self.print_row(printer, dialect, count, value, key)
    }
}

impl Table<'_> {
    #[inline(always)]
    fn print_row(
        &self,
        printer: &mut Printer,
        dialect: &Dialect,
        count: u64,
        slots: &[u8],
        key: &[u8],
    ) -> Result<()> {
        if self.is_plain {
            return printer.counted(count, key);
        }
        printer.built(|line| self.write(line, dialect, count, slots, key))
    }

    fn write(&self, line: &mut Arena, dialect: &Dialect, count: u64, slots: &[u8], key: &[u8]) {
        dialect.spell(itoa::Buffer::new().format(count).as_bytes(), line);
        for result in self.statistics.results(slots) {
            line.push(&dialect.separator);
            if let Some(number) = result {
                let mut buffer = [0; Decimal::MAX_TEXT_BYTES];
                let mut text = Arena::new(&mut buffer);
                number.write(self.decimal_mark, &mut text);
                dialect.spell(text.take().expect("the buffer holds any number"), line);
            }
        }
        match self.columns.key.len() {
            0 => [&dialect.separator, key].into_iter().for_each(|part| line.push(part)),
            cells => key::spell(key, cells, dialect, line),
        }
    }
}
