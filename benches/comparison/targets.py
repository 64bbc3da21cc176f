"""The ratios that spillmap aims for, by section. The jobs to run follow from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .jobs import Job
from .race import Result, Results

LIMIT_MIB = 16
PEERS = ("duckdb", "clickhouse", "datafusion", "polars", "hashbrown")
TEXTS = ("words.txt", "bigrams.txt", "hi.txt", "urls.txt")
EXTREMES = ("long.txt", "hot.txt")
HALVES = ("left.txt", "right.txt")
# For an operator on columns of a shape, the least speed against the faster of these two engines.
COLUMN_PEERS = ("duckdb", "clickhouse")
EVEN_BOUNDS = {
    ("group", "even-1k"): 1.0,
    ("group", "even-1m"): 1.0,
    ("group", "even-10m"): 3.0,
    ("join", "even-1k"): 1.5,
    ("join", "even-1m"): 1.5,
    ("join", "even-10m"): 1.2,
    ("sort", "even-10m"): 2.0,
}
COLUMN_OPERATORS = ("group", "join", "sort")
SHAPES = ("skewed", "sequential", "clustered", "nearly-sorted", "low-bits")


@dataclass(frozen=True)
class Metric:
    """A figure from our result and the one that it is held against."""

    name: str
    compute: Callable[[Result, Result], float]
    higher_is_better: bool = False


def _cpu_growth(ours: Result, base: Result) -> float:
    # GNU time reports hundredths of a second, so a tiny input may show none.
    return (ours.user_seconds / ours.input_rows) / (max(base.user_seconds, 0.01) / base.input_rows)


SPEED = Metric("speed", lambda ours, base: base.seconds / ours.seconds, higher_is_better=True)
TIME = Metric("time", lambda ours, base: ours.seconds / base.seconds)
CPU = Metric("user CPU a row", _cpu_growth)
DISK = Metric("spill file / input", lambda ours, _: ours.spill_bytes / ours.input_bytes)


@dataclass(frozen=True)
class Target:
    """`ours` against the fastest of `rivals`, or alone. With no bound it is only reported."""

    ours: Job
    rivals: tuple[Job, ...]
    bound: float | None
    metric: Metric = SPEED

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.ours, *self.rivals)

    def evaluate(self, results: Results) -> tuple[Job, float] | None:
        """The fastest rival and the ratio, unless a job was left out."""
        if any(job not in results for job in self.jobs):
            return None
        rival = min(self.rivals, key=lambda job: results[job].seconds, default=self.ours)
        return rival, self.metric.compute(results[self.ours], results[rival])

    def met_by(self, ratio: float) -> bool:
        if self.bound is None:
            return True
        return ratio >= self.bound if self.metric.higher_is_better else ratio <= self.bound


def spillmap(name: str, *flags: str, threads: int = 1, limit_mib: int = LIMIT_MIB) -> Job:
    return Job("spillmap", "count", (name,), limit_mib, threads, flags)


def _on_text(operator: str, *names: str) -> Job:
    return Job("spillmap", operator, names, LIMIT_MIB)


def gnu(*names: str) -> Job:
    return Job("gnu", "join" if len(names) == 2 else "count", names, LIMIT_MIB)


def peers(name: str) -> tuple[Job, ...]:
    return tuple(Job(peer, "count", (name,)) for peer in PEERS)


def _against_duckdb(name: str, threads: int = 1) -> Target:
    duckdb = Job("duckdb", "count", (name,), threads=threads)
    return Target(spillmap(name, threads=threads), (duckdb,), 2.5)


def columns(operator: str, shape: str) -> Job:
    sides = ("keys", "build") if operator == "join" else ("keys",)
    return Job("spillmap", operator, tuple(f"{shape}.{side}" for side in sides), LIMIT_MIB)


def column_peers(job: Job) -> tuple[Job, ...]:
    return tuple(Job(peer, job.operator, job.inputs) for peer in COLUMN_PEERS)


def _against_engines(job: Job, bound: float) -> Target:
    return Target(job, column_peers(job), bound)


def _two_threads(limit_mib: int, bound: float) -> Target:
    one = spillmap("hi.txt", limit_mib=limit_mib)
    return Target(replace(one, threads=2), (one,), bound)


def _ten_times(operator: str) -> list[Target]:
    large = columns(operator, "x10-even-10m")
    growth = Target(large, (columns(operator, "even-10m"),), 1.5, CPU)
    # Only a join needs a peer to check it: the checksum of a grouping or a sort is known.
    return [growth, Target(large, column_peers(large)[:1], None)] if large.joins else [growth]


def against_baseline(job: Job, checkout: Path) -> Target:
    return Target(job, (replace(job, checkout=checkout),), 1.05, TIME)


def _codec_costs(name: str) -> list[Target]:
    plain, lz4 = ("--compress", "none"), ("--compress", "lz4")
    return [
        Target(spillmap(name, *flags), (spillmap(name, *plain),), None, TIME)
        for flags in (lz4, (*plain, "--encrypt"))
    ]


SECTIONS: dict[str, list[Target]] = {
    "columns": [_against_engines(columns(*work), bound) for work, bound in EVEN_BOUNDS.items()],
    "shapes": [
        _against_engines(columns(operator, shape), 1.0)
        for operator in COLUMN_OPERATORS
        for shape in SHAPES
    ],
    "count": [
        *(_against_duckdb(name) for name in ("bigrams.txt", "hi.txt", "urls.txt")),
        _against_duckdb("hi.txt", threads=2),
        *(
            Target(spillmap(name), (Job("clickhouse", "count", (name,)),), 1.5)
            for name in ("words.txt", "bigrams.txt", "urls.txt")
        ),
        *(Target(spillmap(name), peers(name), 1.2) for name in TEXTS),
        *(Target(spillmap(name), peers(name), 0.9) for name in EXTREMES),
    ],
    "uniq": [
        Target(spillmap("words.txt"), (gnu("words.txt"),), None),
        *(Target(spillmap(name), (gnu(name),), 3) for name in ("bigrams.txt", "hi.txt")),
    ],
    "threads": [_two_threads(LIMIT_MIB, 1.5), _two_threads(64, 1.7)],
    "sort": [Target(spillmap("hi.txt", "--sort", "line"), (gnu("hi.txt"),), 2)],
    "join": [Target(_on_text("join", *HALVES), (gnu(*HALVES),), 2)],
    "rows": [
        Target(_on_text("sum", "sales.csv"), (Job("duckdb", "sum", ("sales.csv",)),), 1.5),
        Target(_on_text("sort", "hi.txt"), (Job("gnu", "sort", ("hi.txt",), LIMIT_MIB),), 3),
        Target(_on_text("distinct", "hi.txt"), (Job("awk", "distinct", ("hi.txt",)),), 5),
    ],
    "codecs": _codec_costs("bigrams.txt") + _codec_costs("hi.txt"),
    "scale": [
        Target(spillmap("hi-x10.txt"), (gnu("hi-x10.txt"),), 2),
        Target(spillmap("hi-x10.txt"), (spillmap("hi.txt"),), 1.5, CPU),
        Target(spillmap("hi-x10.txt"), (), 1.5, DISK),
        *(target for operator in COLUMN_OPERATORS for target in _ten_times(operator)),
    ],
}
SECTIONS["4g"] = [
    Target(replace(job, limit_mib=4096), (job,), 0.9)
    for job in dict.fromkeys(
        target.ours
        for section in ("columns", "shapes", "count", "sort", "join")
        for target in SECTIONS[section]
        if target.ours.threads == 1
    )
]
DEFAULT_SECTIONS = [name for name in SECTIONS if name != "scale"]
