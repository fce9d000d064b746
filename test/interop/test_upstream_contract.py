"""The contract suite of package upstream passes on real servers, run as docs/upstreams.md tells users to."""

import json
import os
import subprocess
from collections.abc import Callable

import pytest

from harness.kit import run_reference_server
from harness.process import CHECKOUT, Processes
from harness.servers import SeaweedFS

RunContract = Callable[..., None]


@pytest.fixture(scope="module")
def run_contract(processes: Processes) -> RunContract:
    binary = processes.folder("build") / "upstream.test"
    subprocess.run(["go", "test", "-tags", "live", "-c", "-o", binary, "./upstream"], cwd=CHECKOUT, check=True)

    def run(upstream: dict[str, str], **variables: str) -> None:
        env = {**os.environ, "BERGWAY_LIVE_UPSTREAM": json.dumps(upstream), **variables}
        done = subprocess.run([binary, "-test.run", "^TestLive$", "-test.v"], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "--- PASS: TestLive/commits" in done.stdout

    return run


def test_seaweedfs(run_contract: RunContract, seaweedfs: SeaweedFS) -> None:
    upstream = {"type": "rest", "uri": seaweedfs.catalog_url, "dialect": "seaweedfs"}
    run_contract(upstream, BERGWAY_LIVE_PREFIX=seaweedfs.new_table_bucket())


def test_reference_server(run_contract: RunContract, processes: Processes) -> None:
    with run_reference_server(processes) as url:
        run_contract({"type": "rest", "uri": url})
