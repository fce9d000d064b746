"""One policy over Unity, Glue and Polaris, each with its own way to label a column.

The three catalogs are the stand-ins of test/standin. The storage is MinIO, and moto is the STS and the Lake
Formation of the second test.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import boto3
import pyarrow as pa
import pytest
import requests

from conftest import StartGateway
from harness.clients import open_pyiceberg
from harness.gateway import Gateway, client
from harness.process import CHECKOUT, Processes, answers
from harness.servers import S3

PEOPLE = pa.table(
    {"id": [1, 2, 3], "tax_number": ["123-45-6789", "987-65-4321", None], "city": ["Oslo", "Lima", "Pune"]}
)
MASKED = PEOPLE.set_column(1, "tax_number", pa.array(["nnn-nn-6789", "nnn-nn-4321", None]))

StartStandIn = Callable[..., dict[str, Any]]


@pytest.fixture(scope="module")
def standin(processes: Processes, minio: S3) -> Iterator[StartStandIn]:
    """Starts a stand-in whose tables lie in a new bucket, and returns its `upstream` and `catalog`."""
    binary = processes.folder("build") / "standin"
    subprocess.run(["go", "build", "-o", binary, "./test/standin/cmd/standin"], cwd=CHECKOUT, check=True)
    with ExitStack() as running:

        def start(flavour: str, **setup: Any) -> dict[str, Any]:
            folder = processes.folder(flavour)
            setup = {"flavour": flavour, "location": f"s3://{minio.new_bucket()}", **setup}
            (folder / "setup.json").write_text(json.dumps(setup))
            process = running.enter_context(processes.run([binary, "setup.json"], folder))
            process.wait_until(lambda: process.output().endswith("}\n"))
            return dict(json.loads(process.output()))

        yield start


@pytest.fixture(scope="module")
def moto(processes: Processes) -> Iterator[str]:
    port = processes.port()
    command: list[str | Path] = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with processes.run(command, processes.folder("moto")) as process:
        process.wait_until(lambda: answers(f"http://127.0.0.1:{port}/moto-api/"))
        yield f"http://127.0.0.1:{port}"


def configuration(upstreams: dict[str, Any], warehouses: dict[str, Any]) -> dict[str, Any]:
    return {
        "upstreams": upstreams,
        "warehouses": warehouses,
        "auth": {"clients": [client("etl", "engineers"), client("reports", "analysts")]},
        "labels": {"presets": ["databricks@1"], "rules": [{"label": "pii=ssn", "classify": "pii.ssn"}]},
        "policy": {
            "grants": [
                {"to": "group:engineers", "resource": "*", "allow": ["write", "create"]},
                {"to": "group:analysts", "resource": "*", "allow": ["read"]},
            ],
            "masks": [{"classification": "pii.ssn", "action": "show-last-4", "except": "group:engineers"}],
        },
    }


def write_people(gateway: Gateway, warehouse: str, keys: S3, **properties: str) -> None:
    catalog = open_pyiceberg(gateway.login("etl", warehouse), keys=keys)
    catalog.create_namespace("hr")
    catalog.create_table("hr.people", PEOPLE.schema, properties=properties).append(PEOPLE)


def read_people(gateway: Gateway, client_id: str, warehouse: str, keys: S3 | None = None) -> Any:
    table = open_pyiceberg(gateway.login(client_id, warehouse), keys=keys).load_table("hr.people")
    return table.scan().to_arrow().sort_by("id").to_pylist()


@pytest.fixture(scope="module")
def federation(standin: StartStandIn, start_gateway: StartGateway, minio: S3) -> Gateway:
    column = {"table": "hr.people", "column": "tax_number"}
    catalogs = {
        "unity": standin("unity", credentials=minio.properties, tags=[{**column, "key": "class.us_ssn"}]),
        "glue": standin("glue", tags=[{**column, "key": "pii", "value": "ssn"}]),
        "polaris": standin("polaris", credentials=minio.properties),
    }
    upstreams = {name: catalog["upstream"] for name, catalog in catalogs.items()}
    upstreams["polaris"]["label_sources"] = ["properties"]
    warehouses = {name: {"upstream": name, "catalog": catalog["catalog"]} for name, catalog in catalogs.items()}
    # Glue vends nothing for a plain table, so there the gateway reads with keys of its own.
    warehouses["glue"]["storage"] = {"properties": minio.properties}
    gateway = start_gateway(configuration(upstreams, warehouses))
    write_people(gateway, "unity", minio)
    write_people(gateway, "glue", minio)
    write_people(gateway, "polaris", minio, **{"label.column.tax_number.pii": "ssn"})
    return gateway


@pytest.mark.parametrize("warehouse", ["unity", "glue", "polaris"])
def test_one_mask_covers_each_vendors_label(federation: Gateway, minio: S3, warehouse: str) -> None:
    assert read_people(federation, "etl", warehouse, minio) == PEOPLE.to_pylist()
    assert read_people(federation, "reports", warehouse) == MASKED.to_pylist()
    loads = federation.audit(principal="client:reports", operation="loadTable", warehouse=warehouse)
    assert loads[-1]["exposed"] == {"pii.ssn": "masked"}


def test_check_online_finds_each_vendors_label(federation: Gateway) -> None:
    report = json.loads(federation.command("check", "--online", "--json"))
    assert {result["status"] for result in report["online"]} == {"ok"}
    found = {
        (result["upstream"], result["step"]) for result in report["online"] if result["detail"].endswith("people: 1")
    }
    assert found == {("unity", "labels:tags"), ("glue", "labels:tags"), ("polaris", "labels:properties")}


def test_role_and_lf_tags_from_moto(standin: StartStandIn, start_gateway: StartGateway, minio: S3, moto: str) -> None:
    # moto has no Iceberg endpoint, and the Glue stand-in would not know moto's keys, so the catalog takes any login.
    catalog = standin("glue", login="none")
    account, region = catalog["catalog"], catalog["upstream"]["region"]
    keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
    lake_formation = boto3.client("lakeformation", endpoint_url=moto, region_name=region, **keys)
    table = {"CatalogId": account, "DatabaseName": "hr", "Name": "people"}
    # moto fails on a database or a table that has no tag, so each gets one that means nothing.
    for resource, key, value in [
        ({"Database": {"CatalogId": account, "Name": "hr"}}, "team", "hr"),
        ({"Table": table}, "tier", "gold"),
        ({"TableWithColumns": {**table, "ColumnNames": ["tax_number"]}}, "pii", "ssn"),
    ]:
        lake_formation.create_lf_tag(TagKey=key, TagValues=[value])
        lake_formation.add_lf_tags_to_resource(Resource=resource, LFTags=[{"TagKey": key, "TagValues": [value]}])
    role = f"arn:aws:iam::{account}:role/gateway"
    auth = {"type": "sigv4", "role_arn": role, "external_id": "acme", "sts_uri": moto}
    gateway = start_gateway(
        configuration(
            {"aws": {**catalog["upstream"], "lake_formation_uri": moto, "auth": auth}},
            {"events": {"upstream": "aws", "catalog": account, "storage": {"properties": minio.properties}}},
        ),
        env={name.upper(): value for name, value in keys.items()},
    )
    write_people(gateway, "events", minio)

    assert read_people(gateway, "reports", "events") == MASKED.to_pylist()
    sessions = requests.get(f"{moto}/moto-api/data.json", timeout=60).json()["sts"]["AssumedRole"]
    assert [(s["role_arn"], s["external_id"], s["session_name"]) for s in sessions] == [(role, "acme", "bergway")]
