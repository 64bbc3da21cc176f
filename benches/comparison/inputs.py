"""Makes the input files, once, in a folder that later runs reuse."""

import gzip
import re
import subprocess
import sys
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

from .programs import program

# For each file, the arguments of `generate`, which describes the kinds.
GENERATED = {
    "hi.txt": ("uniform", 20_000_000),
    "urls.txt": ("urls", 6_000_000),
    "long.txt": ("long", 300_000),
    "hot.txt": ("hot", 10_000_000),
    "left.txt": ("left", 10_000_000),
    "right.txt": ("right", 10_000_000),
    "sales.csv": ("sales", 10_000_000),
    "hi-x10.txt": ("uniform", 200_000_000),
}
# The rows of a column, or ten times as many if its name starts with `x10-`. The shapes are in
# benches/src/shapes.rs.
COLUMN_ROWS = 20_000_000
KEY_BYTES = 8


def is_column(name: str) -> bool:
    return name.endswith((".keys", ".build"))


def make(name: str, folder: Path, shrink: int) -> Path:
    """The input `name` with one `shrink`-th of its rows, written unless it is there."""
    path = folder / name if shrink == 1 else folder / f"shrunk-{shrink}" / name
    if path.exists():
        return path
    print(f"making {path}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    # An interrupted run must not leave a short file under the real name.
    partial = path.with_suffix(".partial")
    with partial.open("wb") as output:
        if name in GENERATED:
            kind, rows = GENERATED[name]
            command = [program("generate"), kind, str(max(rows // shrink, 1))]
            subprocess.run(command, stdout=output, check=True)
        elif is_column(name):
            rows = COLUMN_ROWS * (10 if name.startswith("x10-") else 1) // shrink
            command = [program("generate-column"), name.removeprefix("x10-"), str(max(rows, 1))]
            subprocess.run(command, stdout=output, check=True)
        else:
            words = _dictionary_words()
            words = words[: max(len(words) // shrink, 2)]
            lines = {"words.txt": words, "bigrams.txt": map(b" ".join, pairwise(words))}[name]
            output.writelines(line + b"\n" for line in lines)
    return partial.replace(path)


@cache
def count_rows(path: Path) -> int:
    """The rows in `path`. Counting a text's lines also brings it into the page cache."""
    if is_column(path.name):
        return path.stat().st_size // KEY_BYTES
    with path.open("rb") as source:
        return int(subprocess.check_output(["wc", "--lines"], stdin=source))


@cache
def _dictionary_words() -> list[bytes]:
    """The running text of the GNU Collaborative International Dictionary of English."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "-qq", "dict-gcide"], cwd=folder, check=True)
        (package,) = Path(folder).glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        text = gzip.decompress(Path(folder, "usr/share/dictd/gcide.dict.dz").read_bytes())
    return re.findall(rb"[a-z]+", text.lower())
