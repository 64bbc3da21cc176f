//! A join whose siblings run on real threads.

use std::{sync::Mutex, thread};

use spillmap::{Error, Join, Pool, Spill};

use super::{
    Options,
    answers::{Answers, Build},
    builder,
};
use crate::Pair;

/// Deals both sides out to `threads` siblings, and checks what they give between them. It ignores
/// [`Options::hashes`].
///
/// # Errors
///
/// The first error of any sibling.
///
/// # Panics
///
/// If an answer is wrong.
pub fn check_on_threads(
    pool: &Pool,
    spill: &Spill,
    options: Options,
    [build, probe]: [&[Pair]; 2],
    threads: usize,
) -> Result<(), Error> {
    let mut joins = vec![builder(pool, spill, options).build()?];
    for _ in 1..threads {
        let sibling = joins[0].sibling()?;
        joins.push(sibling);
    }
    let answers = Mutex::new(Answers::default());
    probe.iter().for_each(|row| answers.lock().unwrap().expect(row));

    let run = |number: usize, mut join: Join| {
        let part = |rows: &[Pair]| rows.iter().skip(number).step_by(threads).cloned().collect();
        let (build, probe): (Vec<_>, Vec<_>) = (part(build), part(probe));
        join.push_batch(build)?;
        let mut joined = join.probe(probe)?;
        loop {
            match joined.next_row() {
                Ok(Some(row)) => {
                    let found = (row.key(), row.probe(), row.build(), row.is_matched());
                    answers.lock().unwrap().record(found);
                }
                Ok(None) => return Ok(()),
                Err(Error::WouldBlock) => thread::yield_now(),
                Err(error) => return Err(error),
            }
        }
    };
    thread::scope(|scope| {
        let spawn = |(number, join)| scope.spawn(move || run(number, join));
        let threads: Vec<_> = joins.into_iter().enumerate().map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;

    let mut values = Build::new();
    build
        .iter()
        .for_each(|(key, value)| values.entry(key.clone()).or_default().push(value.clone()));
    answers.into_inner().unwrap().check(options, &values, threads == 1);
    Ok(())
}
