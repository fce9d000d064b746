#!/usr/bin/env bash
# Measures masked tables beside DuckDB. It takes --rounds N and --times N: see docs/performance.md.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

test/interop/install.sh python bench-duckdb
PYTHONPATH=test/interop exec "${BERGWAY_TOOLS:-.tools}/python/bin/python" test/bench/masked_tables.py "$@"
