//! Summaries of a benchmark's rounds.

use std::{fmt::Debug, time::Instant};

/// The lower quartile, the median and the upper quartile. Panics if there are no figures.
pub fn quartiles(figures: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| figures[figures.len() * quarter / 4])
}

/// The middle figure, or the higher of two. Panics if there is none.
pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    quartiles(figures)[1]
}

/// A ratio for a table, and whether it reaches its target.
pub fn verdict(ratio: f64, target: Option<f64>) -> String {
    match target {
        Some(target) if ratio >= target => format!("{ratio:.2} (met {target})"),
        Some(target) => format!("{ratio:.2} (MISSED {target})"),
        None => format!("{ratio:.2}"),
    }
}

/// Runs two jobs by turns, and prints a table's row: their median milliseconds, and the median of how
/// many times as fast the second is. Panics if their answers differ.
///
/// # Errors
///
/// A job's.
pub fn race<T: PartialEq + Debug, E>(
    name: &str,
    rounds: usize,
    target: f64,
    jobs: [&dyn Fn() -> Result<T, E>; 2],
) -> Result<(), E> {
    let time = |job: &dyn Fn() -> Result<T, E>| {
        let start = Instant::now();
        job().map(|answer| (answer, start.elapsed().as_secs_f64() * 1e3))
    };
    let round = |_| {
        let (first, second) = (time(jobs[0])?, time(jobs[1])?);
        assert_eq!(first.0, second.0, "{name}");
        Ok([first.1, second.1])
    };
    let times = (0..rounds).map(round).collect::<Result<Vec<_>, E>>()?;
    let [first, second] = [0, 1].map(|job| median(times.iter().map(|round| round[job])));
    let ratio = verdict(median(times.iter().map(|[first, second]| first / second)), Some(target));
    println!("| {name} | {first:.1} | {second:.1} | {ratio} |");
    Ok(())
}
