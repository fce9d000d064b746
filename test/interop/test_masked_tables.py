"""Stock engines read masked tables, and get what SQL over the raw table gives.

Spark writes the tables through the gateway. The expected rows come from Spark too, as the engineer, with the
masks and the row filter written out in SQL.
"""

import io
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyspark.sql import Row

from conftest import StartGateway
from harness.clients import open_duckdb, open_pyiceberg
from harness.gateway import Gateway, client
from harness.servers import S3
from harness.spark import Spark, SparkCatalog
from harness.trino import Trino, TrinoCatalog

COLUMNS = "id INT, region STRING, ssn STRING, born DATE, amount DECIMAL(9,2)"
NESTED = "contact STRUCT<email: STRING, city: STRING>, tags ARRAY<STRING>, scores MAP<STRING, INT>"
NESTED_VALUES = (
    "IF(id % 7 = 0, NULL, named_struct('email', concat('u', id, '@example.org'), 'city', concat('c', id % 4))), "
    "IF(id % 5 = 0, array(), array(concat('t', id), NULL)), map('a', CAST(id AS INT), 'b', NULL)"
)
TYPES = {
    "yes": "id % 2 = 0",
    "big": "9007199254740993 + id % 2",
    "ratio": "CAST(id / 4 AS FLOAT)",
    "share": "id / 8",
    "wide": "CAST(-12345678901234567890.123 * (id % 2 + 1) AS DECIMAL(30,3))",
    "seen": "timestamp'2024-02-29 23:59:59.999999' + make_interval(0, 0, 0, CAST(id % 2 AS INT))",
    "noted": "timestamp_ntz'1969-12-31 00:00:01' + make_interval(0, 0, 0, CAST(id % 2 AS INT))",
    "blob": "unhex(concat('00ff', hex(16 + id % 2)))",
}

MASKED_EMAIL = "regexp_replace(regexp_replace(contact.email, '[a-z]', 'x'), '[0-9]', 'n')"
MASKS = {
    "ssn": "concat('nnn-nn-', right(ssn, 4))",
    "born": "trunc(born, 'YEAR')",
    "contact": f"IF(contact IS NULL, NULL, named_struct('email', {MASKED_EMAIL}, 'city', contact.city))",
    "legacy": "NULL",  # a dropped column
}
FILTERS = {"masks": "true", "rows": "region IN ('EU', 'UK') AND id <> 9"}


def people(first: int, last: int, more: str = "") -> str:
    return (
        "SELECT CAST(id AS INT), element_at(array('EU', 'US', 'UK', NULL), CAST(id % 4 + 1 AS INT)), "
        "concat('123-45-', lpad(id, 4, '0')), date_add(date'1965-03-04', CAST(id * 97 AS INT)), "
        f"CAST(id * 1.25 - 20 AS DECIMAL(9,2)){', ' + more if more else ''} FROM range({first}, {last + 1}, 1, 1)"
    )


@dataclass
class Lake:
    gateway: Gateway
    spark: Spark
    storage: S3
    raw: SparkCatalog
    store: str

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.raw.sql(statement)

    @property
    def jvm(self) -> Any:
        return self.spark.session._jvm

    def java_table(self, name: str) -> Any:
        util = self.jvm.org.apache.iceberg.spark.Spark3Util
        return util.loadIcebergTable(self.spark.session._jsparkSession, f"{self.raw.name}.db.{name}")

    def snapshots(self, name: str) -> list[int]:
        query = f"SELECT snapshot_id FROM db.{name}.history WHERE is_current_ancestor ORDER BY made_current_at"
        return [row[0] for row in self.raw.sql(query)]

    def upload(self, location: str, rows: pa.Table) -> int:
        content = io.BytesIO()
        pq.write_table(rows, content)
        bucket, _, key = location.removeprefix("s3://").partition("/")
        self.storage.client().put_object(Bucket=bucket, Key=key, Body=content.getvalue())
        return len(content.getvalue())

    def delete_by_id(self, name: str, region: str, ids: list[int]) -> None:
        """Commits an equality delete, which Spark reads but does not write."""
        table, location = self.java_table(name), f"{self.java_table(name).location()}/data/{uuid.uuid4()}.parquet"
        schema = pa.schema([pa.field("id", pa.int32(), metadata={"PARQUET:field_id": "1"})])
        size = self.upload(location, pa.table({"id": ids}, schema=schema))
        field_ids = self.spark.session.sparkContext._gateway.new_array(self.jvm.int, 1)  # type: ignore[union-attr]
        field_ids[0] = 1
        file = self.jvm.org.apache.iceberg.FileMetadata.deleteFileBuilder(table.spec()).ofEqualityDeletes(field_ids)
        file = file.withPath(location).withFormat("parquet").withFileSizeInBytes(size).withRecordCount(len(ids))
        table.newRowDelta().addDeletes(file.withPartitionPath(f"region={region}").build()).commit()
        self.run(f"REFRESH TABLE db.{name}")

    def expected(self, caller: str, source: str) -> list[dict[str, Any]]:
        columns = ", ".join(f"{MASKS.get(c, c)} AS {c}" for c in self.raw.frame(f"SELECT * FROM {source}").columns)
        return spark_rows(self.raw, f"SELECT {columns} FROM {source} WHERE {FILTERS[caller]}")


