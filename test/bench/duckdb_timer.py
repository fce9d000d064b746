"""Runs one SQL statement, and prints DuckDB's version and the seconds that it took: by the clock and of CPU.

It is a program of its own because the benchmark's DuckDB is newer than the one that the interop suite imports.
"""

import json
import os
import sys
import time

import duckdb

database = duckdb.connect(
    config={
        "autoinstall_known_extensions": False,
        "preserve_insertion_order": False,
        "threads": len(os.sched_getaffinity(0)),
    }
)
database.execute("SET enable_progress_bar = false")
wall, cpu = time.perf_counter(), time.process_time()
database.execute(sys.argv[1])
print(json.dumps({"version": duckdb.__version__, "wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}))
