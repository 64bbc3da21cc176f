//! Summaries of a benchmark's rounds.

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
