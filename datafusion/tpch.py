"""Runs TPC-H on stock DataFusion, on our nodes and on DuckDB, and prints a table of their times.

Every answer is checked against DuckDB's. The exit status is 1 if one of ours is wrong or missing.
"""

import argparse
import csv
import io
import itertools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# DataFusion's tests cut these answers short. TPC-H does not.
UNLIMITED_QUERIES = {9, 11, 13, 16}
# By memory limit, the most that our total time may be, over stock's with no limit. They apply to a
# run of all 22 queries at scale 1.
TOTAL_TARGETS = {"none": 1.0, "64M": 1.3, "32M": 1.6}
# The same for any one query, with no limit.
QUERY_TARGET = 1.25
# Stock DataFusion can hang when a repartition spills. A query that takes this long has failed.
TIME_LIMIT = "5m"
ENGINES = ["Stock", "Ours", "DuckDB"]
# Two executors, each with the memory that is named.
CLUSTERS = ["Stock-cluster", "Ours-cluster"]

# Runs one query on DuckDB, and prints its rows and figures as the `sql` example does.
DUCKDB = """
import csv, pathlib, sys, tempfile, time, duckdb
threads, memory, folder, query = sys.argv[1:]
with tempfile.TemporaryDirectory() as spills:
    limit = {} if memory == "none" else {"memory_limit": memory + "iB"}
    database = duckdb.connect(config={"threads": threads, "temp_directory": spills, **limit})
    database.execute("SET enable_progress_bar = false")  # It would be printed among the rows.
    for table in pathlib.Path(folder).glob("*.parquet"):
        database.read_parquet(str(table)).create_view(table.stem)
    start = time.perf_counter()
    answer = database.execute(pathlib.Path(query).read_text())
    header = [name for name, *_ in answer.description]
    csv.writer(sys.stdout).writerows([header, *answer.fetchall()])
    print(f"seconds={time.perf_counter() - start} spilled=0", file=sys.stderr)
"""

Answer = list[list[str]]


@dataclass(frozen=True)
class Contender:
    engine: str
    memory: str

    @property
    def is_ours(self) -> bool:
        return self.engine.startswith("Ours")

    def __str__(self) -> str:
        return self.engine if self.memory == "none" else f"{self.engine}, {self.memory}"


@dataclass(frozen=True)
class Run:
    seconds: float
    resident_bytes: int
    spilled_bytes: int
    answer: Answer


# A query that failed, or gave a wrong answer, has `None`.
Results = dict[Contender, dict[int, Run | None]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="datafusion/tpch", description=__doc__)
    parser.add_argument("--scale", default="1")
    parser.add_argument("--queries", type=int, nargs="+", default=range(1, 23))
    parser.add_argument("--memory", nargs="+", default=list(TOTAL_TARGETS), help="none, or as 64M")
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES + CLUSTERS)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest of them counts")
    parser.add_argument("--work", type=Path, default=HERE / "target/tpch", help="holds the data")
    parser.add_argument("--sql", type=Path, help="the `sql` example, if it is already built")
    return parser.parse_args()


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=HERE, text=True)


def build_sql() -> Path:
    build = cargo("build", "--release", "--example", "sql", "--message-format=json")
    messages = map(json.loads, build.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def generate_tables(work: Path, scale: str) -> Path:
    folder = work / f"tpch-{scale}"
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}-partial")
        subprocess.check_call(["tpchgen-cli", "parquet", "-s", scale, "--output-dir", partial])
        partial.rename(folder)
    return folder


def extract_queries(work: Path) -> dict[int, Path]:
    """Copies the queries out of DataFusion's own tests."""
    packages = json.loads(cargo("metadata", "--format-version=1"))["packages"]
    tests = next(package for package in packages if package["name"] == "datafusion-sqllogictest")
    answers = Path(tests["manifest_path"]).parent / "test_files/tpch/answers"
    files = {number: work / f"queries/q{number}.sql" for number in range(1, 23)}
    for number, file in files.items():
        record = (answers / f"q{number}.slt.part").read_text()
        sql = re.findall(r"^query \w+\n(.*?)^----", record, re.DOTALL | re.MULTILINE)[0]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(sql.replace("limit 10", "") if number in UNLIMITED_QUERIES else sql)
    return files


