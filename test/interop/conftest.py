"""Fixtures of the interop suite. Servers and engines start on first use, and serve the whole run."""

import os
import subprocess
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import pytest

from harness.gateway import Config, Gateway
from harness.process import CHECKOUT, Processes
from harness.servers import S3, SeaweedFS, run_minio, run_redis, run_seaweedfs
from harness.spark import Spark, run_spark
from harness.trino import Trino, run_trino

_PROCESSES = pytest.StashKey[Processes]()
_LOG_SIZES = pytest.StashKey[dict[Path, int]]()


class StartGateway(Protocol):
    def __call__(self, config: Config, env: Mapping[str, str] | None = None) -> Gateway: ...


def pytest_configure() -> None:
    """Hides the user's cloud settings from every engine and server, and keeps them all off the network."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "PYICEBERG_", "OTEL_", "SPARK_")):
            del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY="127.0.0.1,localhost",
        no_proxy="127.0.0.1,localhost",
        TZ="UTC",
    )
    time.tzset()


def _logs(config: pytest.Config) -> list[Path]:
    processes = config.stash.get(_PROCESSES, None)
    return [process.log for process in processes.started] if processes else []


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.stash[_LOG_SIZES] = {log: log.stat().st_size for log in _logs(item.config)}


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Shows what each process logged during a failed test. With BERGWAY_SHARED set, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("BERGWAY_SHARED"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped: {report.longrepr}"
    if report.failed:
        for log in _logs(item.config):
            if news := log.read_bytes()[item.stash[_LOG_SIZES].get(log, 0) :]:
                report.sections.append((str(log), news[-3000:].decode(errors="replace")))
    return report


@pytest.fixture(scope="session")
def processes(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Processes:
    return pytestconfig.stash.setdefault(_PROCESSES, Processes(tmp_path_factory.mktemp("processes")))


@pytest.fixture(scope="session")
def bergway(processes: Processes) -> Path:
    """The program under test: $BERGWAY_BIN, or else built from the checkout."""
    if given := os.environ.get("BERGWAY_BIN"):
        return Path(given).resolve(strict=True)
    binary = processes.folder("build") / "bergway"
    subprocess.run(["go", "build", "-o", binary, "./cmd/bergway"], cwd=CHECKOUT, check=True)
    return binary


@pytest.fixture(scope="module")
def start_gateway(bergway: Path, processes: Processes) -> Iterator[StartGateway]:
    """Starts a gateway for each call. They run until the test module ends."""
    with ExitStack() as running:

        def start(config: Config, env: Mapping[str, str] | None = None) -> Gateway:
            gateway = Gateway(bergway, processes)
            running.enter_context(gateway.serve(config, env))
            return gateway

        yield start


@pytest.fixture(scope="module")
def redis_url(processes: Processes) -> Iterator[str]:
    """An empty Redis for each test module."""
    with run_redis(processes) as url:
        yield url


@pytest.fixture(scope="session")
def seaweedfs(processes: Processes) -> Iterator[SeaweedFS]:
    with run_seaweedfs(processes) as server:
        yield server


@pytest.fixture(scope="session")
def minio(processes: Processes) -> Iterator[S3]:
    with run_minio(processes) as root:
        yield root


@pytest.fixture(scope="session")
def spark(processes: Processes) -> Iterator[Spark]:
    with run_spark(processes.folder("spark")) as engine:
        yield engine


@pytest.fixture(scope="session")
def trino(processes: Processes) -> Iterator[Trino]:
    with run_trino(processes) as engine:
        yield engine
