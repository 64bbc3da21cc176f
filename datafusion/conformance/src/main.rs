//! Runs DataFusion's own `.slt` tests with spillmap's nodes.
//!
//! Usage: `spillmap-conformance CRATE [FILE...]`, where `CRATE` is the source folder of
//! `datafusion-sqllogictest`. `.ci/datafusion slt` finds that, and runs this.
//!
//! Each file runs three times: stock, with the rule, and with every node forced to spill. A record
//! counts if it passes on stock, where many lack their data files, and is not an `EXPLAIN`.

mod run;

use std::{env, error::Error, fs, os::unix::fs::symlink, path::Path, process::ExitCode};

use run::{Outcome, Verdict, run_file};
use spillmap_datafusion::SpillmapRule;

/// A file is run if its name has one of these.
const TOPICS: [&str; 14] = [
    "agg",
    "cte",
    "dictionary",
    "distinct",
    "group",
    "join",
    "limit",
    "negative_zero",
    "order",
    "sort",
    "subquery",
    "topk",
    "union",
    "window.",
];

#[derive(Default)]
struct Tally {
    records: usize,
    used_our_nodes: usize,
    spilled: usize,
    reordered: usize,
    failed: usize,
}

impl Tally {
    fn add(&mut self, outcome: &Outcome) {
        self.records += 1;
        self.used_our_nodes += usize::from(outcome.used_our_nodes);
        self.spilled += usize::from(outcome.spilled);
        match &outcome.verdict {
            Verdict::Passed => {}
            Verdict::Reordered => self.reordered += 1,
            Verdict::Failed(message) => {
                self.failed += 1;
                println!("{message}\n");
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let source = arguments.next().ok_or("usage: spillmap-conformance CRATE [FILE...]")?;
    let source = Path::new(&source).canonicalize()?;
    let mut names: Vec<String> = arguments.collect();
    if names.is_empty() {
        for entry in fs::read_dir(source.join("test_files"))? {
            names.extend(entry?.file_name().into_string());
        }
        names.retain(|name| name.ends_with(".slt") && TOPICS.iter().any(|of| name.contains(of)));
        names.sort();
    }
    // The tests write under the working folder, and read `data` there.
    let scratch = tempfile::tempdir()?;
    symlink(source.join("data"), scratch.path().join("data"))?;
    env::set_current_dir(&scratch)?;

    let mut runs = [("with the rule", false), ("forced to spill", true)]
        .map(|(title, forced)| (title, SpillmapRule::new().always_spill(forced), Tally::default()));
    let mut skipped = 0;
    for name in &names {
        let file = source.join("test_files").join(name);
        let stock = run_file(&file, None).await?;
        let counts = |stock: &Outcome| matches!(stock.verdict, Verdict::Passed);
        skipped += stock.iter().filter(|stock| !counts(stock)).count();
        for (title, rule, tally) in &mut runs {
            println!("{name}, {title}");
            let ours = run_file(&file, Some(*rule)).await?;
            ours.iter()
                .zip(&stock)
                .filter(|(_, stock)| counts(stock))
                .for_each(|(ours, _)| tally.add(ours));
        }
    }

    println!("{} files. {skipped} records fail on stock.", names.len());
    for (title, _, Tally { records, used_our_nodes, spilled, reordered, failed }) in &runs {
        println!(
            "{title}: {records} records, {used_our_nodes} used our nodes, {spilled} spilled, \
             {reordered} gave their rows in another valid order, {failed} failed"
        );
    }
    let has_passed = runs.iter().all(|(.., tally)| tally.failed == 0 && tally.used_our_nodes > 0);
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
