//! Keys of several cells, whose bytes order as the cells do, one after another.
//!
//! A key holds the cells' contents, so it is the same whatever the file's separator and quoting. A
//! 0 ends each cell but the last. Before that, the bytes 0 and 1 are written as `1 1` and `1 2`.

use std::iter;

use crate::{
    arena::{Arena, TooLong},
    dialect::Dialect,
    input::Row,
};

const END: u8 = 0;
const ESCAPE: u8 = 1;

/// The key of `row`: its key's cells, or with no `--key` the whole row.
#[inline(always)]
pub fn of<'a>(row: &Row<'a, '_>, arena: &mut Arena<'a>) -> Result<&'a [u8], TooLong> {
    let dialect = &row.layout.dialect;
    let Some((&last, others)) = row.layout.key.split_last() else { return row.whole(arena) };
    let last = row.cell(last);
    let is_quoted = dialect.is_quoted(last);
    if others.is_empty() && !is_quoted {
        return Ok(last);
    }
    for &column in others {
        push_ended(dialect, row.cell(column), arena);
    }
    match is_quoted {
        true => dialect.content(last).for_each(|byte| arena.push(&[byte])),
        false => arena.push(last),
    }
    Ok(arena.take()?)
}

/// Adds a cell and its end to a key, so that more can follow it.
#[inline]
pub fn push_ended(dialect: &Dialect, cell: &[u8], key: &mut Arena) {
    if dialect.is_quoted(cell) || cell.iter().fold(false, |found, &byte| found | (byte <= ESCAPE)) {
        for byte in dialect.content(cell) {
            match byte {
                ..=ESCAPE => key.push(&[ESCAPE, byte + 1]),
                _ => key.push(&[byte]),
            }
        }
    } else {
        key.push(cell);
    }
    key.push(&[END]);
}

/// Writes the `cells` cells of a key from [`of`], each after a separator.
#[inline]
pub fn spell(key: &[u8], cells: usize, dialect: &Dialect, out: &mut Arena) {
    for (index, cell) in key.splitn(cells, |&byte| byte == END).enumerate() {
        out.push(&dialect.separator);
        if index + 1 < cells && cell.contains(&ESCAPE) {
            dialect.spell_bytes(unescape(cell), out);
        } else {
            dialect.spell(cell, out);
        }
    }
}

fn unescape(cell: &[u8]) -> impl Iterator<Item = u8> + Clone {
    let mut bytes = cell.iter().copied();
    iter::from_fn(move || match bytes.next()? {
        ESCAPE => Some(bytes.next()? - 1),
        byte => Some(byte),
    })
}
