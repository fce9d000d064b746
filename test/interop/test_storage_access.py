"""Engines with no storage keys of their own work on MinIO, and MinIO holds them to what the gateway allowed."""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest
import requests
from botocore.exceptions import ClientError

from harness.clients import open_pyiceberg
from harness.gateway import local_warehouse
from harness.servers import S3

ONE_ROW = pa.table({"id": [1]})
VENDED = {"X-Iceberg-Access-Delegation": "vended-credentials"}


def start(start_gateway, config):
    gateway = start_gateway(config)
    open_pyiceberg(gateway.login("engineer", "sales")).create_namespace("shop")
    return gateway


@pytest.fixture(scope="module")
def vending(start_gateway, minio):
    return start(start_gateway, local_warehouse(minio))


@pytest.fixture(scope="module")
def not_vending(start_gateway, minio):
    """A gateway that has keys for the bucket, and no role to assume."""
    config = local_warehouse(minio)
    del config["warehouses"]["sales"]["storage"]["vending"]
    return start(start_gateway, config)


@pytest.fixture(params=["vended", "signed_with_sts", "signed_with_gateway_keys"])
def access(request):
    """A gateway, whether engines ask it to sign, and a name for a table."""
    gateway = request.getfixturevalue("not_vending" if request.param == "signed_with_gateway_keys" else "vending")
    return gateway, request.param != "vended", request.param


def assert_signed(gateway, table, signing):
    records = gateway.audit(operation="signRequest", resource=f"sales.{table}", status=200)
    assert {record["principal"] for record in records} == ({"client:engineer", "client:analyst"} if signing else set())


def test_spark_writes_and_reads(spark, access):
    gateway, signing, name = access
    table = f"shop.spark_{name}"
    writer = spark.attach(gateway.login("engineer", "sales"), signing=signing)
    writer.sql(f"CREATE TABLE {table} AS SELECT 1 AS id")
    writer.sql(f"INSERT INTO {table} VALUES (2)")

    reader = spark.attach(gateway.login("analyst", "sales"), signing=signing)
    assert reader.sql(f"SELECT id FROM {table} ORDER BY id") == [(1,), (2,)]
    assert_signed(gateway, table, signing)


def test_pyiceberg_writes_and_reads(access):
    gateway, signing, name = access
    table = f"shop.pyiceberg_{name}"
    writer = open_pyiceberg(gateway.login("engineer", "sales"), signing=signing)
    written = writer.create_table(table, ONE_ROW.schema)
    written.append(ONE_ROW)
    written.append(pa.table({"id": [2]}))

    read = open_pyiceberg(gateway.login("analyst", "sales"), signing=signing).load_table(table)
    assert sorted(read.scan().to_arrow()["id"].to_pylist()) == [1, 2]
    assert_signed(gateway, table, signing)
    assert ("s3.secret-access-key" in read.io.properties) != signing


def test_reader_reads_through_a_gateway_that_cannot_vend(not_vending, minio, spark):
    writer = spark.attach(not_vending.login("engineer", "sales"), keys=minio)
    writer.sql("CREATE TABLE shop.through AS SELECT 1 AS id")
    open_pyiceberg(not_vending.login("engineer", "sales"), keys=minio).load_table("shop.through").append(
        pa.table({"id": pa.array([2], pa.int32())})
    )

    analyst = not_vending.login("analyst", "sales")
    table = open_pyiceberg(analyst).load_table("shop.through")
    assert table.io.properties["s3.endpoint"] == not_vending.url
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [1, 2]
    assert spark.attach(analyst).sql("SELECT id FROM shop.through ORDER BY id") == [(1,), (2,)]


@pytest.fixture(scope="module")
def files(vending):
    """The bucket and key of a data file in each of two tables, where one's folder is a prefix of the other's."""
    catalog = open_pyiceberg(vending.login("engineer", "sales"))
    folder = catalog.load_namespace_properties("shop")["location"]
    files = {}
    for name in ("orders", "orders_archive"):
        table = catalog.create_table(f"shop.{name}", ONE_ROW.schema, location=f"{folder}/{name}")
        table.append(ONE_ROW)
        [task] = table.scan().plan_files()
        assert task.file.file_path.startswith(f"{folder}/{name}/data/")
        bucket, _, key = task.file.file_path.removeprefix("s3://").partition("/")
        files[name] = {"Bucket": bucket, "Key": key}
    return files


def vended_client(gateway, client_id, minio):
    """An S3 client that calls MinIO itself, with the keys that come with shop.orders."""
    reply = gateway.login(client_id, "sales").request("GET", "namespaces/shop/tables/orders", headers=VENDED)
    [credential] = reply.json()["storage-credentials"]
    keys = (credential["config"][f"s3.{name}"] for name in ("access-key-id", "secret-access-key", "session-token"))
    return S3(minio.endpoint, *keys).client()


