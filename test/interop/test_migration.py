"""A namespace moves between two of Apache's reference servers, behind two replicas, while a writer commits."""

import copy
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest
import requests
import yaml
from pyiceberg.exceptions import CommitStateUnknownException, ServiceUnavailableError

from conftest import StartGateway
from harness.clients import open_pyiceberg
from harness.gateway import Gateway, client
from harness.kit import run_reference_server
from harness.process import Processes
from harness.servers import S3

LOANS = pa.table(
    {"id": [1, 2, 3], "ssn": ["123-45-6789", "987-65-4321", "555-00-1111"], "region": ["EU", "US", "EU"]},
)
VIEW = {
    "name": "european",
    "properties": {},
    "schema": {
        "type": "struct",
        "schema-id": 0,
        "fields": [{"id": 1, "name": "id", "type": "long", "required": False}],
    },
    "view-version": {
        "version-id": 1,
        "timestamp-ms": 1,
        "schema-id": 0,
        "summary": {},
        "default-namespace": ["lending"],
        "representations": [{"type": "sql", "sql": "select id from loans", "dialect": "spark"}],
    },
}


def configuration(old: str, new: str, minio: S3, redis_url: str) -> dict[str, Any]:
    return {
        # Only the old upstream has a label source.
        "upstreams": {
            "old": {"type": "rest", "uri": old, "label_sources": ["properties"]},
            "new": {"type": "rest", "uri": new},
        },
        "warehouses": {"sales": {"upstream": "old", "storage": {"properties": minio.properties}}},
        "cache": {"redis": {"url": redis_url}},
        "auth": {"clients": [client("engineer"), client("analyst", regions=["EU"])]},
        "labels": {"rules": [{"label": "pii=ssn", "classify": "pii.ssn"}, {"label": "geo", "classify": "geo.region"}]},
        "policy": {
            "grants": [
                {"to": "client:engineer", "resource": "sales", "allow": ["write", "create", "drop"]},
                {"to": "client:analyst", "resource": "sales", "allow": "read"},
            ],
            "masks": [{"classification": "pii.ssn", "action": "show-last-4", "to": "client:analyst"}],
            "row_filters": [
                {"classification": "geo.region", "where": "{geo.region} IN :regions", "to": "client:analyst"}
            ],
        },
    }


def analysts_view(gateway: Gateway) -> dict[str, Any]:
    login = gateway.login("analyst", "sales")
    loans = open_pyiceberg(login).load_table("lending.loans")
    return {
        "history": [(entry.snapshot_id, entry.timestamp_ms) for entry in loans.history()],
        "rows": [loans.scan(snapshot_id=s.snapshot_id).to_arrow().sort_by("id").to_pylist() for s in loans.snapshots()],
        "view": login.request("GET", "namespaces/lending/views/european").json()["metadata"],
    }


class Writer(threading.Thread):
    """Appends numbered rows through each replica in turn, and notes what became of each."""

    def __init__(self, replicas: list[Gateway], minio: S3) -> None:
        super().__init__(daemon=True)
        self.catalogs = [open_pyiceberg(replica.login("engineer", "sales"), keys=minio) for replica in replicas]
        self.acknowledged: list[int] = []
        self.refused: list[int] = []
        self.stop = threading.Event()

    def run(self) -> None:
        number = 0
        while not self.stop.wait(0.05):
            number += 1
            try:
                self.catalogs[number % 2].load_table("lending.events").append(pa.table({"n": [number]}))
                self.acknowledged.append(number)
            except ServiceUnavailableError:
                self.refused.append(number)
            except CommitStateUnknownException:
                pass

    def await_more(self, outcomes: list[int]) -> None:
        wanted, deadline = len(outcomes) + 2, time.monotonic() + 120
        while len(outcomes) < wanted:
            assert self.is_alive()
            assert time.monotonic() < deadline
            time.sleep(0.05)


def kill_midway(bergway: Path, gateway: Gateway, new: str) -> None:
    command = [str(bergway), "migrate", "sales.lending", "--to", "new", "--apply", "--config", str(gateway.config_file)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as migrate:
        while not requests.get(f"{new}/v1/namespaces", timeout=60).json()["namespaces"]:
            assert migrate.poll() is None
        migrate.kill()
    assert migrate.returncode == -9, "migrate ended before it could be killed"


@pytest.mark.timeout(400)
def test_a_namespace_moves_with_its_governance(
    bergway: Path, start_gateway: StartGateway, processes: Processes, minio: S3, redis_url: str
) -> None:
    storage = {
        "warehouse": f"s3://{minio.new_bucket()}",
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "client.region": minio.region,
        **minio.properties,
    }
    with ExitStack() as servers:
        old, new = (servers.enter_context(run_reference_server(processes, storage)) for _ in range(2))
        config = configuration(old, new, minio, redis_url)
        first, second = start_gateway(config), start_gateway(config)
        engineer = first.login("engineer", "sales")
        catalog = open_pyiceberg(engineer, keys=minio)
        catalog.create_namespace("lending")
        labels = {"label.column.ssn.pii": "ssn", "label.column.region.geo": "yes"}
        loans = catalog.create_table("lending.loans", LOANS.schema, properties=labels)
        loans.append(LOANS.slice(0, 2))
        loans.append(LOANS.slice(2))
        catalog.create_table("lending.events", pa.schema([("n", pa.int64())]))
        engineer.request("POST", "namespaces/lending/views", json=VIEW).raise_for_status()

        before = analysts_view(second)
        assert before["rows"][-1] == [
            {"id": 1, "ssn": "nnn-nn-6789", "region": "EU"},
            {"id": 3, "ssn": "nnn-nn-1111", "region": "EU"},
        ]
        old_config = shutil.copy(first.config_file, first.folder / "before.yaml")

        writer = Writer([first, second], minio)
        writer.start()
        servers.callback(writer.join)
        servers.callback(writer.stop.set)
        writer.await_more(writer.acknowledged)
        kill_midway(bergway, first, new)
        writer.await_more(writer.refused)
        assert analysts_view(second) == before

        report = yaml.safe_load(first.command("migrate", "sales.lending", "--to", "new", "--apply", "--json"))
        lines = yaml.safe_load(report["configuration"])
        moved = copy.deepcopy(config)
        moved["warehouses"]["sales"] |= lines["warehouses"]["sales"]
        moved["labels"] |= lines["labels"]
        shutil.copy(report["label_file"], second.folder)
        first.reload(moved)
        second.reload(moved)
        writer.await_more(writer.acknowledged)
        writer.stop.set()
        writer.join()

        assert analysts_view(first) == analysts_view(second) == before
        written = catalog.load_table("lending.events").scan().to_arrow()["n"].to_pylist()
        assert len(written) == len(set(written))
        assert set(writer.acknowledged) <= set(written)
        assert not set(writer.refused) & set(written)
        at_new = requests.get(f"{new}/v1/namespaces/lending/tables/events", timeout=60).json()["metadata-location"]
        assert at_new == catalog.load_table("lending.events").metadata_location
        at_old = requests.get(f"{old}/v1/namespaces/lending/tables", timeout=60).json()["identifiers"]
        assert sorted(table["name"] for table in at_old) == ["events", "loans"]

        # It exits with 1 if it finds a difference.
        subprocess.run([bergway, "policy", "diff", old_config, first.config_file], check=True)