def run(contender: Contender, sql: Path, threads: str, tables: Path, query: Path) -> Run | None:
    inputs, environment = [str(tables), str(query)], dict(os.environ)
    if contender.engine == "DuckDB":
        command = [sys.executable, "-c", DUCKDB, threads, contender.memory, *inputs]
    elif contender.engine in CLUSTERS:
        command = [str(HERE / "cluster"), *inputs, contender.memory.replace("none", "0")]
        environment["STOCK"] = "" if contender.is_ours else "1"
    else:
        command = ["timeout", "--verbose", TIME_LIMIT, str(sql), "--threads", threads, *inputs]
        command += [] if contender.memory == "none" else ["--memory", contender.memory]
        command += ["--stock"] if contender.engine == "Stock" else []
    with tempfile.NamedTemporaryFile("r") as usage:
        # A child of Python would inherit Python's peak resident size. One of `time` does not.
        timed = ["time", "--format=%M", f"--output={usage.name}", *command]
        process = subprocess.run(timed, capture_output=True, text=True, env=environment)
        if process.returncode != 0:
            reason = process.stderr.strip().replace("\n", " ")[-200:]
            print(f"{query.stem} failed on {contender}: {reason}", file=sys.stderr)
            return None
        # In a cluster the largest process may be Cargo.
        resident_bytes = 0 if contender.engine in CLUSTERS else int(usage.read()) << 10
    figures = dict(re.findall(r"(\w+)=(\S+)", process.stderr))
    answer = list(csv.reader(io.StringIO(process.stdout)))[1:]
    return Run(float(figures["seconds"]), resident_bytes, int(figures["spilled"]), answer)


def is_same(left: Answer, right: Answer) -> bool:
    def is_same_field(one: str, other: str) -> bool:
        try:
            # DataFusion cuts a quotient of decimals to six places, where DuckDB gives a float.
            return math.isclose(float(one), float(other), rel_tol=1e-12, abs_tol=2e-6)
        except ValueError:
            return one == other

    return len(left) == len(right) and all(
        len(one) == len(other) and all(map(is_same_field, one, other))
        for one, other in zip(left, right, strict=True)
    )


def race(options: argparse.Namespace) -> Results:
    sql = options.sql or build_sql()
    queries, tables = extract_queries(options.work), generate_tables(options.work, options.scale)
    reference = Contender("DuckDB", "none")
    pairs = itertools.product(options.engines, options.memory)
    results: Results = {Contender(*pair): {} for pair in pairs} | {reference: {}}

    for number in options.queries:
        # Contenders take turns, so that a slow spell of the machine hits them alike.
        runs: dict[Contender, list[Run | None]] = {contender: [] for contender in results}
        for _ in range(options.rounds):
            for contender, own in runs.items():
                if all(own):
                    own.append(run(contender, sql, options.threads, tables, queries[number]))
        expected = runs[reference][0] or sys.exit(f"DuckDB has no answer to q{number}")
        for contender, own in runs.items():
            right = [one for one in own if one and is_same(one.answer, expected.answer)]
            if all(own) and right != own:
                print(f"q{number} is wrong on {contender}", file=sys.stderr)
            fastest = min(right, key=lambda one: one.seconds) if right == own else None
            results[contender][number] = fastest
    return results


def print_table(results: Results) -> None:
    def row(title: object, cells: list[str]) -> None:
        print(f"| {title} | {' | '.join(cells)} |")

    first = next(iter(results.values()))
    finished = [[one for one in runs.values() if one] for runs in results.values()]
    row("Query", [str(contender) for contender in results])
    row("---", ["---:"] * len(results))
    for number in first:
        cells = (runs[number] for runs in results.values())
        row(number, [f"{one.seconds:.2f}" if one else "fails" for one in cells])

    totals = [
        sum(one.seconds for one in runs) if len(runs) == len(first) else 0 for runs in finished
    ]
    row("Total", [f"{total:.2f}" if total else "" for total in totals])
    row(
        "Over the first",
        [f"{total / totals[0]:.2f}" if total * totals[0] else "" for total in totals],
    )
    targets = (TOTAL_TARGETS.get(who.memory) if who.engine == "Ours" else None for who in results)
    row("Target at scale 1", [f"{target:.2f}" if target else "" for target in targets])
    resident = (max((one.resident_bytes for one in runs), default=0) for runs in finished)
    row("Most resident, MiB", [str(size >> 20) if size else "" for size in resident])
    spilled = (sum(one.spilled_bytes for one in runs) for runs in finished)
    row("Our spills, MiB", [str(size >> 20) if size else "" for size in spilled])

    stock, ours = (results.get(Contender(engine, "none"), {}) for engine in ("Stock", "Ours"))
    pairs = ((number, one, stock.get(number)) for number, one in ours.items())
    ratios = [
        (one.seconds / other.seconds, number) for number, one, other in pairs if one and other
    ]
    if ratios:
        ratio, number = max(ratios)
        print(f"\nWith no limit, our worst is q{number}: {ratio:.2f} (target {QUERY_TARGET}).")


if __name__ == "__main__":
    all_results = race(parse_arguments())
    print_table(all_results)
    ours = (runs for contender, runs in all_results.items() if contender.is_ours)
    sys.exit(0 if all(all(runs.values()) for runs in ours) else 1)
