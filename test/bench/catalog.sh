#!/usr/bin/env bash
# Measures loadTable beside nginx and Apache's reference server. For its flags see --help, or docs/performance.md.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

test/interop/install.sh python bench-nginx iceberg-java compatibility-kit
PYTHONPATH=test/interop exec "${BERGWAY_TOOLS:-.tools}/python/bin/python" test/bench/catalog.py "$@"