def merge_on_read(version: int) -> str:
    modes = "'write.delete.mode'='merge-on-read', 'write.update.mode'='merge-on-read'"
    return f"TBLPROPERTIES ('format-version'='{version}', {modes})"


def write_v1(lake: Lake) -> None:
    """Copy-on-write, with partitions on masked columns and a changed spec."""
    lake.run(
        f"CREATE TABLE db.v1 ({COLUMNS}) PARTITIONED BY (bucket(2, ssn), region) TBLPROPERTIES ('format-version'='1')",
        f"INSERT INTO db.v1 {people(1, 30)}",
        "ALTER TABLE db.v1 DROP PARTITION FIELD region",
        "ALTER TABLE db.v1 ADD PARTITION FIELD truncate(25, id)",
        f"INSERT INTO db.v1 {people(31, 60)}",
        "DELETE FROM db.v1 WHERE id IN (4, 40)",
    )


def write_v2(lake: Lake) -> None:
    """Position and equality deletes, nested types, schema evolution, a sort order, a branch and a tag."""
    lake.run(
        f"CREATE TABLE db.v2 ({COLUMNS}, {NESTED}, legacy STRING) PARTITIONED BY (region) {merge_on_read(2)}",
        "ALTER TABLE db.v2 WRITE ORDERED BY region, ssn, id",
        f"INSERT INTO db.v2 {people(1, 40, NESTED_VALUES + ', string(id)')}",
        "ALTER TABLE db.v2 CREATE TAG first",
        "DELETE FROM db.v2 WHERE id IN (4, 5, 6)",
        "UPDATE db.v2 SET amount = 0 WHERE id = 8",
    )
    lake.delete_by_id("v2", "EU", [12, 16, 44])
    lake.run(
        "ALTER TABLE db.v2 DROP COLUMN legacy",
        "ALTER TABLE db.v2 ALTER COLUMN amount TYPE DECIMAL(20,2)",
        "ALTER TABLE db.v2 ALTER COLUMN scores.value TYPE BIGINT",
        "ALTER TABLE db.v2 RENAME COLUMN tags TO labels",
        "ALTER TABLE db.v2 ADD COLUMN note STRING",
        "ALTER TABLE db.v2 ADD PARTITION FIELD years(born)",
        f"INSERT INTO db.v2 {people(41, 50, NESTED_VALUES + ', string(id)')}",
        "ALTER TABLE db.v2 CREATE BRANCH trial",
        "DELETE FROM db.v2.branch_trial WHERE id IN (2, 20, 42)",
    )


def write_v3(lake: Lake) -> None:
    """Deletion vectors and a default value."""
    lake.run(
        f"CREATE TABLE db.v3 ({COLUMNS}) {merge_on_read(3)}",
        f"INSERT INTO db.v3 {people(1, 30)}",
        "DELETE FROM db.v3 WHERE id IN (2, 3)",
    )
    iceberg = lake.jvm.org.apache.iceberg
    text, default = iceberg.types.Types.StringType.get(), iceberg.expressions.Literal.of("bronze")
    lake.java_table("v3").updateSchema().addColumn("tier", text, default).commit()
    lake.run(
        "REFRESH TABLE db.v3",
        f"INSERT INTO db.v3 {people(31, 40, 'string(id)')}",
        "DELETE FROM db.v3 WHERE id IN (8, 32)",
    )


