"""Runs the sections that race inside one process, and print their own tables."""

import os
import subprocess
import sys
from pathlib import Path

from . import inputs
from .jobs import PEER_ENVIRONMENT
from .programs import ROOT, program


def race_maps(chosen_inputs: list[str], data: Path, shrink: int) -> None:
    middle, large = (max(keys // shrink, 1) for keys in (2_000_000, 10_000_000))
    texts = [name for name in ("words.txt", "bigrams.txt") if name in chosen_inputs]
    paths = [str(inputs.make(name, data, shrink)) for name in texts]
    races = ["10000", str(middle), str(large), *paths]
    # The bench profile is Cargo's stock release profile, as a user's crate has it.
    run = ["cargo", "run", "--profile=bench", "--package=spillmap-benches", "--bin=map-ratios"]
    sys.stdout.flush()
    subprocess.run([*run, "--", *races], cwd=ROOT, env=os.environ | PEER_ENVIRONMENT, check=True)
    # Without the peers' huge pages, which the `System` backend would get too.
    subprocess.run([*run, "--", f"backends:{large}"], cwd=ROOT, check=True)


def race_disks(data: Path, shrink: int, work: Path, rounds: int) -> None:
    text = inputs.make("hi.txt", data, shrink)
    sys.stdout.flush()
    subprocess.run([program("cold-disk"), text, work, str(rounds)], check=True)
