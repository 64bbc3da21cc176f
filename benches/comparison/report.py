"""Formats results as Markdown tables, which also line up in a terminal."""

import os
import re
from importlib.metadata import version
from pathlib import Path

from .engines import SET_UPS
from .jobs import NAMES, Job
from .programs import ROOT
from .race import Result, Results
from .targets import Target

MIB = 1 << 20
# What the spillmap process may keep resident beyond its limit.
ALLOWANCE_MIB = 4
# Where an engine's Python package has another name.
PACKAGES = {"clickhouse": "chdb-core"}


def setting() -> str:
    """The machine and the engines' versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else os.uname().machine
    engines = ", ".join(f"{NAMES[name]} {version(PACKAGES.get(name, name))}" for name in SET_UPS)
    return (
        f"{cpu}, {os.cpu_count()} cores. {engines}.\n"
        "The engines' times leave out starting Python; their memory includes it.\n"
        "On columns, times leave out loading the input, and memory includes it.\n"
        "Peers use transparent huge pages where they can, which trades memory for speed."
    )


def times(results: Results) -> str:
    """One table for jobs with the same work."""
    job, result = next(iter(results.items()))
    lines = f"{result.runs[0].answer.lines:,} results"
    title = f"{job.work}: {result.input_rows:,} rows, {result.input_bytes / MIB:,.0f} MiB"
    header = ["Contender", "Set-up", "Runs", "Median s", "Range s", "Peak MiB", "Spill MiB"]
    rows = [_time_row(job, result) for job, result in results.items()]
    return f"### {title}, {lines}\n\n{_table(header, rows)}"


def _time_row(job: Job, result: Result) -> list[str]:
    seconds = [run.seconds for run in result.runs]
    return [
        str(job),
        result.runs[0].set_up,
        str(len(seconds)),
        f"{result.seconds:.2f}",
        f"{min(seconds):.2f} to {max(seconds):.2f}",
        f"{result.resident_bytes / MIB:.1f}",
        f"{result.spill_bytes / MIB:.0f}" if job.contender == "spillmap" else "",
    ]


def ratios(section: str, targets: list[Target], results: Results) -> str:
    header = ["Work", "Job", "Against", "Figure", "Ratio", "Target", "Verdict"]
    return f"### {section}\n\n{_table(header, [_ratio_row(t, results) for t in targets])}"


def _ratio_row(target: Target, results: Results) -> list[str]:
    sign = ">=" if target.metric.higher_is_better else "<="
    bound = "" if target.bound is None else f"{sign} {target.bound:g}"
    rivals = target.rivals
    against = "fastest peer" if len(rivals) > 1 else "".join(map(str, rivals))
    figure, verdict = "", "no result"
    if outcome := target.evaluate(results):
        rival, ratio = outcome
        figure = f"{ratio:.2f}"
        verdict = ("met" if target.met_by(ratio) else "MISSED") if bound else ""
        if len(rivals) > 1:
            against += f": {rival.name}"
        if rival.inputs != target.ours.inputs:
            against += f", on {rival.inputs[0]}"
    ours = target.ours
    return [ours.work, str(ours), against, target.metric.name, figure, bound, verdict]


def summary(targets: list[Target], results: Results) -> str:
    """How many of the targets that have a bound and a result were met."""
    outcomes = [(t, t.evaluate(results)) for t in targets if t.bound is not None]
    verdicts = [target.met_by(outcome[1]) for target, outcome in outcomes if outcome]
    return f"{sum(verdicts)} of {len(verdicts)} targets above were met."


def breaches(results: Results) -> list[str]:
    """A line for each job in which spillmap kept more memory than it promises."""
    return [
        f"{job} kept {result.resident_bytes / MIB:.1f} MiB resident in {job.work}"
        for job, result in results.items()
        if job.contender == "spillmap"
        and job.checkout == ROOT
        # A column job's process also holds its input.
        and not job.on_columns
        and job.limit_mib is not None
        and result.resident_bytes > (job.limit_mib + ALLOWANCE_MIB) * MIB
    ]


def _table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (header, rule, *rows)
    )