def write_types(lake: Lake) -> None:
    """The primitive types that Spark has, most of them as partition values too."""
    columns = "yes BOOLEAN, big BIGINT, ratio FLOAT, share DOUBLE, wide DECIMAL(30,3), seen TIMESTAMP, "
    columns += "noted TIMESTAMP_NTZ, blob BINARY"
    lake.run(
        f"CREATE TABLE db.types ({COLUMNS}, {columns}) PARTITIONED BY (yes, big, wide, days(seen), noted)",
        f"INSERT INTO db.types {people(1, 10, ', '.join(TYPES.values()))}",
        f"INSERT INTO db.types {people(11, 20, ', '.join(TYPES.values()))}",
    )


def write_imported(lake: Lake) -> None:
    """Files without field ids, which a name mapping explains."""
    lake.run(f"CREATE TABLE db.imported ({COLUMNS})")
    table = open_pyiceberg(lake.gateway.login("engineer", "sales"), keys=lake.storage).load_table("db.imported")
    for first in (1, 11):
        rows = lake.raw.frame(people(first, first + 9)).toDF("id", "region", "ssn", "born", "amount").collect()
        schema = pa.schema([(field.name, field.type) for field in table.schema().as_arrow()])
        location = f"{table.location()}/imported/{first}.parquet"
        lake.upload(location, pa.Table.from_pylist([row.asDict() for row in rows], schema))
        table.add_files([location])
    lake.run("REFRESH TABLE db.imported")


WRITERS = {"v1": write_v1, "v2": write_v2, "v3": write_v3, "types": write_types, "imported": write_imported}


@pytest.fixture(scope="module")
def lake(start_gateway: StartGateway, spark: Spark, minio: S3) -> Lake:
    storage = {"roots": [f"s3://{minio.new_bucket()}"], "properties": minio.properties}
    store, analysts = minio.new_bucket(), ["group:analysts"]
    gateway = start_gateway(
        {
            "upstreams": {"own": {"type": "local"}},
            "warehouses": {"sales": {"upstream": "own", "storage": storage}},
            "auth": {"clients": [client("engineer"), client("masks", "analysts"), client("rows", "analysts")]},
            "labels": {"rules": [{"column": name, "classify": f"pii.{name}"} for name in ("ssn", "born", "email")]},
            "policy": {
                "grants": [
                    {"to": ["client:engineer"], "resource": "sales", "allow": ["all", "manage"]},
                    {"to": analysts, "resource": "sales", "allow": ["read"]},
                ],
                "masks": [
                    {"classification": "pii.ssn", "action": "show-last-4", "to": analysts},
                    {"classification": "pii.born", "action": "truncate-to-year", "to": analysts},
                    {"classification": "pii.email", "action": "mask-alphanum", "to": analysts},
                ],
                "row_filters": [{"resource": "sales", "where": FILTERS["rows"], "to": ["client:rows"]}],
            },
            "masked_files": {"store": f"s3://{store}/masked", "properties": minio.properties},
        }
    )
    lake = Lake(gateway, spark, minio, spark.attach(gateway.login("engineer", "sales"), keys=minio), store)
    lake.run("CREATE NAMESPACE db")
    return lake


@dataclass
class Written:
    name: str
    old_snapshot: int
    # By caller, and then by snapshot id, with None for the current one.
    expected: dict[str, dict[int | None, list[dict[str, Any]]]]


@pytest.fixture(scope="module")
def written(lake: Lake) -> Callable[[str], Written]:
    """Writes a table when a test first needs it."""
    tables: dict[str, Written] = {}

    def get(name: str) -> Written:
        if name not in tables:
            WRITERS[name](lake)
            old = lake.snapshots(name)[-2]
            sources = {None: f"db.{name}", old: f"db.{name} VERSION AS OF {old}"}
            expected = {c: {at: lake.expected(c, source) for at, source in sources.items()} for c in FILTERS}
            tables[name] = Written(name, old, expected)
        return tables[name]

    return get


