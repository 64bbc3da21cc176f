"""Builds the Rust programs that a comparison needs, and says where they are."""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "target" / "compare"
COLUMNS_EXAMPLE = "std-backend/examples/columns.rs"


class ComparisonError(Exception):
    """The comparison cannot go on, for a reason that the user can act on."""


def _build(folder: Path, *options: str) -> dict[str, str]:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *options]
    built = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    messages = map(json.loads, built.stdout.splitlines())
    return {m["target"]["name"]: m["executable"] for m in messages if m.get("executable")}


@cache
def _package(name: str) -> dict[str, str]:
    return _build(ROOT, "--package", name)


def program(name: str) -> str:
    """The path of the release build of `name`, which is made on first use."""
    return _package("spillmap-cli" if name == "spillmap" else "spillmap-benches")[name]


def spillmap_command(checkout: Path) -> str:
    """The command of `checkout`. Another checkout is not built here, so that it stays as it is."""
    if checkout == ROOT:
        return program("spillmap")
    path = checkout / "target/release/spillmap"
    if not path.exists():
        raise ComparisonError(f"{path} is missing: run `cargo build --release` in {checkout}")
    return str(path)


@cache
def columns_example(checkout: Path) -> str:
    """Builds the example as a user's crate would: outside the workspace, and so without LTO."""
    crate = CACHE / "columns" / ("ours" if checkout == ROOT else "baseline")
    crate.mkdir(parents=True, exist_ok=True)

    def quoted(path: str) -> str:
        return json.dumps(str(checkout / path), ensure_ascii=False)

    manifest = f"""
        [workspace]
        [package]
        name = "columns"
        edition = "2024"
        [[bin]]
        name = "columns"
        path = {quoted(COLUMNS_EXAMPLE)}
        [dependencies]
        spillmap.path = {quoted("core")}
        spillmap-std.path = {quoted("std-backend")}
    """
    (crate / "Cargo.toml").write_text(dedent(manifest))
    shutil.copy(checkout / "Cargo.lock", crate)
    return _build(crate, "--target-dir", "target")["columns"]
