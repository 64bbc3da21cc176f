"""Races spillmap against its peers, and prints each ratio beside its target.

Tables go to standard output and progress to standard error. The exit status is 1 if a
contender fails, answers differ or spillmap passes its memory bound. A missed ratio is
only reported. Whatever --peer-runs says, GNU's tools and awk run once, and so does a peer that
is in no ratio of its own and takes 1.5 times as long as the fastest.
"""

import argparse
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path

from . import chart, in_process, inputs, report
from .jobs import NAMES, Job, build
from .measure import cores
from .programs import CACHE, COLUMNS_EXAMPLE, ROOT, ComparisonError, program
from .race import Results, race
from .targets import COLUMN_OPERATORS, DEFAULT_SECTIONS, SECTIONS, Target, against_baseline

IN_PROCESS = ["disk", "map"]
OPERATORS = ["count", "sum", "distinct", *COLUMN_OPERATORS]
SECTIONS_HELP = """sections:
  columns  group, join and sort evenly drawn integers, against DuckDB and ClickHouse
  shapes   the same on skewed, sequential, clustered, nearly sorted and low-bit keys
  count    lines, against DuckDB, ClickHouse, DataFusion, Polars and hashbrown
  uniq     against sort | uniq -c
  threads  two threads against one
  sort     count --sort line against sort | uniq -c
  join     against GNU join with its two sorts
  rows     a sum by key over CSV, sort and distinct --keep-order, against DuckDB, GNU sort and awk
  codecs   the cost of --compress lz4 and of --encrypt
  4g       the jobs of columns, shapes, count, sort and join, in 4G against 16M
  disk     a cold disk against the page cache
  map      the library's map against hashbrown, and on each backend
  scale    200M rows; needs about 25 GB of disk, and runs only when named"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/compare",
        description=__doc__,
        epilog=SECTIONS_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--sections", nargs="+", choices=[*SECTIONS, *IN_PROCESS], metavar="NAME", help="see below")
    files = list(dict.fromkeys(name for job in jobs_of(list(SECTIONS)) for name in job.inputs))
    for flag, names in (("--only", [*NAMES]), ("--operators", OPERATORS), ("--inputs", files)):
        among = f"among {', '.join(names)}"
        add(flag, nargs="+", choices=names, default=names, metavar="NAME", help=among)
    add("--runs", type=positive, metavar="N", help="runs of each spillmap job (3)")
    add("--peer-runs", type=positive, metavar="N", help="runs of each peer's job (1)")
    add("--baseline", type=Path, metavar="DIR", help="also run a checkout that is built in release")
    add("--shrink", type=positive, metavar="N", help="use 1/N of the rows, for a quick check")
    add("--data", type=Path, metavar="DIR", help="where inputs are kept (target/compare/data)")
    add("--work", type=Path, metavar="DIR", help="for outputs and spills (target/compare/work)")
    add("--chart", type=Path, metavar="FILE", help="also draw an SVG chart")
    parser.set_defaults(sections=[*DEFAULT_SECTIONS, *IN_PROCESS])
    parser.set_defaults(runs=3, peer_runs=1, shrink=1)
    parser.set_defaults(data=CACHE / "data", work=CACHE / "work")
    return parser.parse_args()


def jobs_of(sections: list[str]) -> list[Job]:
    """Each job once, however many ratios need it."""
    jobs = (job for name in sections for target in SECTIONS[name] for job in target.jobs)
    return list(dict.fromkeys(jobs))


def plan(options: argparse.Namespace) -> tuple[dict[str, list[Target]], list[Job]]:
    """The chosen targets by section, and those of their jobs that this machine can run."""

    def has_chosen_work(job: Job) -> bool:
        return job.operator in options.operators and bool(set(job.inputs) & set(options.inputs))

    def is_chosen(job: Job) -> bool:
        has_cores = job.threads <= len(cores())
        return has_chosen_work(job) and job.contender in options.only and has_cores

    names = [name for name in options.sections if name in SECTIONS]
    sections = {name: [t for t in SECTIONS[name] if has_chosen_work(t.ours)] for name in names}
    jobs = list(filter(is_chosen, jobs_of(names)))
    if names and not jobs:
        raise ComparisonError("no job fits --sections, --only, --operators and --inputs together")
    if options.baseline:
        checkout = options.baseline.resolve()
        if checkout == ROOT:
            raise ComparisonError("--baseline must be another checkout")
        has_columns = (checkout / COLUMNS_EXAMPLE).exists()
        ours = [j for j in jobs if j.contender == "spillmap" and (has_columns or not j.on_columns)]
        sections["baseline"] = [against_baseline(job, checkout) for job in ours]
        for target in sections["baseline"]:
            # Right after our own, so that the machine is in the same state for both.
            jobs.insert(jobs.index(target.ours) + 1, target.rivals[0])
    return {name: targets for name, targets in sections.items() if targets}, jobs


def compare(options: argparse.Namespace) -> None:
    data, work = options.data.resolve(), options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    sections, jobs = plan(options)
    results = race_all(jobs, options, data, work) if jobs else {}
    for name, targets in sections.items():
        print(report.ratios(name, targets, results), end="\n\n")
    if sections:
        print(report.summary(list(chain(*sections.values())), results), end="\n\n")
    if options.chart:
        options.chart.write_text(chart.draw(results))
    if "disk" in options.sections:
        in_process.race_disks(data, options.shrink, work, options.runs)
    if "map" in options.sections:
        in_process.race_maps(options.inputs, data, options.shrink)
    faults = [f"{job} failed in {job.work}" for job in jobs if job not in results]
    faults += report.breaches(results)
    if faults:
        raise ComparisonError("\n  ".join(["the run is not valid:", *faults]))


def race_all(jobs: list[Job], options: argparse.Namespace, data: Path, work: Path) -> Results:
    if not shutil.which("time"):
        raise ComparisonError("GNU time is missing: install the package `time`")
    program("digest")
    races: dict[str, list[Job]] = {}
    for job in jobs:
        build(job)
        races.setdefault(job.work, []).append(job)
    paths = {name: inputs.make(name, data, options.shrink) for job in jobs for name in job.inputs}

    print(report.setting(), end="\n\n", flush=True)
    results: Results = {}
    for title, rivals in races.items():
        print(title, file=sys.stderr)
        files = [paths[name] for name in rivals[0].inputs]
        finished = race(rivals, files, options.runs, options.peer_runs, work)
        if finished:
            print(report.times(finished), end="\n\n", flush=True)
        results |= finished
    return results


if __name__ == "__main__":
    try:
        compare(parse_options())
    except (ComparisonError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