def plain(value: Any) -> Any:
    """Gives the engines' Python values one form."""
    if isinstance(value, Row):
        value = value.asDict()
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if hasattr(value, "_names"):  # a row from Trino
        return plain(dict(zip(value._names, value, strict=True)))
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return bytes(value) if isinstance(value, bytearray) else value


def in_order(rows: list[Any]) -> list[dict[str, Any]]:
    return sorted((plain(row) for row in rows), key=lambda row: row["id"])


def spark_rows(catalog: SparkCatalog, query: str) -> list[dict[str, Any]]:
    return in_order(catalog.frame(query).collect())


def arrow_rows(table: pa.Table) -> list[dict[str, Any]]:
    return in_order(table.to_pylist(maps_as_pydicts="strict"))


FIGURES = "count(*), min(id), max(id), min(born), max(born), min(ssn), max(ssn)"

# Reads a table at a snapshot, and returns its rows and FIGURES.
Reader = Callable[[str, int | None], tuple[list[dict[str, Any]], tuple[Any, ...]]]


def spark_reader(lake: Lake, caller: str, _: pytest.FixtureRequest) -> Reader:
    catalog = lake.spark.attach(lake.gateway.login(caller, "sales"))

    def read(name: str, at: int | None) -> Any:
        source = f"db.{name}" + (f" VERSION AS OF {at}" if at else "")
        # Spark answers from the manifests if no aggregate is of a string.
        from_manifests = catalog.sql(f"SELECT {FIGURES.partition(', min(ssn)')[0]} FROM {source}")[0]
        strings = catalog.sql(f"SELECT min(ssn), max(ssn) FROM {source}")[0]
        return spark_rows(catalog, f"SELECT * FROM {source}"), from_manifests + strings

    return read


def pyiceberg_reader(lake: Lake, caller: str, _: pytest.FixtureRequest) -> Reader:
    catalog = open_pyiceberg(lake.gateway.login(caller, "sales"))

    def read(name: str, at: int | None) -> Any:
        scan = catalog.load_table(f"db.{name}").scan(snapshot_id=at)
        rows = scan.to_arrow()
        bounds = [bound.as_py() for column in ("id", "born", "ssn") for bound in pc.min_max(rows[column]).values()]
        return arrow_rows(rows), (scan.count(), *bounds)

    return read


def duckdb_reader(lake: Lake, caller: str, _: pytest.FixtureRequest) -> Reader:
    database = open_duckdb(lake.gateway.login(caller, "sales"))

    def read(name: str, at: int | None) -> Any:
        source = f"lake.db.{name}" + (f" AT (VERSION => {at})" if at else "")
        rows = database.sql(f"SELECT * FROM {source}").to_arrow_table()
        return arrow_rows(rows), database.sql(f"SELECT {FIGURES} FROM {source}").fetchone()

    return read


def open_trino(lake: Lake, caller: str, request: pytest.FixtureRequest) -> TrinoCatalog:
    printed = json.loads(lake.gateway.command("masked", "keys", caller, "--json"))
    keys = S3(printed["s3.endpoint"], printed["s3.access-key-id"], printed["s3.secret-access-key"])
    trino: Trino = request.getfixturevalue("trino")
    return trino.attach(lake.gateway.login(caller, "sales"), keys=keys)


def trino_reader(lake: Lake, caller: str, request: pytest.FixtureRequest) -> Reader:
    catalog = open_trino(lake, caller, request)

    def read(name: str, at: int | None) -> Any:
        source = f"db.{name}" + (f" FOR VERSION AS OF {at}" if at else "")
        return catalog.sql(f"SELECT * FROM {source}"), catalog.sql(f"SELECT {FIGURES} FROM {source}")[0]

    return read


READERS = {"spark": spark_reader, "pyiceberg": pyiceberg_reader, "duckdb": duckdb_reader, "trino": trino_reader}


