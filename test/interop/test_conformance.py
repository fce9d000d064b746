"""The REST Compatibility Kit passes through the gateway wherever it passes against the reference server.

docs/conformance.md is the expectation: its table of counts and its list of exceptions are both checked.
"""

import re
import subprocess
from collections.abc import Callable
from typing import Any

import pytest

from conftest import StartGateway
from harness.gateway import client
from harness.kit import Results, run_kit, run_reference_server
from harness.process import CHECKOUT, Processes

Through = Callable[[dict[str, Any]], Results]


def page() -> str:
    return (CHECKOUT / "docs" / "conformance.md").read_text()


def check_counts(row: str, results: Results) -> None:
    line = f"| {row} | {len(results.passed)} | {len(results.failed)} | {len(results.skipped)} |"
    assert line in page().splitlines(), f"docs/conformance.md should say {line}; failed: {sorted(results.failed)}"


def check_against(direct: Results, results: Results, column: str) -> None:
    exceptions = re.findall(rf"^\| `(\w+Tests\.[^`]+)` \| [^|]*{column}", page(), re.MULTILINE)
    lost = {name: results.failed.get(name, "not run") for name in direct.passed - results.passed}
    lost |= {name: trace for name, trace in results.failed.items() if name not in direct.failed}
    traces = "\n".join(f"{name}: {trace[:700]}" for name, trace in sorted(lost.items()) if name not in exceptions)
    assert sorted(lost) == sorted(exceptions), traces


@pytest.fixture(scope="module")
def direct(processes: Processes) -> Results:
    with run_reference_server(processes) as url:
        return run_kit(processes, processes.folder("kit"), {"uri": url})


@pytest.fixture
def through_gateway(processes: Processes, start_gateway: StartGateway) -> Through:
    def run(upstream: dict[str, Any]) -> Results:
        folder = processes.folder("kit")
        gateway = start_gateway(
            {
                "upstreams": {"upstream": upstream},
                # Some of the Kit's tables are at fixed locations under /tmp.
                "warehouses": {"kit": {"upstream": "upstream", "storage": {"roots": [str(folder), "file:/tmp"]}}},
                "cache": {"ttl": "0s"},
                "auth": {"clients": [client("kit")]},
                "policy": {"grants": [{"to": ["client:kit"], "resource": "kit", "allow": ["all", "manage"]}]},
            }
        )
        login = gateway.login("kit", "kit")
        catalog = {"uri": login.url, "warehouse": login.warehouse, "credential": f"{login.client_id}:{login.secret}"}
        # The reference server cannot take dots or slashes in names.
        return run_kit(processes, folder, {**catalog, "odd-names": str(upstream["type"] == "local")})

    return run


def test_reference_server_directly(direct: Results) -> None:
    check_counts("The reference server, directly", direct)


def test_gateway_over_reference_server(direct: Results, through_gateway: Through, processes: Processes) -> None:
    with run_reference_server(processes) as url:
        results = through_gateway({"type": "rest", "uri": url})
    check_against(direct, results, "reference")
    check_counts("Bergway over the reference server", results)


def test_gateway_over_local(direct: Results, through_gateway: Through) -> None:
    results = through_gateway({"type": "local"})
    check_against(direct, results, "local")
    check_counts("Bergway over `local`", results)


def test_no_commit_is_lost_or_doubled_in_500_appends() -> None:
    """`go test ./...` runs the same test with fewer appends."""
    command = ["go", "test", "./test/conformance", "-run=TestNoCommitIsLostOrDoubled", "-appends=500"]
    subprocess.run(command, cwd=CHECKOUT, check=True)
