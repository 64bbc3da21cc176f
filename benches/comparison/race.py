"""Runs the jobs that have the same work in turn, and checks that their answers agree."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from .inputs import count_rows
from .jobs import Job, set_ups
from .measure import JobFailed, Run, measure
from .programs import ComparisonError


@dataclass(frozen=True)
class Result:
    """A job's runs in its fastest set-up."""

    runs: list[Run]
    input_rows: int
    input_bytes: int

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def user_seconds(self) -> float:
        return median(run.user_seconds for run in self.runs)

    @property
    def resident_bytes(self) -> int:
        return max(run.resident_bytes for run in self.runs)

    @property
    def spill_bytes(self) -> int:
        return max(run.spill_bytes for run in self.runs)


Results = dict[Job, Result]


def race(jobs: list[Job], paths: list[Path], rounds: int, peer_rounds: int, work: Path) -> Results:
    """Takes turns, so that a slow spell of the machine falls on everybody.

    The first round tries each set-up of a job, and the others repeat its fastest. A job that
    fails has no result, and the others go on.
    """
    rows = sum(map(count_rows, paths))
    kept: dict[Job, list[Run]] = {job: [] for job in jobs}
    seen: list[tuple[Job, Run]] = []

    def wanted(job: Job) -> int:
        return rounds if job.contender == "spillmap" else peer_rounds

    def attempt(job: Job, set_up: str) -> Run:
        run = measure(job, set_up, paths, work)
        print(f"  {run.seconds:7.2f} s  {job}  {set_up}".rstrip(), file=sys.stderr)
        check(job, run, rows, seen)
        seen.append((job, run))
        return run

    for _ in range(max(rounds, peer_rounds)):
        for job, runs in list(kept.items()):
            try:
                if not runs:
                    trials = [attempt(job, set_up) for set_up in set_ups(job)]
                    runs.append(min(trials, key=lambda run: run.seconds))
                elif len(runs) < wanted(job) and worth_repeating(job, kept):
                    runs.append(attempt(job, runs[0].set_up))
            except JobFailed as failure:
                print(f"     failed  {job}: {failure}", file=sys.stderr)
                del kept[job]
    size = sum(path.stat().st_size for path in paths)
    return {job: Result(runs, rows, size) for job, runs in kept.items()}


def worth_repeating(job: Job, runs: dict[Job, list[Run]]) -> bool:
    """Saves the minutes that GNU's tools would take, and peers too slow to be in any ratio."""
    if job.contender in ("spillmap", "duckdb", "clickhouse"):
        return True
    if job.contender in ("gnu", "awk"):
        return False
    rivals = (peer for peer in runs if peer.limit_mib is None and peer.threads == job.threads)
    fastest = min(median(run.seconds for run in runs[peer]) for peer in rivals)
    return min(run.seconds for run in runs[job]) < 1.5 * fastest


def check(job: Job, run: Run, rows: int, seen: list[tuple[Job, Run]]) -> None:
    """Raises unless `run` accounts for all `rows` and agrees with every run before it."""
    where = job.work
    # In a sum, the header of the output stands for that of the input.
    if job.operator in ("count", "sort", "sum") and run.answer.rows != rows:
        raise ComparisonError(f"{job} counted {run.answer.rows:,} of {rows:,} rows in {where}")
    # A row's value is its position, so the checksum of all rows is known.
    has_all_values = job.on_columns and not job.joins
    if has_all_values and run.answer.unordered_hash != rows * (rows - 1) // 2:
        raise ComparisonError(f"{job} lost or repeated values in {where}")
    for other, earlier in seen:
        if replace(run.answer, ordered_hash=0) != replace(earlier.answer, ordered_hash=0):
            lines = f"{run.answer.lines:,} and {earlier.answer.lines:,} lines"
            raise ComparisonError(f"({job}) and ({other}) disagree on {where}: {lines}")
        if job.sorts and other.sorts and run.answer.ordered_hash != earlier.answer.ordered_hash:
            raise ComparisonError(f"({job}) and ({other}) put {where} in different orders")