@pytest.mark.parametrize("caller", FILTERS)
@pytest.mark.parametrize("engine", READERS)
def test_engine_reads_every_table(
    engine: str, caller: str, lake: Lake, written: Callable[[str], Written], request: pytest.FixtureRequest
) -> None:
    read = READERS[engine](lake, caller, request)
    for name in WRITERS:
        if (engine, name) == ("trino", "v3"):
            continue  # this Trino knows formats 1 and 2
        for at, expected in written(name).expected[caller].items():
            rows, figures = read(name, at)
            if engine == "trino":  # its rows have no names
                rows = in_order([dict(zip(expected[0], row, strict=True)) for row in rows])
            assert rows == expected, f"{name} at {at}"
            bounds = [pick(row[column] for row in expected) for column in ("id", "born", "ssn") for pick in (min, max)]
            assert figures == (len(expected), *bounds), f"{name} at {at}"


@pytest.fixture(scope="module")
def analyst(lake: Lake) -> SparkCatalog:
    return lake.spark.attach(lake.gateway.login("rows", "sales"))


def test_branch_tag_and_filters(lake: Lake, analyst: SparkCatalog, written: Callable[[str], Written]) -> None:
    written("v2")
    for source in ("db.v2 VERSION AS OF 'first'", "db.v2 VERSION AS OF 'trial'"):
        assert spark_rows(analyst, f"SELECT * FROM {source}") == lake.expected("rows", source)
    everything = written("types").expected["rows"][None]
    where = "wide < 0 AND big = 9007199254740993 AND seen < '2024-03-01' AND ssn LIKE 'nnn%' AND id > 9"
    assert spark_rows(analyst, f"SELECT * FROM db.types WHERE {where}") == [r for r in everything if r["id"] > 9]


def test_types_that_spark_lacks(lake: Lake, request: pytest.FixtureRequest) -> None:
    columns = {"id": pa.int32(), "region": pa.string(), "ssn": pa.string(), "at": pa.time64("us"), "code": pa.binary(2)}
    schema = pa.schema({**columns, "key": pa.uuid()})
    rows: list[dict[str, Any]] = [
        {"id": n, "region": region, "ssn": f"123-45-000{n}", "at": time(n, 0, 0, 1), "code": bytes([n, 255])}
        for n, region in enumerate(["EU", "US", "UK"])
    ]
    catalog = open_pyiceberg(lake.gateway.login("engineer", "sales"), keys=lake.storage)
    keyed = [{**row, "key": uuid.UUID(int=row["id"]).bytes} for row in rows]
    catalog.create_table("db.rare", schema).append(pa.Table.from_pylist(keyed, schema))

    expected = [(n, f"nnn-nn-000{n}", time(n, 0, 0, 1), bytes([n, 255]), uuid.UUID(int=n)) for n in (0, 2)]
    login, query = lake.gateway.login("rows", "sales"), 'SELECT id, ssn, "at", code, key FROM {}db.rare ORDER BY id'
    scan = open_pyiceberg(login).load_table("db.rare").scan(selected_fields=("id", "ssn", "at", "code", "key"))
    assert [tuple(row.values()) for row in scan.to_arrow().to_pylist()] == expected
    assert open_duckdb(login).sql(query.format("lake.")).fetchall() == expected
    assert open_trino(lake, "rows", request).sql(query.format("")) == expected


def test_variant(lake: Lake, analyst: SparkCatalog) -> None:
    lake.run(
        f"CREATE TABLE db.events ({COLUMNS}, payload VARIANT) TBLPROPERTIES ('format-version'='3')",
        f"INSERT INTO db.events {people(1, 4, 'parse_json(to_json(map(1, id)))')}",
    )
    found = analyst.sql("SELECT ssn, to_json(payload) FROM db.events ORDER BY id")
    assert found == [("nnn-nn-0002", '{"1":2}'), ("nnn-nn-0004", '{"1":4}')]


