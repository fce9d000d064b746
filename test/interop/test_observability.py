"""The audit table, Prometheus and OTLP, as a security team and an operator use them."""

import json
import subprocess
import time

import pyarrow as pa
import pytest
import requests
import yaml

from harness.clients import open_duckdb, open_pyiceberg
from harness.gateway import client, local_warehouse
from harness.process import CHECKOUT, answers, listens, tool

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def eventually(find, what):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.25)
    return found


@pytest.fixture(scope="module")
def collector(processes):
    port = processes.port()
    with processes.run([tool("bin/otlp-receiver"), f"127.0.0.1:{port}"], processes.folder("otlp")) as process:
        process.wait_until(lambda: listens(port))

        def received(signal, items):
            batches = (json.loads(line) for line in process.output().split("\n")[:-1])
            resources = (resource for batch in batches for resource in batch.get(f"resource{signal}", []))
            return [item for resource in resources for scope in resource[f"scope{signal}"] for item in scope[items]]

        yield f"http://127.0.0.1:{port}", received


@pytest.fixture(scope="module")
def gateway(start_gateway, minio, redis_url, collector):
    config = local_warehouse(minio)
    config["auth"]["clients"].append(client("auditor"))
    config["upstreams"]["embedded"]["label_sources"] = ["properties"]
    # Not a catalog, but calls to it give the dashboard's panels of upstreams something to show.
    config["upstreams"]["remote"] = {"type": "rest", "uri": collector[0]}
    config["warehouses"]["remote"] = {"upstream": "remote"}
    config["labels"] = {"rules": [{"label": "pii=card", "classify": "pii.card"}]}
    config["policy"]["grants"].append({"to": "client:auditor", "resource": "sales.bergway", "allow": "read"})
    config["policy"]["masks"] = [{"classification": "pii.card", "action": "show-last-4", "to": "group:analysts"}]
    config["cache"] = {"redis": {"url": redis_url}}
    config["table_health"] = {"resource": "sales.shop", "interval": "1s"}
    config["audit"] = {
        "sinks": [
            {"name": "lake", "type": "iceberg", "table": "sales.bergway.audit", "interval": "3s"},
            {"name": "otel", "type": "otlp", "endpoint": collector[0]},
        ]
    }
    environment = {
        "OTEL_SDK_DISABLED": "false",
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector[0],
        "OTEL_METRIC_EXPORT_INTERVAL": "3000",
        "OTEL_BSP_SCHEDULE_DELAY": "500",
    }
    gateway = start_gateway(config, environment)
    engineer = open_pyiceberg(gateway.login("engineer", "sales"))
    engineer.create_namespace("shop")
    rows = pa.table({"card": ["4111-1111-1111-4444"]})
    engineer.create_table("shop.payments", rows.schema, properties={"label.column.card.pii": "card"}).append(rows)
    masked = open_pyiceberg(gateway.login("analyst", "sales")).load_table("shop.payments").scan().to_arrow()
    assert masked["card"].to_pylist() == ["nnnn-nnnn-nnnn-4444"]
    return gateway


def test_duckdb_says_who_saw_raw_card_numbers(gateway):
    auditor = gateway.login("auditor", "sales")
    eventually(lambda: auditor.request("HEAD", "namespaces/bergway/tables/audit").ok, "the audit table")
    question = (CHECKOUT / "docs" / "audit.md").read_text().split("```sql")[1].split("```")[0]

    def ask(query):
        return open_duckdb(auditor).sql(query).fetchall()

    eventually(lambda: ask(question.replace("'raw'", "'masked'")), "the analyst's read")
    assert ask(question.replace("'raw'", "'masked'")) == [("client:analyst", "sales.shop.payments")]
    assert ask(question) == [("client:engineer", "sales.shop.payments")]
    commit = gateway.audit(operation="updateTable", kind="request")[0]
    assert ask(f"SELECT snapshot_ids, mac FROM lake.bergway.audit WHERE seq = {commit['seq']}") == [
        (commit["snapshot_ids"], commit["mac"])
    ]

    found = json.loads(gateway.command("audit", "search", "--classification=pii.card", "--exposure=raw", "--json"))
    assert {record["principal"] for record in found} == {"client:engineer"}
    assert "The log verifies" in gateway.command("audit", "verify")


