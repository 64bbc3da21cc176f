"""Does one job with one query engine, in a process of its own.

Usage: engines.py ENGINE SET_UP THREADS count INPUT OUTPUT
       engines.py duckdb SET_UP THREADS sum INPUT OUTPUT
       engines.py ENGINE SET_UP THREADS group|join|sort KEYS [BUILD_KEYS]

`count` counts lines, and `sum` adds up amounts by customer. Both print the seconds from
the start of the query to the written output.
The others do the work of the `columns` example on tables that are loaded first,
and print what it prints. Starting Python, importing the engine, opening its session and
freeing it are left out.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# The set-ups that are tried for each engine. DuckDB needs only one: its CSV buffer size, serial
# reader, lax parser, block allocator and flush thresholds made no difference beyond noise. Neither
# did Polars' CSV reader against its line reader, and larger batches slowed DataFusion down.
SET_UPS = {
    "duckdb": ("",),
    "clickhouse": ("",),
    "datafusion": ("strings", "views"),
    "polars": ("in-memory", "streaming"),
}

# Takes the paths of the input and the output.
Query = Callable[[str, str], object]
# Takes SQL over the tables t0 and t1, and gives the values of its one row.
Tables = Callable[[str], list[str]]

# Each gives the number of results and their checksum. The limit keeps the sort from being dropped.
COLUMN_QUERIES = {
    "group": "SELECT count(*), sum(s) FROM (SELECT sum(v) AS s FROM t0 GROUP BY k)",
    "join": "SELECT count(*), sum(t0.v + t1.v) FROM t0 JOIN t1 ON t0.k = t1.k",
    "sort": "SELECT count(*), sum(v) FROM (SELECT v FROM t0 ORDER BY k LIMIT 1000000000 OFFSET 0)",
}


def _duckdb(threads: int) -> "DuckDBPyConnection":
    import duckdb

    session = duckdb.connect(config={"threads": threads, "preserve_insertion_order": False})
    session.execute("SET enable_progress_bar = false")
    return session


def duckdb_tables(threads: int, paths: list[str]) -> Tables:
    import numpy

    session = _duckdb(threads)
    for number, path in enumerate(paths):
        keys = numpy.fromfile(path, "<i8")
        session.register("loaded", {"k": keys, "v": numpy.arange(len(keys))})
        session.execute(f"CREATE TABLE t{number} AS FROM loaded")
        session.unregister("loaded")
    return lambda sql: [str(value) for value in session.execute(sql).fetchall()[0]]


def duckdb_query(_set_up: str, threads: int) -> Query:
    session = _duckdb(threads)
    statement = """COPY (
        SELECT count(*), line
        FROM read_csv($source, columns = {'line': 'VARCHAR'}, auto_detect = false,
            header = false, delim = '\t', quote = '', escape = '', new_line = '\\n')
        GROUP BY line
    ) TO $target (FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE '')"""
    return lambda source, target: session.execute(statement, {"source": source, "target": target})


def duckdb_sums(_set_up: str, threads: int) -> Query:
    """The columns' types are given, which saves it their detection, and the sums are exact."""
    session = _duckdb(threads)
    statement = """COPY (
        SELECT count(*) AS count, sum(amount) AS amount_sum, customer
        FROM read_csv($source, auto_detect = false, header = true, columns = {
            'order': 'VARCHAR', 'date': 'VARCHAR', 'customer': 'VARCHAR',
            'amount': 'DECIMAL(9, 2)'})
        GROUP BY customer
    ) TO $target (FORMAT csv)"""
    return lambda source, target: session.execute(statement, {"source": source, "target": target})


def _clickhouse(threads: int) -> Tables:
    from chdb.session import Session

    session: Any = Session()  # type: ignore[no-untyped-call]
    is_parallel = int(threads > 1)
    session.query(f"""SET max_threads = {threads}, max_parsing_threads = {threads},
        input_format_parallel_parsing = {is_parallel},
        output_format_parallel_formatting = {is_parallel},
        max_bytes_ratio_before_external_group_by = 0, max_bytes_ratio_before_external_sort = 0,
        engine_file_truncate_on_insert = 1""")
    return lambda sql: str(session.query(sql, "TSV")).split()


def clickhouse_tables(threads: int, paths: list[str]) -> Tables:
    run = _clickhouse(threads)
    for number, path in enumerate(paths):
        keys = f"file({_literal(path)}, RowBinary, 'k UInt64')"
        rows = f"SELECT k, rowNumberInAllBlocks() AS v FROM {keys}"
        run(f"CREATE TABLE t{number} ENGINE = Memory AS {rows}")
    return run


def clickhouse_query(_set_up: str, threads: int) -> Query:
    run = _clickhouse(threads)

    def query(source: str, target: str) -> object:
        counts = f"SELECT count(), line FROM file({_literal(source)}, LineAsString) GROUP BY line"
        return run(f"INSERT INTO FUNCTION file({_literal(target)}, TSVRaw) {counts}")

    return query


def datafusion_query(set_up: str, threads: int) -> Query:
    import datafusion

    views, batch_rows = {"views": ("true", 8192), "strings": ("false", 2048)}[set_up]
    config = datafusion.SessionConfig({"datafusion.sql_parser.map_string_types_to_utf8view": views})
    session = datafusion.SessionContext(
        config.with_target_partitions(threads).with_batch_size(batch_rows)
    )

    def query(source: str, target: str) -> object:
        options = "OPTIONS ('format.has_header' 'false', 'format.delimiter' '\t')"
        table = f"lines (line VARCHAR) STORED AS CSV LOCATION {_literal(source)} {options}"
        session.sql(f"CREATE EXTERNAL TABLE {table}").collect()
        counts = "SELECT count(*), line FROM lines GROUP BY line"
        copy = f"COPY ({counts}) TO {_literal(target)} STORED AS CSV {options}"
        return session.sql(copy).collect()

    return query


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def polars_query(set_up: str, threads: int) -> Query:
    os.environ["POLARS_MAX_THREADS"] = str(threads)
    import polars

    def query(source: str, target: str) -> object:
        counts = polars.scan_lines(source, name="line").group_by("line").len()
        return counts.select("len", "line").sink_csv(
            target,
            include_header=False,
            separator="\t",
            quote_style="never",
            maintain_order=False,
            engine="streaming" if set_up == "streaming" else "in-memory",
        )

    return query


def main() -> None:
    engine, set_up, threads, operator, *paths = sys.argv[1:]
    if operator in ("count", "sum"):
        query = {
            "duckdb": duckdb_sums if operator == "sum" else duckdb_query,
            "clickhouse": clickhouse_query,
            "datafusion": datafusion_query,
            "polars": polars_query,
        }[engine](set_up, int(threads))
        start = time.perf_counter()
        query(*paths)
        print(time.perf_counter() - start)
    else:
        load = {"duckdb": duckdb_tables, "clickhouse": clickhouse_tables}[engine]
        run = load(int(threads), paths)
        start = time.perf_counter()
        answer = run(COLUMN_QUERIES[operator])
        print(time.perf_counter() - start, *answer)


if __name__ == "__main__":
    main()
