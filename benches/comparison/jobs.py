"""Says what a job is, and the command lines with which each contender does it."""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from . import engines
from .inputs import is_column
from .programs import ROOT, columns_example, program, spillmap_command

NAMES = {
    "spillmap": "spillmap",
    "duckdb": "DuckDB",
    "clickhouse": "ClickHouse",
    "datafusion": "DataFusion",
    "polars": "Polars",
    "hashbrown": "hashbrown",
    "gnu": "GNU sort",
    "awk": "awk",
}

# How the command does an operator's work, where that takes more than its name.
SUBCOMMANDS = {
    "sum": ["count", "--key", "customer", "--sum", "amount"],
    "distinct": ["distinct", "--keep-order"],
}

# Large tables are faster in transparent huge pages, so the peers' allocators are told to use them.
# DataFusion's does unasked, and DuckDB's is built without support for them.
PEER_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "POLARS_THP": "1",
    "LC_ALL": "C",
}


@dataclass(frozen=True)
class Job:
    """One contender does an operator's work on lines, on CSV or on a column of integers."""

    contender: str
    operator: str
    inputs: tuple[str, ...]
    limit_mib: int | None = None
    threads: int = 1
    flags: tuple[str, ...] = ()
    # Whose spillmap it is: ours, or that of --baseline.
    checkout: Path = ROOT

    @property
    def work(self) -> str:
        """Jobs with the same work must give the same answer."""
        return f"{self.operator} {' '.join(self.inputs)}"

    @property
    def on_columns(self) -> bool:
        return is_column(self.inputs[0])

    @property
    def joins(self) -> bool:
        return self.operator == "join"

    @property
    def sorts(self) -> bool:
        """Whether the output is promised to be in an order."""
        is_ordered = self.operator in ("sort", "distinct") and not self.on_columns
        return is_ordered or self.contender == "gnu" or "--sort" in self.flags

    @property
    def name(self) -> str:
        if self.checkout != ROOT:
            return "baseline"
        return "GNU join" if self.contender == "gnu" and self.joins else NAMES[self.contender]

    @property
    def limit(self) -> str:
        if self.limit_mib is None:
            return "no limit"
        return f"{self.limit_mib // 1024}G" if self.limit_mib % 1024 == 0 else f"{self.limit_mib}M"

    def __str__(self) -> str:
        threads = f", {self.threads} threads" if self.threads > 1 else ""
        return f"{' '.join((self.name, *self.flags))}, {self.limit}{threads}"


@dataclass(frozen=True)
class Command:
    """A job's command line. It prints its answer, or else its seconds if it times itself."""

    arguments: list[str]
    times_itself: bool = False


def set_ups(job: Job) -> tuple[str, ...]:
    """The ways to do `job` of which none is fastest on every input."""
    if job.contender == "awk":
        return tuple(filter(shutil.which, ("gawk", "mawk"))) or ("awk",)
    every = (
        ("arena", "boxed")
        if job.contender == "hashbrown"
        else engines.SET_UPS.get(job.contender, ("",))
    )
    # On hi.txt the first is the faster, or level within noise, and trying the rest costs a minute.
    return every[:1] if job.inputs == ("hi.txt",) else every


def build(job: Job) -> None:
    """Builds the programs of `job` now, so that a compiler's error does not end a long run."""
    for set_up in set_ups(job):
        command(job, set_up, [Path(name) for name in job.inputs], Path(), Path())


def command(job: Job, set_up: str, paths: list[Path], output: Path, spill: Path) -> Command:
    files = [str(path) for path in paths]
    match job.contender:
        case "spillmap" if job.on_columns:
            arguments = [job.operator, str(job.limit_mib), *files]
            example = ["env", f"TMPDIR={spill}", columns_example(job.checkout)]
            return Command([*example, *arguments], times_itself=True)
        case "spillmap":
            options = ["--memory", job.limit, "--threads", str(job.threads), *job.flags]
            options += ["--spill-dir", str(spill)]
            subcommand = SUBCOMMANDS.get(job.operator, [job.operator])
            return Command([spillmap_command(job.checkout), *subcommand, *options, *files])
        case "awk":
            return Command([set_up, "!seen[$0]++", *files])
        case "hashbrown":
            return Command([program("hashbrown-count"), set_up, *files])
        case "gnu":
            return Command(["bash", "-e", "-o", "pipefail", "-c", _gnu_script(job, files, spill)])
        case engine:
            files += [] if job.on_columns else [str(output)]
            arguments = [engine, set_up, str(job.threads), job.operator, *files]
            return Command([sys.executable, "-P", engines.__file__, *arguments], times_itself=True)


def _gnu_script(job: Job, files: list[str], spill: Path) -> str:
    sort = ["sort", "-S", job.limit, f"--parallel={job.threads}", "-T", str(spill)]
    if job.operator == "sort":
        return shlex.join(sort + files)
    if not job.joins:
        return f"{shlex.join(sort + files)} | uniq -c"
    # The keys are of one length, so whole lines sort as their keys do, and faster than with -k.
    # The sorts take turns, as both must fit in one limit.
    left, right = files
    sorted_left = str(spill / "left")
    first = shlex.join([*sort, "-o", sorted_left, left])
    join = shlex.join(["join", "--nocheck-order", "-t", "\t", sorted_left, "-"])
    return f"{first}; {shlex.join([*sort, right])} | {join}"