def refused():
    return pytest.raises(ClientError, match="AccessDenied")


def test_minio_refuses_a_readers_changes(vending, minio, files):
    orders = files["orders"]
    beside = {**orders, "Key": orders["Key"] + ".copy"}
    reader = vended_client(vending, "analyst", minio)
    content = reader.get_object(**orders)["Body"].read()
    with refused():
        reader.put_object(**beside, Body=b"new")
    with refused():
        reader.put_object(**orders, Body=b"new")
    with refused():
        reader.delete_object(**orders)
    assert minio.client().get_object(**orders)["Body"].read() == content

    writer = vended_client(vending, "engineer", minio)
    writer.put_object(**beside, Body=b"new")
    writer.delete_object(**beside)


@pytest.mark.parametrize("client_id", ["analyst", "engineer"])
def test_minio_keeps_keys_to_one_table(vending, minio, files, client_id):
    orders, archive = files["orders"], files["orders_archive"]
    folder = orders["Key"].partition("/data/")[0]
    s3 = vended_client(vending, client_id, minio)
    assert s3.get_object(**orders)["Body"].read().startswith(b"PAR1")
    assert s3.list_objects_v2(Bucket=orders["Bucket"], Prefix=folder + "/data/")["KeyCount"] == 1

    with refused():
        s3.get_object(**archive)
    with refused():
        s3.copy_object(Bucket=orders["Bucket"], Key=folder + "/data/copy", CopySource=archive)
    with refused():
        s3.delete_object(**archive)
    for prefix in ("", folder, folder + "_archive/"):
        with refused():
            s3.list_objects_v2(Bucket=orders["Bucket"], Prefix=prefix)


@pytest.mark.parametrize(
    ("client_id", "method", "table", "allowed"),
    [
        ("analyst", "GET", "orders", True),
        ("analyst", "PUT", "orders", False),
        ("analyst", "DELETE", "orders", False),
        ("analyst", "GET", "orders_archive", False),
        ("engineer", "GET", "orders_archive", False),
    ],
)
def test_gateway_signs_only_what_is_allowed(vending, minio, files, client_id, method, table, allowed):
    uri = "{}/{Bucket}/{Key}".format(minio.endpoint, **files[table])
    request = {"region": minio.region, "method": method, "uri": uri, "headers": {}}
    reply = vending.login(client_id, "sales").request("POST", "namespaces/shop/tables/orders/sign", json=request)
    assert reply.status_code == (200 if allowed else 403), reply.text
    if allowed:
        signed = reply.json()
        headers = {name: ", ".join(values) for name, values in signed["headers"].items()}
        assert requests.get(signed["uri"], headers=headers, timeout=60).content.startswith(b"PAR1")
        assert requests.delete(signed["uri"], headers=headers, timeout=60).status_code == 403


def test_spark_job_outlives_its_token_and_its_credentials(start_gateway, minio, spark):
    # Java renews a token when a tenth of its life is left, which has to be enough on a busy machine.
    lifetime = timedelta(seconds=20)
    config = local_warehouse(minio, lifetime=f"{lifetime.seconds}s")
    config["auth"]["token_ttl"] = f"{lifetime.seconds}s"
    gateway = start(start_gateway, config)
    login = gateway.login("engineer", "sales")
    catalog = open_pyiceberg(login)
    catalog.create_table("shop.source", ONE_ROW.schema).append(ONE_ROW)
    catalog.create_table("shop.target", ONE_ROW.schema)
    before = len(gateway.audit())

    # The one row waits between being read and being written.
    wait = f"reflect('java.lang.Thread', 'sleep', id * {(lifetime.seconds + 1) * 1000})"
    spark.attach(login).sql(f"INSERT INTO shop.target SELECT id FROM shop.source WHERE {wait} IS NOT NULL")

    job = gateway.audit()[before:]

    def times(operation, resource):
        wanted = (operation, resource, 200)
        return [
            datetime.fromisoformat(r["time"]) for r in job if (r["operation"], r["resource"], r["status"]) == wanted
        ]

    [commit] = times("updateTable", "sales.shop.target")
    assert commit > times("getToken", "")[0] + lifetime
    assert times("loadCredentials", "sales.shop.target")[-1] > times("loadTable", "sales.shop.target")[0] + lifetime
    assert [record for record in job if record["status"] == 401] == []
    assert catalog.load_table("shop.target").scan().to_arrow()["id"].to_pylist() == [1]