def test_incremental_and_changelog_reads(lake: Lake, analyst: SparkCatalog) -> None:
    lake.run(
        f"CREATE TABLE db.log ({COLUMNS}) PARTITIONED BY (region) {merge_on_read(2)}",
        f"INSERT INTO db.log {people(1, 8)}",
        f"INSERT INTO db.log {people(9, 16)}",
        "DELETE FROM db.log WHERE id IN (2, 12)",
        f"INSERT INTO db.log {people(17, 24)}",
    )
    first, *_, last = lake.snapshots("log")
    between = {"start-snapshot-id": str(first), "end-snapshot-id": str(last)}
    appended = lake.spark.session.read.options(**between).table(f"{analyst.name}.db.log").collect()
    assert sorted(row.id for row in appended) == [10, 12, 14, 16, 18, 20, 22, 24]

    net = "sum(IF(_change_type = 'INSERT', 1, -1))"
    changes = analyst.sql(f"SELECT _change_ordinal, id, {net} FROM db.log.changes GROUP BY ALL HAVING {net} <> 0")
    inserted = [((n - 1) // 8 + (n > 16), n, 1) for n in range(2, 25, 2)]
    assert sorted(changes) == sorted([*inserted, (2, 2, -1), (2, 12, -1)])


def stored_data_files(lake: Lake) -> int:
    pages = lake.storage.client().get_paginator("list_objects_v2").paginate(Bucket=lake.store)
    return sum(item["Key"].endswith(".parquet") for page in pages for item in page.get("Contents", []))


def test_planning_on_the_server_rewrites_one_file_of_60(lake: Lake) -> None:
    lake.run(
        f"CREATE TABLE db.sixty ({COLUMNS}) PARTITIONED BY (truncate(2, id))", f"INSERT INTO db.sixty {people(0, 119)}"
    )
    assert lake.raw.sql("SELECT count(*) FROM db.sixty.files") == [(60,)]
    expected, before = lake.expected("masks", "db.sixty"), stored_data_files(lake)
    login = lake.gateway.login("masks", "sales")

    planned = lake.spark.attach(login, extra={"scan-planning-mode": "server"})
    assert spark_rows(planned, "SELECT * FROM db.sixty WHERE id = 42") == [expected[42]]
    assert stored_data_files(lake) == before + 1

    settings = {"scan-planning-mode": "server", "rest-scan-planning-enabled": "true"}
    table = open_pyiceberg(login, extra=settings).load_table("db.sixty")
    assert arrow_rows(table.scan("id >= 117").to_arrow()) == expected[117:]
    assert stored_data_files(lake) == before + 3

    assert spark_rows(planned, "SELECT * FROM db.sixty WHERE ssn = 'nnn-nn-0007'") == [expected[7]]


@pytest.mark.parametrize("name", ["v1", "v2", "v3", "types"])
def test_planning_on_the_server_agrees(name: str, lake: Lake, written: Callable[[str], Written]) -> None:
    table, server = written(name), {"scan-planning-mode": "server"}
    engineer = lake.spark.attach(lake.gateway.login("engineer", "sales"), keys=lake.storage, extra=server)
    analyst = lake.spark.attach(lake.gateway.login("rows", "sales"), extra=server)
    plans = len(lake.gateway.audit(operation="planTableScan", status=200))

    query = f"SELECT * FROM db.{name} WHERE born > '1966-01-01' AND (amount <= 30.00 OR region IS NULL)"
    assert spark_rows(engineer, query) == spark_rows(lake.raw, query) != []
    old = spark_rows(analyst, f"SELECT * FROM db.{name} VERSION AS OF {table.old_snapshot}")
    assert old == table.expected["rows"][table.old_snapshot]
    assert len(lake.gateway.audit(operation="planTableScan", status=200)) >= plans + 2


def test_warm_and_purge(lake: Lake) -> None:
    lake.run(f"CREATE TABLE db.cold ({COLUMNS}) PARTITIONED BY (region)", f"INSERT INTO db.cold {people(1, 8)}")
    before = stored_data_files(lake)

    def warm(*options: str) -> list[tuple[str, int, int]]:
        report = json.loads(lake.gateway.command("masked", "warm", "sales.db.cold", "--json", *options))
        return [(line["subject"], line["rewritten"], line["reused"]) for line in report]

    assert warm("--as", "client:rows") == [("client:rows", 2, 0)]
    assert warm() == [("client:masks", 4, 0), ("client:rows", 0, 2)]
    assert open_duckdb(lake.gateway.login("masks", "sales")).sql("SELECT sum(id) FROM lake.db.cold").fetchone() == (36,)
    assert stored_data_files(lake) == before + 6

    lake.run("DROP TABLE db.cold")
    lake.gateway.command("masked", "purge", "sales.db.cold")
    assert stored_data_files(lake) == before
    lake.gateway.command("masked", "purge", "--all")
    assert lake.storage.client().list_objects_v2(Bucket=lake.store)["KeyCount"] == 0
