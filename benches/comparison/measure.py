"""Runs one job once, and records its time, memory, disk and answer."""

import os
import shlex
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .jobs import PEER_ENVIRONMENT, Job, command
from .programs import program


class JobFailed(Exception):
    """A contender gave no answer."""


@dataclass(frozen=True)
class Answer:
    """What `digest` prints for an output. Work on columns gives only its results and checksum."""

    lines: int
    rows: int
    unordered_hash: int
    ordered_hash: int


@dataclass(frozen=True)
class Run:
    set_up: str
    seconds: float
    user_seconds: float
    resident_bytes: int
    spill_bytes: int
    answer: Answer


def cores() -> list[int]:
    """The cores that we may use, the last first: core 0 tends to get the interrupts."""
    return sorted(os.sched_getaffinity(0), reverse=True)


def measure(job: Job, set_up: str, paths: list[Path], work: Path) -> Run:
    with tempfile.TemporaryDirectory(dir=work) as name:
        output, usage, spill = (Path(name, part) for part in ("output.tsv", "usage", "spill"))
        spill.mkdir()
        task = command(job, set_up, paths, output, spill)
        stdout = Path(name, "seconds") if task.times_itself else output
        pin = ["taskset", "--cpu-list", ",".join(map(str, cores()[: job.threads]))]
        # A child of Python would inherit Python's peak resident size. One of `time` does not.
        account = ["time", "--format", "%U %M", "--output", str(usage)]
        ours = job.contender == "spillmap"
        environment = os.environ | ({} if ours else PEER_ENVIRONMENT)
        finished = threading.Event()
        spill_sizes = [0]

        def watch_spill(parent: int) -> None:
            while not finished.wait(0.05):
                with suppress(OSError):  # The job may end while we look.
                    spill_sizes.append(_allocated_bytes(parent, spill))

        with stdout.open("wb") as sink:
            start = time.perf_counter()
            process = subprocess.Popen(
                [*pin, *account, *task.arguments], stdout=sink, env=environment
            )
            if ours:
                threading.Thread(target=watch_spill, args=[process.pid], daemon=True).start()
            status = process.wait()
            seconds = time.perf_counter() - start
            finished.set()
        if status != 0:
            raise JobFailed(f"exit status {status} from {shlex.join(task.arguments)}")

        user_seconds, resident_kib = usage.read_text().split()
        if task.times_itself:
            seconds = float(stdout.read_text().split()[0])
        return Run(
            set_up=set_up,
            seconds=seconds,
            user_seconds=float(user_seconds),
            resident_bytes=int(resident_kib) << 10,
            spill_bytes=max(spill_sizes),
            answer=_answer(job, stdout if job.on_columns else output),
        )


def _answer(job: Job, printed: Path) -> Answer:
    if job.on_columns:
        results, checksum = map(int, printed.read_text().split()[1:])
        return Answer(lines=results, rows=results, unordered_hash=checksum, ordered_hash=0)
    kind = {"count": "counts", "sum": "sums"}.get(job.operator, "lines")
    digest = [program("digest"), kind, str(printed)]
    return Answer(*map(int, subprocess.check_output(digest).split()))


def _allocated_bytes(parent: int, folder: Path) -> int:
    """The disk space of the files, unnamed too, that children of `parent` hold open in `folder`."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    opened = (link for child in children for link in Path(f"/proc/{child}/fd").iterdir())
    files = (link.stat() for link in opened if link.readlink().is_relative_to(folder))
    return sum({file.st_ino: file.st_blocks * 512 for file in files}.values())
