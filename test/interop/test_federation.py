"""One gateway over two catalogs: PyIceberg writes TPC-H data to each, and an analyst reads it masked."""

import re
import subprocess
import threading
from collections.abc import Iterator
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import redis
import requests
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import ForbiddenError

from harness.clients import open_pyiceberg
from harness.gateway import client
from harness.process import tool

WAREHOUSES = ["seaweed", "embedded"]
CLASSIFICATIONS = ["pii.name", "pii.phone", "financial.balance"]

# The two catalogs label the same columns in different places, and in different words.
LABELS_IN_PROPERTIES = {
    "label.column.c_name.pii": "name",
    "label.column.c_phone.pii": "phone",
    "label.column.c_acctbal.finance": "balance",
}
LABELS_IN_DOCS = {
    "c_name": "Who the customer is [class=person]",
    "c_phone": "[class=telephone] With the country code",
    "c_acctbal": "In dollars [money]",
}


class Relay(ThreadingHTTPServer):
    """Passes requests on to a catalog, and remembers them."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.target = target
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []


class RelayHandler(BaseHTTPRequestHandler):
    def relay(self):
        self.server.calls.append(f"{self.command} {self.path}")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = requests.request(self.command, self.server.target + self.path, data=body, timeout=60)
        self.send_response_only(reply.status_code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply.content)))
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_HEAD = do_POST = do_DELETE = relay


@pytest.fixture(scope="module")
def relay(seaweedfs) -> Iterator[Relay]:
    with Relay(seaweedfs.catalog_url) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def config(seaweedfs, relay, redis_url):
    bucket = seaweedfs.new_table_bucket()
    return {
        "upstreams": {
            "seaweedfs": {"type": "rest", "uri": relay.url, "label_sources": ["properties"]},
            "sqlite": {"type": "local", "label_sources": ["docs"]},
        },
        "warehouses": {
            "seaweed": {"upstream": "seaweedfs", "prefix": bucket, "storage": {"properties": seaweedfs.s3.properties}},
            "embedded": {"upstream": "sqlite"},
        },
        "auth": {"clients": [client("engineer", "engineers"), client("analyst", "analysts"), client("stranger")]},
        "labels": {
            "rules": [
                {"label": "pii=name", "upstream": "seaweedfs", "classify": "pii.name"},
                {"label": "pii=phone", "upstream": "seaweedfs", "classify": "pii.phone"},
                {"label": "finance=balance", "upstream": "seaweedfs", "classify": "financial.balance"},
                {"label": "class=person", "upstream": "sqlite", "classify": "pii.name"},
                {"label": "class=telephone", "upstream": "sqlite", "classify": "pii.phone"},
                {"label": "money", "upstream": "sqlite", "classify": "financial.balance"},
            ]
        },
        "policy": {
            "grants": [
                {"to": "group:engineers", "resource": WAREHOUSES, "allow": ["write", "create"]},
                {"to": "group:analysts", "resource": WAREHOUSES, "allow": "read"},
            ],
            "masks": [
                {"classification": "pii.name", "action": "mask-alphanum", "except": "group:engineers"},
                {"classification": "pii.phone", "action": "show-last-4", "except": "group:engineers"},
                {"classification": "financial", "action": "mask-to-fixed-value", "except": "group:engineers"},
            ],
        },
        "cache": {"ttl": "1h", "redis": {"url": redis_url}},
    }


@pytest.fixture(scope="module")
def customers(tmp_path_factory) -> pa.Table:
    folder = tmp_path_factory.mktemp("tpch")
    command = [tool("bin/tpchgen-cli"), "parquet", "--scale-factor=1", "--tables=customer", f"--output-dir={folder}"]
    subprocess.run(command, check=True)
    table = pq.read_table(folder / "customer.parquet")
    # Iceberg has no type for Arrow's string views.
    plain = [field.with_type(pa.string()) if field.type == pa.string_view() else field for field in table.schema]
    return table.cast(pa.schema(plain))


@pytest.fixture(scope="module")
def gateway(start_gateway, config, seaweedfs, customers):
    """A gateway through which the engineer has written tpch.customer to both warehouses."""
    gateway = start_gateway(config)

    seaweed = open_pyiceberg(gateway.login("engineer", "seaweed"), keys=seaweedfs.s3)
    seaweed.create_namespace("tpch")
    seaweed.create_table("tpch.customer", customers.schema, properties=LABELS_IN_PROPERTIES).append(customers)

    documented = pa.schema(
        field.with_metadata({"doc": LABELS_IN_DOCS[field.name]}) if field.name in LABELS_IN_DOCS else field
        for field in customers.schema
    )
    embedded = open_pyiceberg(gateway.login("engineer", "embedded"))
    embedded.create_namespace("tpch")
    embedded.create_table("tpch.customer", documented).append(customers)
    return gateway


def mask_alphanum(text):
    return re.sub(r"[^(),.@-]", lambda match: "n" if match[0] in "0123456789" else "x", text)


@pytest.fixture(scope="module")
def masked_customers(customers) -> pa.Table:
    """What the specification's three actions make of the data."""
    columns = customers.to_pydict()
    columns["c_name"] = [mask_alphanum(name) for name in columns["c_name"]]
    columns["c_phone"] = [mask_alphanum(phone[:-4]) + phone[-4:] for phone in columns["c_phone"]]
    columns["c_acctbal"] = [Decimal(0)] * len(customers)
    assert (columns["c_name"][0], columns["c_phone"][0]) == ("xxxxxxxxxnnnnnnnnn", "nn-nnn-nnn-2988")
    return pa.table(columns, schema=customers.schema)


