//! One way to read the cursors of a join, whatever their layout.

use std::task::Waker;

use spillmap::{
    Answer, ColumnAnswer, Error, Fixed, JoinHasher, Matches, Remaining, Row, RowColumns, Step,
};

use super::answers::Found;

pub(super) type Each<'a> = &'a mut dyn FnMut(Found<'_>);

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Rows,
    Deferred(u64),
    Refused,
    Working,
    End,
}

pub(super) trait Cursor {
    fn step(&mut self, bytes: usize) -> Result<Step, Error>;

    /// Gives `each` a row or, if it is asked to and the layout has them, some columns.
    fn next(&mut self, by_columns: bool, each: Each<'_>) -> Result<Next, Error>;
}

fn give_answer(answer: Option<Answer<'_>>, each: Each<'_>) -> Next {
    match answer {
        Some(Answer::Row(row)) => give_row(Some(row), each),
        Some(Answer::Deferred(rows)) => Next::Deferred(rows),
        None => Next::End,
    }
}

fn give_row(row: Option<Row<'_>>, each: Each<'_>) -> Next {
    let Some(row) = row else { return Next::End };
    each((row.key(), row.probe(), row.build(), row.is_matched()));
    Next::Rows
}

fn give_columns<const KEY: usize, const VALUE: usize>(
    rows: Option<RowColumns<'_, KEY, VALUE>>,
    each: Each<'_>,
) -> Next {
    let Some(rows) = rows else { return Next::End };
    let count = rows.keys().len();
    assert!(count > 0);
    let flags = [rows.has_probe(), rows.has_build(), rows.is_matched()];
    assert_eq!(
        ([rows.probe().len(), rows.build().len()], flags.map(<[_]>::len)),
        ([count; 2], [count; 3])
    );
    for row in 0..count {
        let [has_probe, has_build, is_matched] = flags.map(|column| column[row]);
        let (probe, build) = (&rows.probe()[row], &rows.build()[row]);
        assert!((has_probe || *probe == [0; VALUE]) && (has_build || *build == [0; VALUE]));
        let (probe, build) = (has_probe.then_some(&probe[..]), has_build.then_some(&build[..]));
        each((&rows.keys()[row], probe, build, is_matched));
    }
    Next::Rows
}

type Lent<'a> = (&'a Vec<u8>, &'a Vec<u8>);

impl<'a, I: Iterator<Item = Lent<'a>>, H: JoinHasher> Cursor for Matches<'_, I, H> {
    fn step(&mut self, bytes: usize) -> Result<Step, Error> {
        self.step(bytes, Waker::noop())
    }

    fn next(&mut self, _: bool, each: Each<'_>) -> Result<Next, Error> {
        Ok(give_answer(self.next_answer()?, each))
    }
}

impl<'a, I: Iterator<Item = Lent<'a>>, H: JoinHasher, const KEY: usize, const VALUE: usize> Cursor
    for Matches<'_, I, H, Fixed<KEY, VALUE>>
{
    fn step(&mut self, bytes: usize) -> Result<Step, Error> {
        self.step(bytes, Waker::noop())
    }

    fn next(&mut self, by_columns: bool, each: Each<'_>) -> Result<Next, Error> {
        if !by_columns {
            return Ok(give_answer(self.next_answer()?, each));
        }
        Ok(match self.next_columns()? {
            Some(ColumnAnswer::Rows(rows)) => give_columns(Some(rows), each),
            Some(ColumnAnswer::Deferred(rows)) => Next::Deferred(rows),
            None => Next::End,
        })
    }
}

impl<H: JoinHasher> Cursor for Remaining<H> {
    fn step(&mut self, bytes: usize) -> Result<Step, Error> {
        self.step(bytes, Waker::noop())
    }

    fn next(&mut self, _: bool, each: Each<'_>) -> Result<Next, Error> {
        Ok(give_row(self.next_row()?, each))
    }
}

impl<H: JoinHasher, const KEY: usize, const VALUE: usize> Cursor
    for Remaining<H, Fixed<KEY, VALUE>>
{
    fn step(&mut self, bytes: usize) -> Result<Step, Error> {
        self.step(bytes, Waker::noop())
    }

    fn next(&mut self, by_columns: bool, each: Each<'_>) -> Result<Next, Error> {
        Ok(match by_columns {
            true => give_columns(self.next_columns()?, each),
            false => give_row(self.next_row()?, each),
        })
    }
}
