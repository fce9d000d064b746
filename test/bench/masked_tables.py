"""Measures masked tables through a real gateway, side by side with DuckDB. docs/performance.md has the method."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import requests
from pyiceberg.table import Table

from harness.clients import new_duckdb, open_duckdb, open_pyiceberg
from harness.gateway import Gateway, client
from harness.process import CHECKOUT, Processes, tool

FILES = 4
FILE_ROWS = 500_000
TABLE = "shop.payments"
MASKED = ("email", "phone", "card")
HALF = "region IN ('AMER', 'APAC')"
MEMORY_LIMIT = 512  # MiB

# Each h(n) is an independent random number for the row, and the same in every run.
COLUMNS = {
    "id": "i",
    "customer_id": "h(i, 1) % 5000000",
    "email": "'user' || h(i, 2) % 10000000 || '@' || ['example.com', 'example.org', 'mail.example'][1 + h(i, 3) % 3]",
    "phone": "printf('(%03d) 555-%04d', 200 + h(i, 4) % 800, h(i, 5) % 10000)",
    "card": "printf('4%03d-%04d-%04d-%04d', h(i, 6) % 1000, h(i, 7) % 10000, h(i, 8) % 10000, h(i, 9) % 10000)",
    "region": "['AMER', 'APAC', 'EMEA', 'LATAM'][1 + h(i, 10) % 4]",
    "city": "'City ' || h(i, 11) % 5000",
    "merchant": "'Merchant ' || h(i, 12) % 20000",
    "status": "['settled', 'pending', 'refunded', 'declined', 'disputed'][1 + h(i, 13) % 5]",
    "reference": "printf('%016x', h(i, 14))",
    "note": "CASE WHEN h(i, 15) % 4 = 0 THEN 'Order ' || h(i, 16) % 1000000 || ' was paid at the second attempt' END",
    "amount": "(h(i, 17) % 10000000 / 100)::DECIMAL(12, 2)",
    "fee": "(h(i, 18) % 5000 / 100)::DECIMAL(9, 2)",
    "quantity": "(1 + h(i, 19) % 50)::INTEGER",
    "risk": "h(i, 20) % 1000000007 / 1000000007",
    "latitude": "h(i, 21) % 18000000 / 100000 - 90",
    "disputed": "h(i, 22) % 20 = 0",
    "due": "DATE '2020-01-01' + (h(i, 23) % 2000)::INTEGER",
    "paid_at": "make_timestamp(1700000000000000 + i * 1000000 + h(i, 24) % 1000000)",
    "session_id": "h(i, 25) % 10000000",
}


def show_last_4(column: str) -> str:
    hidden = f"regexp_replace(regexp_replace({column}[:-5], '[^0-9(),.@-]', 'x', 'g'), '[0-9]', 'n', 'g')"
    return f"{hidden} || right({column}, 4)"


@dataclass(frozen=True)
class Timing:
    """Seconds by the clock, and of CPU."""

    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} s CPU)"


def median(timings: Sequence[Timing]) -> Timing:
    return Timing(statistics.median(t.wall for t in timings), statistics.median(t.cpu for t in timings))


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Bench:
    """One table in a local warehouse, and the gateways that serve it."""

    def __init__(self, binary: Path, folder: Path, rounds: int) -> None:
        self.gateway = Gateway(binary, Processes(folder))
        self.store, self.copies = folder / "store", folder / "copies"
        self.rounds = rounds
        self.files: list[str] = []
        self.duckdb_version = ""
        self.peak = 0.0  # MiB, of the gateways since it was last reset

    @contextmanager
    def cold_gateway(self) -> Iterator[None]:
        """Serves from a new process with an empty store."""
        shutil.rmtree(self.store, ignore_errors=True)
        os.sync()
        masks = {"show-last-4": ["client:analyst", "client:regional"], "sha-256-global": ["client:partner"]}
        config = {
            "upstreams": {"disk": {"type": "local"}},
            "warehouses": {"bench": {"upstream": "disk"}},
            "auth": {"clients": [client(name) for name in ("owner", "analyst", "regional", "partner")]},
            "labels": {"rules": [{"column": list(MASKED), "classify": "pii"}]},
            "policy": {
                "grants": [
                    {"to": ["client:owner"], "resource": "bench", "allow": ["all"]},
                    {"to": ["everyone"], "resource": "bench", "allow": ["read"]},
                ],
                "masks": [{"classification": "pii", "action": action, "to": to} for action, to in masks.items()],
                "row_filters": [{"resource": f"bench.{TABLE}", "where": HALF, "to": ["client:regional"]}],
            },
            "masked_files": {"store": str(self.store)},
        }
        with self.gateway.serve(config):
            yield
            status = Path(f"/proc/{self.gateway.process.child.pid}/status").read_text()
            self.peak = max(self.peak, int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024)

    def load(self, caller: str) -> Table:
        table: Table = open_pyiceberg(self.gateway.login(caller, "bench")).load_table(TABLE)
        return table

    def grow(self, files: int) -> None:
        """Appends, with PyIceberg's own settings, until the table has that many files."""
        catalog, database = open_pyiceberg(self.gateway.login("owner", "bench")), new_duckdb()
        database.execute("CREATE MACRO h(i, n) AS (hash(i * 32 + n) >> 1)::BIGINT")
        columns = ", ".join(f"{value} AS {name}" for name, value in COLUMNS.items())
        for n in range(len(self.files), files):
            query = f"SELECT {columns} FROM range({n * FILE_ROWS}, {(n + 1) * FILE_ROWS}) AS t(i)"
            rows = database.sql(query).to_arrow_table()
            catalog.create_namespace_if_not_exists(TABLE.split(".")[0])
            catalog.create_table_if_not_exists(TABLE, rows.schema).append(rows)
        tasks = self.load("owner").scan().plan_files()
        self.files = [task.file.file_path.removeprefix("file://") for task in tasks]
        assert len(self.files) == files, f"the table has {len(self.files)} files"

    def timed(self, work: Callable[[], object]) -> Timing:
        """Counts the CPU time of this process and of the gateway."""

        def cpu() -> float:
            fields = Path(f"/proc/{self.gateway.process.child.pid}/stat").read_text().rpartition(")")[2].split()
            return time.process_time() + (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        wall, used = time.perf_counter(), cpu()
        work()
        return Timing(time.perf_counter() - wall, cpu() - used)

    def first_load(self, caller: str) -> Timing:
        """Times the load and the planning, after which every file that the plan names is in the store."""
        catalog = open_pyiceberg(self.gateway.login(caller, "bench"))
        return self.timed(lambda: list(catalog.load_table(TABLE).scan().plan_files()))

    def cold_load(self, caller: str) -> Timing:
        with self.cold_gateway():
            return self.first_load(caller)

    def query(self, mask: Callable[[str], str] | None = None, where: str = "true") -> str:
        replaced = f"REPLACE ({', '.join(f'{mask(column)} AS {column}' for column in MASKED)})" if mask else ""
        return f"SELECT * {replaced} FROM read_parquet({self.files}) WHERE {where}"

    def duckdb_copy(self, query: str) -> Timing:
        shutil.rmtree(self.copies, ignore_errors=True)
        os.sync()
        statement = f"COPY ({query}) TO '{self.copies}' (FORMAT parquet, COMPRESSION zstd, PER_THREAD_OUTPUT)"
        command = [str(tool("bench-duckdb/bin/python")), str(Path(__file__).with_name("duckdb_timer.py")), statement]
        reply = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        self.duckdb_version = reply["version"]
        return Timing(reply["wall"], reply["cpu"])

    def in_turns(self, *sides: Callable[[], Timing]) -> list[Timing]:
        """Runs the sides one after another in each round, so that a busy moment falls on all alike."""
        rounds = [[side() for side in sides] for _ in range(self.rounds)]
        return [median(timings) for timings in zip(*rounds, strict=True)]

    def verify(self, caller: str, query: str) -> None:
        """Fails unless the caller reads the rows that DuckDB makes of the raw files."""
        database = new_duckdb()
        database.register("served", self.load(caller).scan().to_arrow())
        digest = f"SELECT count(*), sum(hash({', '.join(COLUMNS)})) FROM "
        got, want = (database.sql(digest + rows).fetchall() for rows in ("served", f"({query})"))
        assert got == want, f"{caller} reads other rows than DuckDB gives: {got}, {want}"

    def rewrites(self) -> int:
        """Returns how many files the running gateway has rewritten."""
        metrics = requests.get(f"{self.gateway.admin_url}/metrics", timeout=10).text
        return sum(int(count) for count in re.findall(r"^bergway_rewrites_total.* (\d+)$", metrics, re.MULTILINE))


class Report:
    """A Markdown table."""

    def __init__(self) -> None:
        self.lines = ["| Work | Bergway | Beside | Result | Target | Met |", "|---|---|---|---|---|---|"]

    def add(self, work: str, ours: object, beside: str, result: str, target: str = "", met: bool = True) -> None:
        verdict = ("yes" if met else "NO") if target else ""
        self.lines.append(f"| {work} | {ours} | {beside} | {result} | {target} | {verdict} |")
        progress(self.lines[-1])

    def speed(self, work: str, ours: Timing, baseline: str, theirs: Timing, target: float = 0) -> None:
        result = f"{theirs.wall / ours.wall:.1f}x as fast ({theirs.cpu / ours.cpu:.1f}x by CPU)"
        goal = f"{target:g}x or more" if target else ""
        self.add(work, ours, f"{baseline}: {theirs}", result, goal, theirs.wall >= target * ours.wall)

    def slowdown(self, work: str, ours: Timing, baseline: str, theirs: Timing, limit: float) -> None:
        result = f"{ours.wall / theirs.wall:.2f}x as long ({ours.cpu / theirs.cpu:.2f}x by CPU)"
        self.add(work, ours, f"{baseline}: {theirs}", result, f"{limit:g}x or less", ours.wall <= limit * theirs.wall)

    def memory(self, work: str, peak: float) -> None:
        self.add(work, f"{peak:.0f} MiB", "", "", f"under {MEMORY_LIMIT} MiB", peak < MEMORY_LIMIT)


def first_loads(bench: Bench, report: Report) -> tuple[Timing, Timing]:
    def sha256(column: str) -> str:
        return f"sha256({column})"

    progress("timing first loads")
    masked, copy, hashed, filtered, filter_and_masks, filter_alone = bench.in_turns(
        lambda: bench.cold_load("analyst"),
        lambda: bench.duckdb_copy(bench.query()),
        lambda: bench.cold_load("partner"),
        lambda: bench.cold_load("regional"),
        lambda: bench.duckdb_copy(bench.query(show_last_4, HALF)),
        lambda: bench.duckdb_copy(bench.query(where=HALF)),
    )
    report.speed("First load to a readable table", masked, "DuckDB copies the files", copy, 2)
    report.speed("The same, with `sha-256-global`", hashed, "DuckDB copies the files", copy)
    report.speed("With a filter that keeps half", filtered, "DuckDB filters and masks", filter_and_masks, 1)
    report.speed("With a filter that keeps half", filtered, "DuckDB only filters", filter_alone)
    progress("checking the rows")
    with bench.cold_gateway():
        bench.verify("analyst", bench.query(show_last_4))
        bench.verify("regional", bench.query(show_last_4, HALF))
        bench.verify("partner", bench.query(sha256))
    return masked, filtered


def second_reads(bench: Bench, report: Report) -> None:
    def pyiceberg(caller: str) -> Timing:
        catalog = open_pyiceberg(bench.gateway.login(caller, "bench"))
        return bench.timed(lambda: whole(catalog.load_table(TABLE).scan().to_arrow()))

    def duckdb(caller: str) -> Timing:
        with open_duckdb(bench.gateway.login(caller, "bench")) as database:
            return bench.timed(lambda: whole(database.sql(f"FROM lake.{TABLE}").to_arrow_table()))

    def whole(rows: pa.Table) -> None:
        assert rows.shape == (len(bench.files) * FILE_ROWS, len(COLUMNS))

    progress("timing second reads")
    with bench.cold_gateway():
        for engine, read in (("PyIceberg", pyiceberg), ("DuckDB", duckdb)):
            sides = [partial(read, caller) for caller in ("analyst", "owner")]
            for side in sides:
                side()
            masked, raw = bench.in_turns(*sides)
            report.slowdown(f"A second full read by {engine}", masked, "the raw table, from disk", raw, 1.2)


def append(bench: Bench, report: Report) -> None:
    with bench.cold_gateway():
        bench.first_load("analyst")
        before = bench.rewrites()
        bench.grow(len(bench.files) + 1)
        timing = bench.first_load("analyst")
        rewritten = bench.rewrites() - before
    report.add("After an append of one file", timing, "", f"{rewritten} rewritten", "1 rewritten", rewritten == 1)


def growth(bench: Bench, report: Report, times: int, masked: Timing, filtered: Timing) -> None:
    progress(f"growing the table to {times} times the rows")
    with bench.cold_gateway():
        bench.grow(times * FILES)
    bench.peak = 0
    large = bench.in_turns(lambda: bench.cold_load("analyst"), lambda: bench.cold_load("regional"))
    report.slowdown(f"First load at {times} times the rows", large[0], "at first", masked, times)
    report.slowdown("The same, with the filter", large[1], "at first", filtered, times)
    report.memory(f"Peak memory at {times} times the rows", bench.peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how many runs each median is taken from")
    parser.add_argument("--times", type=int, default=10, help="the size of the large table; 1 leaves it out")
    options = parser.parse_args()
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")

    with tempfile.TemporaryDirectory(prefix="bergway-bench-") as folder:
        binary = Path(os.environ.get("BERGWAY_BIN", Path(folder, "bergway"))).resolve()
        if "BERGWAY_BIN" not in os.environ:
            subprocess.run(["go", "build", "-o", binary, "./cmd/bergway"], cwd=CHECKOUT, check=True)
        bench, report = Bench(binary, Path(folder), options.rounds), Report()
        progress("writing the table")
        with bench.cold_gateway():
            bench.grow(FILES)
        megabytes = sum(Path(file).stat().st_size for file in bench.files) / 1e6

        masked, filtered = first_loads(bench, report)
        second_reads(bench, report)
        append(bench, report)
        report.memory("Peak memory", bench.peak)
        if options.times > 1:
            growth(bench, report, options.times, masked, filtered)

    print(
        f"\n{FILES * FILE_ROWS:,} rows by {len(COLUMNS)} columns in {FILES} files of {megabytes:.0f} MB together;",
        f"{len(os.sched_getaffinity(0))} cores; DuckDB {bench.duckdb_version}; medians of {options.rounds}.\n",
    )
    print(*report.lines, sep="\n")


if __name__ == "__main__":
    main()
