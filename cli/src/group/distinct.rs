//! `distinct`.
//!
//! Whole rows in no order need no state. Otherwise a state is the position of its key's first row,
//! and then that row unless it is the key. Threads take chunks in turn, so only positions can tell
//! which row was first.

use super::{Grouping, Keeps, Order, Plan, stream::Stream};
use crate::{
    arena::Arena,
    args::{DistinctArgs, Options},
    dialect::Dialect,
    failure::Result,
    fields::Columns,
    input::{Encoder, Fault, Layout, Record, Row},
    key,
    output::Printer,
    report::Stats,
};

const POSITION_BYTES: usize = size_of::<u64>();

pub fn distinct(options: &Options, args: &DistinctArgs) -> Result<Stats> {
    let columns = Columns::keyed_by(&args.fields.key);
    let format = args.fields.format(options, columns.fields())?;
    if args.stream {
        return Stream { paths: &args.files, format, columns }.run(options);
    }
    let order = match args.sort {
        Some(_) => Order::Key,
        None if args.keep_order => Order::Ranked { top: None },
        None => Order::Any,
    };
    let has_key = !columns.key.is_empty();
    let plan = Plan { paths: &args.files, format, columns, order };
    let has_position = has_key || args.keep_order;
    let keeps = if has_position { Keeps::Earliest } else { Keeps::Nothing };
    plan.run(options, &FirstRows { has_position, has_key }, keeps)
}

struct FirstRows {
    has_position: bool,
    has_key: bool,
}

impl FirstRows {
    #[inline(always)]
    fn row_of<'a>(&self, (key, state): Record<'a>) -> &'a [u8] {
        if self.has_key { &state[POSITION_BYTES..] } else { key }
    }
}

impl Encoder for FirstRows {
    #[inline(always)]
    fn encode<'a>(&self, row: &Row<'a, '_>, arena: &mut Arena<'a>) -> Result<Record<'a>, Fault> {
        let key = key::of(row, arena)?;
        if self.has_position {
            arena.push(&row.position.to_be_bytes());
        }
        if self.has_key {
            row.push_whole(arena);
        }
        Ok((key, arena.take()?))
    }
}

impl Grouping for FirstRows {
    fn takes_rows_as_they_are(&self) -> bool {
        !self.has_position
    }

    fn header(&self, first: &Layout) -> Vec<u8> {
        first.header.clone()
    }

    #[inline(always)]
    fn print(&self, printer: &mut Printer, _: &Dialect, group: Record) -> Result<()> {
        printer.line([self.row_of(group)])
    }

    #[inline]
    fn rank<'a>(&self, group: Record<'a>, _: &mut Arena<'a>) -> Record<'a> {
        (&group.1[..POSITION_BYTES], self.row_of(group))
    }

    #[inline]
    fn print_ranked(&self, printer: &mut Printer, _: &Dialect, (_, row): Record) -> Result<()> {
        printer.line([row])
    }
}