def assert_holds(table, expected):
    rows = table.scan().to_arrow().sort_by("c_custkey")
    assert rows.num_rows == 150_000
    assert rows.column_names == expected.column_names
    rows = rows.cast(expected.schema)
    assert [name for name in rows.column_names if not rows[name].equals(expected[name])] == []


def last_load(gateway, client_id, warehouse):
    return gateway.audit(principal=f"client:{client_id}", operation="loadTable", warehouse=warehouse)[-1]


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_engineer_reads_back_what_it_wrote(gateway, seaweedfs, customers, warehouse):
    catalog = open_pyiceberg(gateway.login("engineer", warehouse), keys=seaweedfs.s3)
    assert_holds(catalog.load_table("tpch.customer"), customers)

    record = last_load(gateway, "engineer", warehouse)
    assert (record["resource"], record["decision"], record["status"]) == (f"{warehouse}.tpch.customer", "allow", 200)
    assert record["exposed"] == dict.fromkeys(CLASSIFICATIONS, "raw")
    assert gateway.audit(principal="client:engineer", operation="updateTable", warehouse=warehouse, status=200)


@pytest.mark.filterwarnings("ignore:.*missing the OAuth2 server URI")
@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_analyst_reads_every_row_masked(gateway, masked_customers, warehouse):
    login = gateway.login("analyst", warehouse)
    catalog = load_catalog(uri=login.url, warehouse=warehouse, credential=f"analyst:{login.secret}")
    assert_holds(catalog.load_table("tpch.customer"), masked_customers)

    record = last_load(gateway, "analyst", warehouse)
    assert (record["resource"], record["decision"], record["status"]) == (f"{warehouse}.tpch.customer", "allow", 200)
    assert record["exposed"] == dict.fromkeys(CLASSIFICATIONS, "masked")


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_caller_without_a_grant_is_refused(gateway, warehouse):
    login = gateway.login("stranger", warehouse)
    with pytest.raises(ForbiddenError):
        open_pyiceberg(login).load_table("tpch.customer")
    assert login.request("GET", "namespaces/tpch/tables/customer").status_code == 403

    record = last_load(gateway, "stranger", warehouse)
    assert (record["resource"], record["decision"], record["status"]) == (f"{warehouse}.tpch.customer", "deny", 403)


def test_second_gateway_loads_from_redis(start_gateway, gateway, config, relay, redis_url):
    def load(replica):
        reply = replica.login("engineer", "seaweed").request("GET", "namespaces/tpch/tables/customer")
        assert reply.status_code == 200, reply.text
        return reply.json()

    table = load(gateway)
    relay.calls.clear()
    assert load(start_gateway(config)) == table
    assert relay.calls == []

    # Redis was the reason: without its entries, a new gateway has to ask.
    with redis.from_url(redis_url) as cache:
        cache.flushall()
    assert load(start_gateway(config)) == table
    assert any("/tables/customer" in call for call in relay.calls)


def test_reload_takes_a_grant_away(start_gateway, gateway, config):
    replica = start_gateway(config)
    catalog = open_pyiceberg(replica.login("analyst", "seaweed"))
    table = catalog.load_table("tpch.customer")

    replica.reload({**config, "policy": {**config["policy"], "grants": config["policy"]["grants"][:1]}})
    with pytest.raises(ForbiddenError):
        catalog.load_table("tpch.customer")
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        table.scan().to_arrow()
