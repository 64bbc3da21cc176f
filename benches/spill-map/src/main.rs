//! Races `SpillMap` against redb, fjall and SQLite in 16 MiB, and prints Markdown tables.
//!
//! The arguments name jobs and contenders, and the default of each is all. Every run is a process of
//! its own, whose peak resident memory and bytes written come from Linux's `/proc`.

mod contenders;
mod in_memory;
mod work;

use std::{env, fs, path::Path, process::Command};

use contenders::{CONTENDERS, Contender};
use spillmap_benches::verdict;
use work::Result;

const IN_MEMORY: &str = "in-memory";

struct Job {
    name: &'static str,
    /// What it times.
    passes: &'static [&'static str],
    /// How many times as fast as the fastest database spillmap aims to be.
    target: f64,
    run: fn(&dyn Contender, &Path) -> Result<Vec<f64>>,
}

const JOBS: [Job; 5] = [
    Job {
        name: "integers",
        passes: &["`u64` keys"],
        target: 4.0,
        run: |contender, folder| Ok(vec![contender.integers(folder, false)?]),
    },
    Job {
        name: "strings",
        passes: &["Keys of 60 bytes"],
        target: 4.0,
        run: |contender, folder| Ok(vec![contender.strings(folder, false)?]),
    },
    Job {
        name: "integer-batches",
        passes: &["`u64` keys, in batches"],
        target: 8.0,
        run: |contender, folder| Ok(vec![contender.integers(folder, true)?]),
    },
    Job {
        name: "string-batches",
        passes: &["Keys of 60 bytes, in batches"],
        target: 8.0,
        run: |contender, folder| Ok(vec![contender.strings(folder, true)?]),
    },
    Job {
        name: "lookups",
        passes: &["`get`, hits", "`get`, misses"],
        target: 2.0,
        run: |contender, folder| contender.lookups(folder),
    },
];

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    if let [flag, job, contender] = &arguments[..]
        && flag == "--child"
    {
        return child(job, contender);
    }
    let jobs = Vec::from_iter(JOBS.iter().map(|job| job.name).chain([IN_MEMORY]));
    let contenders = CONTENDERS.map(|(name, _)| name);
    let is_known = |name: &str| jobs.contains(&name) || contenders.contains(&name);
    if let Some(unknown) = arguments.iter().find(|name| !is_known(name)) {
        return Err(format!("{unknown} is none of {jobs:?} and {contenders:?}").into());
    }
    let (jobs, contenders) = (chosen(&jobs, &arguments), chosen(&contenders, &arguments));
    for job in JOBS.iter().filter(|job| jobs.contains(&job.name)) {
        race(job, &contenders)?;
    }
    if jobs.contains(&IN_MEMORY) { in_memory::race() } else { Ok(()) }
}

/// The names that are among `arguments`, or all if none is.
fn chosen<'a>(names: &[&'a str], arguments: &[String]) -> Vec<&'a str> {
    let is_named = |name: &&str| arguments.iter().any(|argument| argument == name);
    let named = Vec::from_iter(names.iter().copied().filter(is_named));
    if named.is_empty() { names.into() } else { named }
}

/// Does one job, and prints its resident MiB, the MiB written, and the seconds of each pass.
fn child(job: &str, contender: &str) -> Result<()> {
    let job = JOBS.iter().find(|known| known.name == job).ok_or("no such job")?;
    let (_, contender) =
        CONTENDERS.iter().find(|(name, _)| *name == contender).ok_or("no such contender")?;
    let folder = tempfile::tempdir_in(spillmap_std::spill_folder())?;
    let seconds = (job.run)(*contender, folder.path())?;
    let resident_mib = own_figure("status", "VmHWM:")? / 1024.0;
    let written_mib = own_figure("io", "wchar:")? / f64::from(1 << 20);
    [resident_mib, written_mib].iter().chain(&seconds).for_each(|figure| println!("{figure}"));
    Ok(())
}

fn own_figure(file: &str, label: &str) -> Result<f64> {
    let text = fs::read_to_string(Path::new("/proc/self").join(file))?;
    let figure = text.split_whitespace().skip_while(|&word| word != label).nth(1);
    Ok(figure.ok_or_else(|| format!("/proc/self/{file} has no {label}"))?.parse()?)
}

/// The figures that a child prints.
fn measure(job: &Job, contender: &str) -> Result<Vec<f64>> {
    let output =
        Command::new(env::current_exe()?).args(["--child", job.name, contender]).output()?;
    if !output.status.success() {
        return Err(format!("{contender}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    String::from_utf8(output.stdout)?.lines().map(|line| Ok(line.parse()?)).collect()
}

fn race(job: &Job, contenders: &[&str]) -> Result<()> {
    let results = contenders.iter().map(|&name| Ok((name, measure(job, name)?)));
    let results = results.collect::<Result<Vec<_>>>()?;
    for (pass, title) in job.passes.iter().enumerate() {
        println!("| {title} | Seconds | Resident MiB | MiB written |\n| --- | --- | --- | --- |");
        let (mut ours, mut fastest) = (None, None::<f64>);
        for (name, figures) in &results {
            let (resident, written, seconds) = (figures[0], figures[1], figures[2 + pass]);
            println!("| {name} | {seconds:.2} | {resident:.0} | {written:.0} |");
            let best = if *name == CONTENDERS[0].0 { &mut ours } else { &mut fastest };
            *best = Some(best.map_or(seconds, |best| best.min(seconds)));
        }
        if let Some((ours, fastest)) = ours.zip(fastest) {
            println!(
                "\nTimes as fast as the fastest: {}",
                verdict(fastest / ours, Some(job.target))
            );
        }
        println!();
    }
    Ok(())
}