def test_the_collectors_library_decodes_logs_traces_and_metrics(gateway, collector):
    _, received = collector
    headers = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    reply = gateway.login("engineer", "sales").request("GET", "namespaces/shop/tables/payments", headers=headers)

    (log,) = eventually(lambda: [r for r in received("Logs", "logRecords") if r.get("traceId") == TRACE], "a log")
    assert json.loads(log["body"]["stringValue"])["request_id"] == reply.headers["X-Request-Id"]

    def names(**fields):
        return {span["name"] for span in received("Spans", "spans") if fields.items() <= span.items()}

    eventually(lambda: "loadTable" in names(traceId=TRACE), "the request's span")
    assert any(name.startswith("redis") for name in names(traceId=TRACE))
    (rewrite,) = (span for span in received("Spans", "spans") if span["name"] == "rewrite")
    assert len(names(traceId=rewrite["traceId"])) > 1, "a rewrite belongs to the trace of the read that began it"

    wanted = {"bergway_requests_total", "iceberg_snapshot_count"}
    eventually(lambda: wanted <= {metric["name"] for metric in received("Metrics", "metrics")}, "metrics")


def test_the_alerts_pass_their_tests():
    subprocess.run([tool("bin/promtool"), "test", "rules", CHECKOUT / "deploy/prometheus-alerts.test.yaml"], check=True)


def test_prometheus_has_the_health_that_spark_reports(gateway, processes, spark, minio):
    lake = spark.attach(gateway.login("engineer", "sales"))
    table = "shop.orders"
    lake.sql(
        f"CREATE TABLE {table} (id int, item string) PARTITIONED BY (item) "
        "TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')"
    )
    lake.sql(f"INSERT INTO {table} VALUES (1, 'tea'), (2, 'tea'), (3, 'jam'), (4, 'oil'), (5, NULL)")
    lake.sql(f"INSERT INTO {table} VALUES (6, 'tea')")
    lake.sql(f"DELETE FROM {table} WHERE item = 'oil'")
    lake.sql(f"DELETE FROM {table} WHERE id = 1")

    def one(query):
        return lake.sql(query)[0][0]

    bucket, _, key = one(f"SELECT max_by(file, timestamp) FROM {table}.metadata_log_entries")[5:].partition("/")
    metadata_bytes = minio.client().head_object(Bucket=bucket, Key=key)["ContentLength"]
    manifest_bytes = one(f"SELECT sum(length) FROM (SELECT DISTINCT path, length FROM {table}.all_manifests)")
    expected = {
        "iceberg_snapshot_count": one(f"SELECT count(*) FROM {table}.snapshots"),
        "iceberg_manifest_files": one(f"SELECT count(*) FROM {table}.manifests"),
        "iceberg_metadata_size_mb": (metadata_bytes + manifest_bytes) / 2**20,
        "iceberg_partition_count": one(f"SELECT count(*) FROM {table}.partitions"),
        "iceberg_data_file_count": one(f"SELECT count(*) FROM {table}.data_files"),
        "iceberg_partition_max_file_count": one(f"SELECT max(file_count) FROM {table}.partitions"),
    }

    folder, address = processes.folder("prometheus"), f"127.0.0.1:{processes.port()}"
    job = {"job_name": "bergway", "static_configs": [{"targets": [gateway.admin_url.removeprefix("http://")]}]}
    (folder / "prometheus.yaml").write_text(
        yaml.safe_dump({"global": {"scrape_interval": "2s"}, "scrape_configs": [job]})
    )
    command = [tool("bin/prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
    with processes.run([*command, f"--web.listen-address={address}"], folder) as prometheus:
        prometheus.wait_until(lambda: answers(f"http://{address}/-/ready"))

        def query(expression):
            reply = requests.get(f"http://{address}/api/v1/query", {"query": expression}, timeout=60)
            return reply.json()["data"]["result"] if reply.ok else None

        def health():
            series = query(f'{{__name__=~"iceberg_.*", warehouse="sales", table="{table}"}}') or []
            return {s["metric"]["__name__"]: float(s["value"][1]) for s in series}

        eventually(lambda: health().get("iceberg_snapshot_count") == expected["iceberg_snapshot_count"], "a scrape")
        assert health() == expected
        for panel in json.loads((CHECKOUT / "deploy/grafana-dashboard.json").read_text())["panels"]:
            expression = panel["targets"][0]["expr"]
            eventually(lambda expression=expression: query(expression), f"data for {panel['title']}")
